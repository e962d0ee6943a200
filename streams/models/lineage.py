"""What a model's `info` says of where it came from, and what the next model must carry on.

source    "learner", "refit", "rollback" or "file"
restores  of a rollback: the version that first had these parameters
offsets   by partition of the trajectory topic: everything before has been learned
floor     likewise: everything before was set aside by a rollback
refit     the id of the last request for a refit that was answered or cancelled
replaced  random, drawn anew by each rollback and each published file
"""

from typing import Any

from disa.model import Model

_CARRIED = ("offsets", "floor", "refit", "replaced")
_OWN = (*_CARRIED, "source", "restores", "reason")


def offsets_of(model: Model | None, name: str) -> dict[str, int]:
    offsets = model.info.get(name) if model else None
    if not isinstance(offsets, dict):
        return {}
    return {partition: at for partition, at in offsets.items() if isinstance(at, int)}


def carried(parent: Model | None) -> dict[str, Any]:
    """The learner's progress, which belongs to the deployment and not to any one model."""
    return {name: parent.info[name] for name in _CARRIED if parent and name in parent.info}


def portable(model: Model) -> dict[str, Any]:
    """The rest of `info`, which stays true wherever and whenever the model is published."""
    return {name: value for name, value in model.info.items() if name not in _OWN}


def origin(model: Model) -> int:
    restores = model.info.get("restores")
    return restores if isinstance(restores, int) else model.version
