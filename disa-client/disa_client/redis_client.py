"""Looks δ up in the Redis that `disa sink` fills."""

import logging
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self, cast

from redis import Redis

from disa_client.arms import Arm
from disa_client.deal import Deal
from disa_client.errors import DisaError
from disa_client.lookup import NOT_SERVING, NOTHING, UNREADABLE, Choice, Serving, copied
from disa_client.redis_connection import redis_target
from disa_client.redis_format import Keys, read_action, read_deal, read_serving
from disa_client.settings import ClientSettings

log = logging.getLogger(__name__)

_FAILURES_IN_A_ROW = 3
_REST_S = 0.5
_QUIET_S = 10


class RedisClient:
    """A call is one `MGET`, and any failure of it gives δ = 1. Threads may share one client.

    After three failures in a row it asks only twice a second, so that a Redis that hangs does not
    cost every request its time-out.
    """

    def __init__(
        self,
        url: str | None = None,
        config: str | os.PathLike[str] | None = None,
        *,
        topic_prefix: str | None = None,
        timeout_s: float = 0.1,
    ) -> None:
        """Raises `DisaError` for a bad setting. It connects when it is first asked."""
        if not 0 < timeout_s < 1e6:
            raise DisaError("timeout_s must be a number of seconds above 0")
        settings = ClientSettings.load(config, redis_url=url, topic_prefix=topic_prefix)
        self.failures = 0
        """Calls that gave δ = 1 because Redis failed, or was being rested."""
        self.invalid = 0
        """Actions in Redis that could not be used."""
        self._keys = Keys(settings.topic_prefix)
        self._target = redis_target(settings, timeout_s)
        self._redis = Redis(**self._target.options)
        self._deal: tuple[str | None, Deal | None] = None, None
        self._idle = settings.idle_deal
        self._last_serving = Serving("off", 100 if settings.ramp is None else settings.ramp)
        self._failures_in_a_row = 0
        self._rest_until = self._quiet_until = 0.0

    @property
    def connected(self) -> bool:
        """Asks Redis whether it holds `disa:serving`. While this is false, every δ is 1."""
        values = self._get([self._keys.serving])
        return values is not None and read_serving(values[0]) is not None

    def close(self) -> None:
        self._redis.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def lookup(
        self,
        user_id: str | int,
        category_id: str | int,
        scenario: str | int,
        now_ms: int,
        advertiser_id: str | int | None = None,
    ) -> Choice:
        serving, (choice,) = self._choices(str(user_id), [str(category_id)], str(scenario), now_ms)
        return serving.limited(choice, advertiser_id)

    def arm(self, user_id: str | int) -> Arm | None:
        """As `Client.arm`. While Redis does not tell, it goes by what it told last."""
        if values := self._get([self._keys.serving]):
            self._serving(values[0])
        return self._last_serving.arm(str(user_id), self._idle)

    def rank(
        self,
        user_id: str | int,
        candidates: Iterable[Mapping[str, Any]],
        scenario: str | int,
        now_ms: int,
    ) -> list[dict[str, Any]]:
        """As `Client.rank`, with one `MGET` for all the categories."""
        ads, categories = copied(candidates)
        serving, choices = self._choices(str(user_id), categories, str(scenario), now_ms)
        return serving.ranked(ads, dict(zip(categories, choices, strict=True)))

    def _choices(
        self, user_id: str, categories: list[str], scenario: str, now_ms: int
    ) -> tuple[Serving, list[Choice]]:
        try:
            keys = [self._keys.action(user_id, category) for category in categories]
        except UnicodeError:  # half a surrogate pair, which no event may hold either
            return NOT_SERVING, [NOTHING] * len(categories)
        if (values := self._get([self._keys.serving, *keys])) is None:
            return NOT_SERVING, [NOTHING] * len(categories)
        serving = self._serving(values[0])
        return serving, [
            self._choose(serving, value, user_id, category, scenario, now_ms)
            for category, value in zip(categories, values[1:], strict=True)
        ]

    def _serving(self, value: bytes | None) -> Serving:
        """Reads the deal only when it has changed, and then with the value that names it."""
        stored, (name, deal) = read_serving(value), self._deal
        if stored and stored.deal and stored.deal != name:
            both = self._get([self._keys.serving, self._keys.deal]) or [None, None]
            stored, deal = read_serving(both[0]), read_deal(both[1])
            if stored and both[1]:
                self._deal = stored.deal, deal
        if stored is None or (stored.deal and deal is None):  # no advertiser's limit is known
            return NOT_SERVING
        old = stored.default_plan.deal if stored.default_plan else None
        self._last_serving = serving = Serving(
            stored.mode, stored.ramp, deal if stored.deal else old
        )
        return serving

    def _choose(
        self,
        serving: Serving,
        value: bytes | None,
        user_id: str,
        category_id: str,
        scenario: str,
        now_ms: int,
    ) -> Choice:
        try:
            return serving.choose(read_action(value), user_id, category_id, scenario, now_ms)
        except UNREADABLE:
            self.invalid += 1
            return NOTHING

    def _get(self, keys: list[str]) -> list[bytes | None] | None:
        if self._failures_in_a_row >= _FAILURES_IN_A_ROW:
            if time.monotonic() < self._rest_until:
                self.failures += 1
                return None
            self._rest_until = time.monotonic() + _REST_S  # other threads leave it to this one
        try:
            values = self._redis.mget(keys)
        except Exception as error:  # whatever it is, the auction must go on
            self._note_failure(error)
            return None
        self._failures_in_a_row = 0
        return cast(list[bytes | None], values)

    def _note_failure(self, error: Exception) -> None:
        now = time.monotonic()
        self.failures += 1
        self._failures_in_a_row += 1
        self._rest_until = now + _REST_S
        if now >= self._quiet_until:
            self._quiet_until = now + _QUIET_S
            log.warning("δ is 1, as %s", self._target.explain(error))
