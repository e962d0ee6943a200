"""The newest action of each key. A key without one has its default plan, or else δ = 1."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from disa_client.arms import Arm
from disa_client.control import ControlState
from disa_client.errors import DisaError
from disa_client.lookup import (
    NOT_SERVING,
    UNREADABLE,
    Choice,
    copied,
    decode_action,
    decode_key,
    serving_under,
)
from disa_client.settings import ClientSettings
from disa_client.table import ActionTable

log = logging.getLogger(__name__)


class ActionCache:
    """Feed it from your own consumer, or use `Client`. One thread may feed while others read."""

    def __init__(self, mode: str | None = None, ramp: float | None = None) -> None:
        """`mode` and `ramp` hold unless the control topic says otherwise.

        Without them it serves what the workers have published, which is δ = 1 outside their own.
        """
        self.invalid = 0
        """Action messages that could not be used."""
        self._table = ActionTable()
        self._control = ControlState()
        self._configured = mode or "live", 100 if ramp is None else ramp
        self._idle = ClientSettings.model_construct().idle_deal
        self._follow_control()

    def _follow_control(self) -> None:
        self._serving = serving_under(self._control, *self._configured, self._idle)

    def __len__(self) -> int:
        return len(self._table)

    def put_action(self, key: bytes | None, value: bytes | None) -> None:
        """Takes a record of the action topic. A bad one still ends the key's older action."""
        name = None
        try:
            name = decode_key(key or b"")
            if value is not None:
                action = decode_action(value)
                self._table.put(*name, action, action.checked_plan())
                return
        except UNREADABLE:
            self.invalid += 1
        if name is not None:
            self._table.remove(*name)

    def put_control(self, key: bytes | None, value: bytes | None) -> None:
        """Takes a record of the control topic. It acts on the actions already cached."""
        self._put_controls([(key, value)])

    def _put_controls(self, records: Iterable[tuple[bytes | None, bytes | None]]) -> None:
        for key, value in records:
            try:
                self._control.take(key, value)
            except DisaError as error:
                log.error("%s", error)
        self._follow_control()

    def expire(self, now_ms: int) -> None:
        """Frees expired actions. Of a large cache, up to one key in 16 is left for a later call."""
        self._table.expire(now_ms)

    def lookup(
        self,
        user_id: str | int,
        category_id: str | int,
        scenario: str | int,
        now_ms: int,
        advertiser_id: str | int | None = None,
    ) -> Choice:
        serving = self._serving if self._trusted() else NOT_SERVING
        key = str(user_id), str(category_id)
        choice = serving.choose(self._table.get(*key), *key, str(scenario), now_ms)
        return serving.limited(choice, advertiser_id)

    def arm(self, user_id: str | int) -> Arm | None:
        """Outside the ramp it is "waiting". A placeholder id or a crowd has none."""
        return self._serving.arm(str(user_id), self._idle)

    def rank(
        self,
        user_id: str | int,
        candidates: Iterable[Mapping[str, Any]],
        scenario: str | int,
        now_ms: int,
    ) -> list[dict[str, Any]]:
        """Copies of the candidates with `delta` and `action_id`, best pCTR × bid × δ first.

        A missing `pctr` counts as 1 and a missing `bid` as 0. Ties keep their order.
        Each δ is within the limit of the candidate's `advertiser_id`.
        """
        serving, user = self._serving if self._trusted() else NOT_SERVING, str(user_id)
        ads, categories = copied(candidates)
        choices = {
            name: serving.choose(self._table.get(user, name), user, name, str(scenario), now_ms)
            for name in categories
        }
        return serving.ranked(ads, choices)

    def _trusted(self) -> bool:
        return True
