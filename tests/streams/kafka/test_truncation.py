import asyncio
from types import SimpleNamespace

import pytest

from disa_client.kafka.truncation import LogWatch


@pytest.mark.parametrize("gone_back", [False, True])
def test_a_fetch_from_beyond_a_cut_leaves_word_of_the_cut(gone_back):
    watch, place = LogWatch(), ("t", 0)
    watch.resume(place, 10, 0)
    watch.cut_back(place, 5, 0)
    told = watch.eras(place)
    if gone_back:
        position = watch.cuts.pop(place)
        watch.is_read_at = lambda _, offset: offset == position
    fetch = SimpleNamespace(topics=[("t", [(0, 10, 1_000)])])
    response = SimpleNamespace(topics=[("t", [(0, 0, 13, b"")])])
    asyncio.run(watch.check(fetch, response, None))
    assert told[-1].cut_ms
    assert (watch.eras(place), response.topics) == (told, [("t", [])])


def test_a_partition_that_is_resumed_during_a_check_is_fetched_again():
    watch = LogWatch()
    watch.resume(("t", 0), 10, 0)

    async def send(_):
        watch.resume(("t", 1), 10, 0)
        return SimpleNamespace(topics=[("t", [(0, 0, 0, 10)])])

    fetch = SimpleNamespace(topics=[("t", [(0, 10, 1_000), (1, 10, 1_000)])])
    response = SimpleNamespace(topics=[("t", [(0, 0, 10, b""), (1, 0, 13, b"")])])
    asyncio.run(watch.check(fetch, response, send))
    assert response.topics == [("t", [(0, 0, 10, b"")])]
