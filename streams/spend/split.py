"""Checks that the arms are as large as the hash makes them (a sample ratio mismatch).

If they are not, users are lost or renamed on the way, and no comparison of the arms holds. Where δ
is applied, it changes who is seen at all. The sizes then say little, unless requests are reported.
"""

from collections import Counter
from collections.abc import Callable
from math import log, sqrt

from streams.treatment import Treatment

_FALSE_ALARMS = 0.001
_TUNED_FOR_USERS = 1_000
_FEWEST_DUE = 20
_MOST_BY_BOOSTING = 10.0
"""How many times likelier, or less likely, δ could make a user to be seen."""
_KEPT_USERS = 50_000


def mismatch(treated: int, held: int, treatment: Treatment, *, requests: bool) -> str | None:
    """A clause, if the split is off beyond chance. It may be asked again and again."""
    shares, users = treatment.shares, treated + held
    if treatment.blind or users * min(shares) < _FEWEST_DUE * sum(shares):
        return None
    room = _MOST_BY_BOOSTING if treatment.mode == "live" and not requests else 1.0
    least, due, most = (shares[1] / (shares[1] + r * shares[0]) for r in (room, 1, 1 / room))
    nearest = min(max(held / users, least), most)
    amount = users / _TUNED_FOR_USERS
    deviations = sqrt((1 + 1 / amount) * log((1 + amount) / _FALSE_ALARMS**2))
    if abs(held - users * nearest) <= deviations * sqrt(users * nearest * (1 - nearest)):
        return None
    return f"{held / users:.1%} of the users seen are in the holdout, where {due:.1%} should be"


class UserSample:
    """Distinct users by arm. Whenever it is full, it keeps only an even half of the hashes."""

    def __init__(self) -> None:
        self._arms: dict[int, str] = {}
        self._mask = 0

    def add(self, users: list[str], place_of: Callable[[str], tuple[str, int]]) -> None:
        arms, mask = self._arms, self._mask
        for user in set(users):
            if not (code := hash(user)) & mask and code not in arms and user:
                arms[code] = place_of(user)[0]
        while len(self._arms) > _KEPT_USERS:
            self._mask = 2 * self._mask + 1
            self._arms = {code: arm for code, arm in self._arms.items() if not code & self._mask}

    def sizes(self) -> tuple[int, int]:
        """Of treatment, and of the holdout."""
        counts = Counter(self._arms.values())
        return counts["treatment"], counts["holdout"]
