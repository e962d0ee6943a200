"""One of our own topics is deleted and made again. It is right, or it is said with its cure."""

import asyncio
import json

import pytest

from disa.lineage import Lineage
from disa_client.kafka.reader import Reader
from streams.errors import DisaError
from streams.kafka.topics import delete_topics, ensure_topics
from streams.learner.service import Learner
from streams.ops.health.acknowledge import acknowledge_losses
from streams.ops.health.findings import findings
from streams.ops.health.status import read_report
from streams.rollout.forget import forget
from tests.support.deployment import FORKED, Deployment
from tests.support.logs import impression

OUTPUTS = ("actions", "rewards", "trajectories", "dead-letters")


@pytest.fixture
def site(broker, tmp_path):
    with Deployment(broker.address, tmp_path, FORKED, partitions=1) as site:
        yield site


def remake(site, *roles):
    def exists(role):
        return site.settings.topic(role) in site.admin.list_topics(timeout=10).topics

    asyncio.run(delete_topics(site.settings, roles))
    site.until(lambda: not any(map(exists, roles)))
    asyncio.run(ensure_topics(site.settings, roles))
    site.read_anew(*roles)


def remade(site):
    found = findings(asyncio.run(read_report(site.settings)))
    return {each.subject: each for each in found if each.kind == "remade"}


def accept(site, worker, user, total):
    site.send(impression("i", 0, user))
    site.until(lambda: site.totals(worker)["accepted"] == total)


def refuses(worker, topic):
    assert worker.popen.wait(120) == 1
    assert f"cannot go on: {topic} was deleted and made again" in worker.output()


def test_each_topic_is_right_or_a_problem_with_its_cure(site):
    settings, worker = site.settings, site.start()
    site.until(lambda: site.running(worker))
    asyncio.run(forget(settings, ["a", "b"]))
    accept(site, worker, "u1", 1)

    # Without the outputs or the status, the work goes on.
    remake(site, "status", *OUTPUTS)
    site.until(lambda: remade(site).keys() == set(map(settings.topic, OUTPUTS)))
    assert {finding.level for finding in remade(site).values()} == {"problem"}
    accept(site, worker, "u2", 2)
    assert [action["user_id"] for action in site.read_at_least("actions", 1)] == ["u2"]
    assert "actions was made again" in asyncio.run(acknowledge_losses(settings, ""))
    assert remade(site) == {}
    site.until(lambda: site.status(worker)["remade"] == {})
    accept(site, worker, "u3", 3)

    # Without these, it does not, and a restart is no cure.
    needed = ("events", "control", "models")
    remake(site, *needed)
    assert worker.popen.wait(120) == 1
    refuses(site.start(), settings.topic("events"))
    assert remade(site).keys() >= set(map(settings.topic, needed))
    assert "`disa mode`" in remade(site)[settings.topic("control")].text
    asyncio.run(forget(settings, ["u1"]))  # at an offset that the old topic had passed
    asyncio.run(acknowledge_losses(settings, ""))
    worker = site.start()
    accept(site, worker, "u4", 4)
    assert (site.totals(worker)["erased"], site.totals(worker)["keys"]) == (1, 3)
    assert remade(site) == {}
    assert worker.stop() == 0

    # The changelog takes the stored ids with it, and nothing brings it back.
    remake(site, "changelog")
    refuses(site.start(), settings.topic("changelog"))
    assert "start a new deployment" in remade(site)[settings.topic("changelog")].text
    with pytest.raises(DisaError, match="start a new deployment"):
        asyncio.run(acknowledge_losses(settings, ""))
    assert not any(record.value() for record in site.records("changelog"))


def test_a_reader_does_not_keep_its_place_in_a_topic_that_was_made_again(site):
    async def follow():
        async with Reader.of(site.settings, counts) as reader, asyncio.timeout(120):
            assert await reader.poll(60)
            await asyncio.to_thread(remake, site, "rewards")
            while True:
                await reader.poll(60)

    counts = asyncio.run(ensure_topics(site.settings, ["rewards"]))
    site.write("rewards", "1")
    site.send()
    with pytest.raises(DisaError, match="rewards was deleted and made again"):
        asyncio.run(follow())


def test_the_learner_takes_a_new_topic_s_trajectories_for_new(site, tmp_path):
    async def fresh():
        learner, lineage = (
            Learner(site.settings, tmp_path),
            Lineage(offsets={"0": 900}, floor={"0": 800}),
        )
        async with Reader.of(site.settings, counts) as reader:
            await learner._read_newest(reader, lineage)
        return learner._buffer.fresh

    counts = asyncio.run(ensure_topics(site.settings, ["trajectories"]))
    site.write("trajectories", json.dumps({"id": "t", "user_id": "u", "steps": [{"ts": 0}]}))
    site.send()
    assert asyncio.run(fresh()) == 1
