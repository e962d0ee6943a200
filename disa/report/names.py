"""Gives a state a place in the funnel only where its behaviour clearly earns it."""

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase

import numpy as np

from disa.arrays import Floats
from disa.report.profile import Profile
from disa.state_names import BUYS_MOST, RESPONDS_LEAST, RETURNS_SOONEST

_FUNNEL = ("awareness", "search", None, "interest")
_TRAITS = {"interest": BUYS_MOST, "search": RETURNS_SOONEST, "awareness": RESPONDS_LEAST}
_CLEAR_RATIO = 1.5
_CLEAR_ERRORS = 3.0
_LEAST_SHARE = 0.005


@dataclass(frozen=True)
class State:
    """`index` is the state's place in the model. `role` is None where the data supports none.

    `label` is the role, or else the number. `name` is the one that the dashboard shows too.
    """

    index: int
    role: str | None
    label: str
    name: str

    @property
    def title(self) -> str:
        return f"{self.name} ({self.label})" if self.role else self.name


def name_states(profile: Profile, real: bool, names: Sequence[str] = ()) -> list[State]:
    """The states in funnel order. Unless they are `real`, they get no roles."""
    roles = _roles(profile) if real else {}
    if any(":" in name for name in names):  # a role must not say other than the state's name
        roles = {index: role for index, role in roles.items() if _TRAITS[role] in names[index]}
    order = sorted(range(len(profile.share)), key=lambda index: _FUNNEL.index(roles.get(index)))
    states = []
    for index in order:
        role = roles.get(index)
        namesakes = [each for each in order if roles.get(each) == role]
        letter = f" {ascii_uppercase[namesakes.index(index) % 26]}" * (len(namesakes) > 1)
        label = role + letter if role else f"state {index}"
        states.append(State(index, role, label, names[index] if names else f"state {index}"))
    return states


def _roles(profile: Profile) -> dict[int, str]:
    """Interest buys most, search returns soonest, awareness responds least. The first one wins."""
    used = np.flatnonzero(profile.share >= _LEAST_SHARE)
    exposures, returns = profile.evidence["response"][used], profile.evidence["gap"][used]
    roles: dict[int, str] = {}
    for role, chances, counts, highest in (
        ("interest", profile.purchase_chance, exposures, True),
        ("search", profile.chances["gap"][:, 0], returns, True),
        ("awareness", profile.response_chance, exposures, False),
    ):
        for place in _standing_out(chances[used], counts, highest):
            roles.setdefault(int(used[place]), role)
    return roles


def _standing_out(chances: Floats, counts: Floats, highest: bool) -> list[int]:
    """The extreme states, at most half of all, up to the widest clear gap in their ranking."""
    ranked = np.argsort(-chances if highest else chances, kind="stable").tolist()
    group, widest = [], 0.0
    for size in range(1, len(ranked) // 2 + 1):
        pair = ranked[size - 1 : size + 1]
        low, high = np.sort(chances[pair])
        pooled = np.average(chances[pair], weights=counts[pair] + 1)
        error = np.sqrt(pooled * (1 - pooled) * (1 / (counts[pair] + 1)).sum())
        if high >= _CLEAR_RATIO * low and high - low > max(_CLEAR_ERRORS * error, widest):
            group, widest = ranked[:size], high - low
    return group
