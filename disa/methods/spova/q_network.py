"""SPOVA's Q function (Eq. 8) in NumPy, for serving."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import msgspec
import numpy as np
from msgspec import Meta

from disa.arrays import Floats, Ints
from disa.frontier import Frontier, StoredFrontier, load_frontier
from disa.methods.spova.planner import CHUNK_COLUMNS, Planner
from disa.plans import Choices
from disa.recipes.features import Features
from disa.stored import Deltas, check_deltas, checked_array, require
from disa.tracker import Tracker
from disa.transitions import context_width

LEAST_PRODUCT = 1e-6


# These bounds keep every product in the network within float32.
_Weight = Annotated[float, Meta(ge=-1e5, le=1e5)]
_Row = Annotated[list[_Weight], Meta(min_length=1, max_length=8192)]


class StoredQNetwork(msgspec.Struct, tag="q_network"):
    deltas: Deltas
    allowed: tuple[bool, ...]
    weights: Annotated[list[list[_Row]], Meta(min_length=1, max_length=4)]
    biases: list[_Row]
    offset: Annotated[float, Meta(ge=0, le=1e9)]
    power: Annotated[int, Meta(ge=1, le=64)]
    reward_unit: Annotated[float, Meta(gt=0, le=1e200)] = 1.0
    ratio_unit: Annotated[float, Meta(ge=1e-12)] = 1.0
    ratio_max: Annotated[float, Meta(ge=0)] = 0.0
    frontier: StoredFrontier | None = None


@dataclass(frozen=True, eq=False)
class QNetwork:
    """Qₐ(b) = (Σᵢ (b·ηₐᵢ + υ)ᶻ)^(1/z) - υ, with η from a ReLU network.

    The network reads the belief and then the context. `weights` are [out, in] in float32, and
    the last layer's outputs are η as [action, vector, state]. `offset` is υ and `power` is z.
    Q is in multiples of `reward_unit`. A context's first column, the bid ratio, enters as
    log(1 + min(ratio, `ratio_max`) / `ratio_unit`). Only `allowed` actions are ever chosen.
    A policy with a `frontier` was trained on revenue - μ cost, and reads μ times the bid ratio.
    """

    deltas: tuple[float, ...]
    allowed: tuple[bool, ...]
    weights: tuple[Floats, ...]
    biases: tuple[Floats, ...]
    offset: float
    power: int
    reward_unit: float = 1.0
    ratio_unit: float = 1.0
    ratio_max: float = 0.0
    frontier: Frontier | None = None

    Stored: ClassVar[type[msgspec.Struct]] = StoredQNetwork
    default: ClassVar[None] = None

    def decide(
        self, tracker: Tracker, carry: Floats, multipliers: Floats | None, *, requests: bool
    ) -> tuple[Choices, Choices]:
        if multipliers is not None:
            carry = carry.copy()
            tracker.money(carry)[:, 0] *= multipliers
        return Planner(tracker, self, requests).plan(carry)

    def q_values(self, belief: Floats, context: Floats) -> Floats:
        """Q [n, action] in units of the training reward, for beliefs [n, state]."""
        inputs = self.network_inputs(belief, context).T
        norms = np.empty((len(self.deltas), len(belief)))
        for start in range(0, len(belief), CHUNK_COLUMNS):
            chunk = slice(start, start + CHUNK_COLUMNS)
            norms[:, chunk] = self.norms(np.ascontiguousarray(inputs[:, chunk]), belief.shape[1])
        return (norms.T - self.offset) * self.reward_unit

    def greedy(self, belief: Floats, context: Floats) -> Ints:
        """The index into `deltas` of the best allowed action, for beliefs [n, state]."""
        return self.best(self.q_values(belief, context).T)

    def best(self, values: Floats) -> Ints:
        """The best allowed action for values [action, ...]."""
        first, *others = self._choices.tolist()
        best, highest = np.full(values.shape[1:], first, np.uint8), values[first]
        for action in others:  # NumPy's argmax is slow along so short an axis
            best[values[action] > highest] = action
            highest = np.maximum(highest, values[action])
        return best

    def network_inputs(self, belief: Floats, context: Floats) -> Floats:
        """What the network reads, as [n, input] in float32."""
        inputs = np.concatenate([belief, context], axis=1, dtype=np.float32)
        if context.shape[1]:
            inputs[:, belief.shape[1]] = self.squash(context[:, 0])
        return inputs

    def squash(self, ratio: Floats) -> Floats:
        """A bid ratio as the network reads it: never beyond those that it was trained on."""
        squashed: Floats = np.log1p(np.minimum(ratio, self.ratio_max) / self.ratio_unit)
        return squashed

    def norms(self, inputs: Floats, states: int) -> Floats:
        """Q + υ as [action, n], for network inputs [input, n] in float32."""
        floors, last_bias = self._folded_biases
        hidden = inputs
        for weight, floor in zip(self.weights, floors, strict=False):
            hidden = weight @ hidden
            np.maximum(hidden, floor, out=hidden)
        eta = self.weights[-1] @ hidden
        eta += last_bias
        eta = eta.reshape(len(self.deltas), -1, states, inputs.shape[1])
        products = np.einsum("aisn,sn->ain", eta, inputs[:states])
        np.maximum(products, LEAST_PRODUCT, out=products)
        greatest = products.max(axis=1, keepdims=True)
        products /= greatest  # no power can overflow now
        norms: Floats = _raised(products, self.power).sum(axis=1) ** (1 / self.power)
        norms *= greatest[:, 0]
        return norms

    def with_frontier(self, frontier: Frontier) -> Self:
        return replace(self, frontier=frontier)

    def dump(self, features: Features) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def load(
        cls, stored: StoredQNetwork, features: Features, states: int, *, requests: bool
    ) -> Self:
        context = context_width(features, requests)
        check_deltas(stored.deltas, stored.allowed)
        require(context or not stored.frontier, "policy.frontier needs a recipe that reads the bid")
        require(
            len(stored.biases) == len(stored.weights), "policy.biases needs one row for each layer"
        )
        widths = [states + context, *map(len, stored.biases)]
        whole = widths[-1] % (len(stored.deltas) * states) == 0
        require(whole, "the last of policy.weights needs the shape [action x vector x state, in]")
        weights = tuple(
            checked_array(weight, (widths[at + 1], widths[at]), f"policy.weights[{at}]").astype(
                np.float32
            )
            for at, weight in enumerate(stored.weights)
        )
        biases = tuple(np.array(bias, np.float32) for bias in stored.biases)
        fields: dict[str, Any] = msgspec.structs.asdict(stored) | {
            "weights": weights,
            "biases": biases,
        }
        fields["frontier"] = load_frontier(stored.frontier)
        return cls(**fields)

    @cached_property
    def _choices(self) -> Ints:
        return np.flatnonzero(self.allowed).astype(np.uint8)

    @cached_property
    def _folded_biases(self) -> tuple[list[Floats], Floats]:
        """Saves a pass per layer: relu(h + c) is max(h, -c) + c, and the next layer adds the c.

        υ joins the last bias, as a belief sums to 1.
        """
        floors, bias = [], self.biases[0].astype(np.float64)
        for weight, next_bias in zip(self.weights[1:], self.biases[1:], strict=True):
            floors.append(-bias[:, None].astype(np.float32))
            bias = weight @ bias + next_bias
        return floors, (bias + self.offset)[:, None].astype(np.float32)


def _raised(values: Floats, power: int) -> Floats:
    """values ** power, in place and by squaring as far as that goes."""
    while power % 2 == 0:
        values *= values
        power //= 2
    if power > 1:
        values **= power
    return values
