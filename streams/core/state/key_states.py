"""Reads keys from the table: a batch's in one request, or all of one user's."""

from collections.abc import Iterable, Iterator

from streams.core.state.keyed import KeyState
from streams.core.state.rows import Head
from streams.core.state.store import KEY_STATE, KeyValueStore
from streams.core.state.users import KeyName, key_name, user_prefix
from streams.messages.outputs import encode
from streams.serving import Serving

_NOT_READ = Head(-1, "waiting", 0, [])
"""Stands in only until a key's row has been read."""


def stored_keys(store: KeyValueStore, user_id: str) -> Iterator[KeyState]:
    """A user's keys as the table has them, only to be read."""
    for row_key, row in store.scan(KEY_STATE + user_prefix(user_id)):
        key_state = KeyState(row_key[1:], *key_name(row_key[1:]), store, _NOT_READ)
        key_state.read(row)
        yield key_state


class KeyStates(dict[KeyName, KeyState]):
    """The keys that a batch has loaded."""

    def __init__(self, store: KeyValueStore, serving: Serving) -> None:
        self._store = store
        self._place_of, self._arms_tag = serving.place_of, serving.treatment.arms.tag

    def load(self, names: Iterable[KeyName]) -> list[KeyState]:
        """Reads those that are new in one request to the table."""
        store, states, new = self._store, [], []
        known, place_of, arms_tag = self.get, self._place_of, self._arms_tag
        for name in names:
            if (state := known(name)) is None:
                state = self[name] = KeyState(encode(name), name[0], name[1], store, _NOT_READ)
                new.append(state)
            states.append(state)
        rows = store.get_many([KEY_STATE + state.key for state in new]) if new else []
        for state, row in zip(new, rows, strict=True):
            if row is None:
                arm, ramp_bucket = place_of(state.user_id)
                state.head = Head(arms_tag, arm, ramp_bucket, [])
            elif (head := state.read(row)).arms_tag != arms_tag:
                head.arms_tag, (head.arm, head.ramp_bucket) = arms_tag, place_of(state.user_id)
        return states
