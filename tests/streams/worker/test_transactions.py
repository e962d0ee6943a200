"""Two owners of a partition that write under different transactional ids."""

import asyncio
import time

import pytest

from streams.core.partition import BatchResult
from streams.core.state.store import META
from streams.kafka.batches import BATCH_BYTES
from streams.kafka.topics import ensure_topics, worker_roles
from streams.kafka.writer import FencedError, Writer
from streams.worker.rocksdb import RocksDBStore
from streams.worker.transactions import CutBackError, Transactions
from tests.support.deployment import Deployment


@pytest.fixture
def site(broker, tmp_path):
    with Deployment(broker.address, tmp_path, partitions=3, stall_s=300) as site:
        site.counts = asyncio.run(ensure_topics(site.settings, worker_roles(site.settings)))
        yield site


def worker(site, *numbers):
    return Transactions(site.settings, list(numbers), site.counts)


def batch(name, **rows):
    """One reward and one row, both with this name."""
    made = BatchResult(
        changes={META: None, b"row": name} | {k.encode(): v for k, v in rows.items()}
    )
    made.records["rewards"].append((None, name))
    return made


def rewards(site):
    return sorted(record.value() for record in site.records("rewards"))


async def recovered_row(site, owner, number):
    table = RocksDBStore(site.folder / f"table-{time.monotonic_ns()}")
    place = site.settings.topic("changelog"), number
    await table.recover(site.settings, {place: owner.ends[number]})
    return table.get_many([b"row"])[0]


def test_an_earlier_owner_commits_nothing_behind_a_barrier(site):
    async def scenario():
        async with worker(site, 0, 1) as old, worker(site, 1) as new:
            await old.claim([0, 1])
            await old.commit({0: batch(b"old 0"), 1: batch(b"old 1")})
            await new.claim([1])
            with pytest.raises(FencedError, match="taken over partition 1"):
                await old.commit({0: batch(b"late 0"), 1: batch(b"late 1")})
            await new.commit({1: batch(b"new 1")})  # behind the aborted rows
            return await recovered_row(site, new, 1)

    assert asyncio.run(scenario()) == b"new 1"
    assert rewards(site) == [b"new 1", b"old 0", b"old 1"]


def test_a_new_owner_waits_for_what_was_written_before_its_barrier(site):
    async def scenario():
        async with worker(site, 0, 1) as old, worker(site, 1) as new:
            check, recoveries = old._require_unbroken, []

            async def check_and_freeze(*arguments):
                await check(*arguments)
                await new.claim([1])
                recoveries.append(asyncio.create_task(recovered_row(site, new, 1)))
                assert not (await asyncio.wait(recoveries, timeout=1))[0]

            await old.claim([0, 1])
            old._require_unbroken = check_and_freeze
            await old.commit({1: batch(b"just in time")})
            with pytest.raises(FencedError):
                await old.commit({1: batch(b"late")})
            return await recoveries[0]

    assert asyncio.run(scenario()) == b"just in time"
    assert rewards(site) == [b"just in time"]


def commit_around(site, intrude):
    """Commits rows that take two record batches, and calls `intrude` between those."""

    async def scenario():
        async with worker(site, 0, 1) as owner:
            enqueue, intrusions = owner._writer._enqueue, [intrude]

            async def enqueue_and_freeze(records, topic, partition):
                await (sent := await enqueue(records, topic, partition))
                if topic == site.settings.topic("changelog") and intrusions:
                    await intrusions.pop()()
                return sent

            await owner.claim([0, 1])
            owner._writer._enqueue, half = enqueue_and_freeze, bytes(BATCH_BYTES // 2)
            await owner.commit({1: batch(b"cut in two", first=half, second=half)})

    asyncio.run(scenario())


def test_a_barrier_amid_a_transactions_rows_stops_it(site):
    async def take_over():
        async with worker(site, 1) as new:
            await new.claim([1])

    with pytest.raises(FencedError, match="taken over partition 1"):
        commit_around(site, take_over)
    assert rewards(site) == []


def test_aborted_rows_amid_a_transactions_own_do_not_stop_it(site):
    async def write_in_vain():
        async with Writer(site.settings, site.settings.group_id + "-woken") as woken:
            await woken._producer.begin_transaction()
            await woken.write([(site.settings.topic("changelog"), 1, [(b"row", b"in vain")])])
            await woken.abort()

    commit_around(site, write_in_vain)
    assert rewards(site) == [b"cut in two"]


def test_what_a_dead_worker_left_open_under_any_of_its_ids_is_not_waited_for(site):
    async def scenario():
        async with Writer(site.settings, f"{site.settings.group_id}-beliefs-1") as dead:
            await dead._producer.begin_transaction()
            await dead.write([(site.settings.topic("changelog"), 1, [(b"row", b"left open")])])
            async with worker(site, 0, 1) as new:
                await new.claim([0, 1])
                return await asyncio.wait_for(recovered_row(site, new, 1), 100)

    assert asyncio.run(scenario()) is None


def test_changelogs_that_were_cut_back_cost_the_other_partitions_nothing(site):
    async def scenario():
        async with worker(site, 0, 1, 2) as owner:
            await owner.claim([0, 1, 2])
            owner.ends[1] += 10
            owner.ends[2] += 2  # so few that the aborted rows make up for them
            batches = {0: batch(b"sound"), 1: batch(b"cut"), 2: batch(b"cut a little")}
            with pytest.raises(CutBackError, match="behind the table of partition 1, 2"):
                await owner.commit(batches)
            await owner.commit({0: batches[0]})

    asyncio.run(scenario())
    assert rewards(site) == [b"sound"]
