"""Made-up records of the output topics, as a reader hands them over."""

import json
from types import SimpleNamespace

from disa_client.control import control_record
from streams.messages.outputs import encode
from streams.messages.status import (
    InputStatus,
    LearnerStatus,
    PartitionStatus,
    Spend,
    Target,
    WorkerStatus,
)
from streams.treatment import Treatment

NOW = 1_800_000_000_000
HOSTILE = ["<script>window.hacked=1</script>", "=1+1", 'a"b\n', "\x1b[2J[bold]\u202e"]


def message(value, ts=NOW, key=None):
    raw = value if isinstance(value, bytes) or value is None else encode(value)
    return SimpleNamespace(timestamp=ts, key=key, value=raw)


def control(setting, value, ts=NOW, reason=""):
    key, raw = control_record(setting, value, ts, reason)
    return message(raw, ts, key)


def reward(settings, user, cost=0.0, revenue=0.0, scenario="home", ts=NOW):
    fields = {
        "user_id": user,
        "arm": Treatment.of(settings, offline=True).arms.of(user),
        "scenario": scenario,
    }
    fields |= {"kind": "purchase" if revenue else "click", "cost": cost, "revenue": revenue}
    return message(json.dumps(fields | {"reward": 5 * revenue - cost}).encode(), ts)


def action(settings, user, delta=1.0, belief=None, ts=NOW, model=2):
    fields = {
        "user_id": user,
        "arm": Treatment.of(settings, offline=True).arms.of(user),
        "delta": delta,
        "belief": belief,
        "model": model,
    }
    return message(fields, ts)


def partition(number=0, ts=NOW, totals=None, **changes):
    fields = {"recovered": True, "lag": 0, "watermark": ts - 30_000, "totals": totals or {}}
    fields |= {"held_by": ("ads.clicks", 0), "held_by_heard_ms": ts}
    return PartitionStatus(number, **fields | changes)


def clicks(lag=0, flow="current", silent_ms=0):
    return InputStatus("ads.clicks", 0, lag, NOW, flow, silent_ms)


def worker(ts=NOW, name="w1", **changes):
    fields = {"state": "running", "progress_ms": ts, "model": 3, "refused_models": 0}
    fields |= {"mode": "live", "ramp": 100, "inputs": [clicks()], "partitions": [partition(0, ts)]}
    fields |= {"latency_counts": [0] * 14, "latency_sum_s": 0}
    return WorkerStatus(1, name, ts, **fields | changes)


def aiming(spend_target):
    return Spend(1.25, 1.5, target=Target(spend_target, None, None, None, 2.0, "holding"))


def learner(ts=NOW, **changes):
    fields = {"state": "waiting", "model": 3, "sample": 9, "unreadable": 0, "rounds": {}}
    return LearnerStatus(1, "l1", ts, **fields | {"last_round": None} | changes)
