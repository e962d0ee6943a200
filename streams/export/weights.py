"""Builds a model file from a Q network that was trained on an export's observations."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from disa.arrays import Floats
from disa.config import LearnConfig
from disa.lineage import Lineage
from disa.methods.spova.q_network import QNetwork
from disa.model import Model, ModelError
from disa.tracker import MAX_BID_RATIO
from streams.errors import DisaError
from streams.export.decisions import observation_names
from streams.models.files import read_model, write_model
from streams.trajectories.manifest import MODEL, read_manifest


def write_q_network_model(
    export: str | os.PathLike[str],
    layers: Sequence[tuple[ArrayLike, ArrayLike]],
    out: str | os.PathLike[str],
    *,
    lowest_q: float = -100.0,
) -> Model:
    """Writes the export's estimator with a policy that takes the action of the greatest Q.

    `layers` are (weight [out, in], bias [out]) with a ReLU between them: an observation goes in,
    and one Q for each δ comes out. A Q below `lowest_q` counts as `lowest_q`. As with the
    learner, a δ that the export hardly holds is never chosen.
    """
    manifest = read_manifest(Path(export))
    if manifest.models.beliefs is None:
        raise DisaError(f"{export} has no model to form beliefs: export again with --model FILE")
    base, deltas = read_model(Path(export) / MODEL), manifest.settings.deltas
    weights, biases = _checked(layers, len(observation_names(base)), len(deltas))
    # SPOVA's Q is b·η. With the action's Q in every entry of η that is Q, as a belief sums to 1.
    weights[-1] = np.repeat(weights[-1], base.states, axis=0)
    biases[-1] = np.repeat(biases[-1], base.states)
    policy = QNetwork(
        deltas=deltas,
        allowed=tuple(count >= LearnConfig.min_action_rows for count in manifest.counts.actions),
        weights=tuple(weights),
        biases=tuple(biases),
        offset=-float(lowest_q),
        power=1,
        ratio_max=MAX_BID_RATIO,
    )
    if not any(policy.allowed):
        raise DisaError(f"{export} holds no δ with {LearnConfig.min_action_rows} transitions")
    info = {"settings": base.info.get("settings", {}), "outside_policy_on": base.version}
    built = replace(base, version=base.version + 1, policy=policy, lineage=Lineage(), info=info)
    try:
        model = Model.loads(built.dumps())
    except ModelError as error:
        raise DisaError(f"these weights cannot be served: {error}") from None
    write_model(model, Path(out))
    return model


def _checked(
    layers: Sequence[tuple[ArrayLike, ArrayLike]], width: int, actions: int
) -> tuple[list[Floats], list[Floats]]:
    weights = [np.asarray(weight, np.float32) for weight, _ in layers]
    biases = [np.asarray(bias, np.float32) for _, bias in layers]
    for at, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
        if bias.ndim != 1 or weight.shape != (bias.size, width):
            raise DisaError(
                f"layer {at} has a weight {weight.shape} and a bias {bias.shape}, "
                f"but needs (n, {width}) and (n,)"
            )
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            raise DisaError(f"layer {at} holds NaN or infinity")
        width = bias.size
    if not weights or width != actions:
        raise DisaError(f"the last layer needs {actions} outputs, one Q for each δ")
    return weights, biases
