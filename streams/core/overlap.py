"""Counts the buyers who have been shown no ad. If nearly all are, orders come under other ids."""

from itertools import islice

from streams.core.result import Counts
from streams.core.state.key_states import KeyStates, stored_keys
from streams.core.state.store import KeyValueStore
from streams.messages.inputs import Event
from streams.messages.money_warnings import BUYERS, UNSEEN_BUYERS

_ORDERS_IN_A_BATCH, _KEYS_OF_A_USER = 100, 20


def count_unseen_buyers(
    orders: list[Event], named: KeyStates, store: KeyValueStore, counts: Counts
) -> None:
    sample = orders[:_ORDERS_IN_A_BATCH]
    unseen = {e.user_id for e in sample if not named[e.user_id, e.category_id].head.steps}
    if unseen:
        unseen -= {user for (user, _), key_state in named.items() if key_state.head.steps}
    for user in unseen:
        own = islice(stored_keys(store, user), _KEYS_OF_A_USER)
        counts[UNSEEN_BUYERS] += not any(key_state.head.steps for key_state in own)
    counts[BUYERS] += len({order.user_id for order in sample})
