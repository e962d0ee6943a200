"""Where a published model came from, and what the next one must carry on."""

from typing import Literal, Self

from msgspec import Struct, structs

Source = Literal["learner", "refit", "rollback", "file"]
_CARRIED = ("offsets", "floor", "refit", "replaced")


class Lineage(Struct, frozen=True, omit_defaults=True):
    """The first three fields are the model's own. The others belong to the deployment."""

    source: Source | None = None
    restores: int | None = None
    """Of a rollback: the version that first had these parameters."""
    reason: str = ""
    offsets: dict[str, int] = {}
    """By partition of the trajectory topic: everything before has been learned."""
    floor: dict[str, int] = {}
    """Likewise: everything before was set aside by a rollback."""
    refit: str | None = None
    """The id of the last request for a refit that was answered or cancelled."""
    replaced: str | None = None
    """Random, and drawn anew by each rollback and each published file."""

    def after(self, parent: Self) -> Self:
        """With the parent's word on the deployment, wherever this one has none."""
        lacking = [name for name in _CARRIED if not getattr(self, name)]
        return structs.replace(self, **{name: getattr(parent, name) for name in lacking})
