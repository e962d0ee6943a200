import json
import random

from tests.support import oracle
from tests.support.commands import TAOBAO, TAOBAO_OPTIONS, disa, needs_taobao, outputs, write_lines
from tests.support.deployment import Deployment
from tests.support.logs import impression, tangled_log


@needs_taobao
def test_the_taobao_log_in_process_and_through_kafka(broker, tmp_path):
    (config := tmp_path / "disa.toml").write_text("first_fit_trajectories = 20_000")
    for name, more in (("local", []), ("kafka", ["--broker", broker.address])):
        disa("replay", TAOBAO, "--out", tmp_path / name, "--config", config, *TAOBAO_OPTIONS, *more)
        summary = json.loads((tmp_path / name / "summary.json").read_text())
        assert (summary["trajectories"], summary["steps"]) == (32_683, 75_872)
        # Feedback goes to no impression of another item, and most carts follow no view of theirs.
        assert summary["clicks"] == {"attributed": 580, "unattributed": 6_273}
        assert summary["purchases"] == {"attributed": 745, "unattributed": 1_005}
        assert (summary["rows"], summary["accepted"], summary["dead_letters"]) == (
            84_476,
            84_475,
            1,
        )
        scores = summary["last_round"]["log_likelihood"]
        assert scores["new"] > scores["one_state"]
    local, kafka = (oracle.comparable(*outputs(tmp_path / name)) for name in ("local", "kafka"))
    assert local == kafka


def test_a_replay_with_requests_and_a_fixed_model_leaves_no_topic(broker, tmp_path, model_file):
    events = tangled_log(
        random.Random(1), 800, requests=True, window_ms=10_800_000, grace_ms=30_000
    )
    log = write_lines(tmp_path / "log.jsonl", events)
    (config := tmp_path / "disa.toml").write_text("requests = true\npartitions = 2\n")
    options = ["--config", config, "--model", model_file(), "--broker", broker.address]
    disa("replay", log, "--out", tmp_path / "run", *options)
    found = outputs(tmp_path / "run")
    assert oracle.comparable(*found) == oracle.expected(events, 10_800_000, 30_000, requests=True)
    assert {step["model"] for trajectory in found[1] for step in trajectory["steps"]} == {1}
    with Deployment(broker.address, tmp_path) as site:
        site.until(lambda: not any("replay-" in name for name in site.admin.list_topics().topics))


def test_send_publishes_in_order_at_the_chosen_pace(broker, tmp_path):
    events = [impression(str(number), number * 1_000) for number in range(21)]
    log = write_lines(tmp_path / "log.jsonl", [*reversed(events), {"type": "click"}])
    with Deployment(broker.address, tmp_path) as site:
        site.create(impressions=1, clicks=1, purchases=1, control=1, **{"dead-letters": 1})
        (config := tmp_path / "disa.toml").write_text(
            f'topic_prefix = "{site.settings.topic_prefix}"\npartitions = 1\n'
        )
        run = disa("send", log, "--speed", 10, "--config", config, "--broker", broker.address)
        assert "Sent 21 events; 1 rows went to dead letters" in run.stdout
        assert [one["id"] for one in site.read_at_least("impressions", 21)] == [
            one["id"] for one in events
        ]
        stamps = [record.timestamp()[1] for record in site.records("impressions")]
        assert stamps[-1] - stamps[0] >= 1_900
        assert site.read_at_least("dead-letters", 1)[0]["source"]["line"] == 22
