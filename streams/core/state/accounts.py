"""Which devices each `customer_id` was seen on, so that `disa forget` can erase them all.

A row's key has a hash of the account, and then one of the device. Its value is only a time.
"""

from streams.core.state.expiring import ExpiringRows, time_of
from streams.core.state.store import ACCOUNT, Changes, KeyValueStore
from streams.messages.forgotten import user_digest
from streams.messages.inputs import Event

_RENEWALS_IN_A_LIFETIME = 30


class Accounts(ExpiringRows):
    def __init__(self, store: KeyValueStore, memory_ms: int, watermark: int) -> None:
        """A row is not renewed by every event, and so lasts that much longer."""
        self._renewal_ms = memory_ms // _RENEWALS_IN_A_LIFETIME
        super().__init__(store, ACCOUNT, memory_ms + self._renewal_ms, watermark)

    def note(self, events: list[Event], changes: Changes) -> None:
        """Of events that name both, in order of time."""
        latest = {(event.customer or "", event.user_id): event.ts for event in events}
        keys = [ACCOUNT + user_digest(account) + user_digest(device) for account, device in latest]
        for key, ts, row in zip(keys, latest.values(), self._store.get_many(keys), strict=True):
            if row is None or key in changes or time_of(row) < ts - self._renewal_ms:
                self.put(key, ts, b"", changes)

    def erase(self, erased: set[int], changes: Changes) -> dict[int, int]:
        """Deletes the rows of these accounts and devices. Returns the account of each device."""
        accounts = {}
        for key, _ in self._store.scan(ACCOUNT):
            account, device = int.from_bytes(key[1:9]), int.from_bytes(key[9:])
            if account in erased or device in erased:
                changes[key] = None
            if account in erased:
                accounts[device] = account
        return accounts
