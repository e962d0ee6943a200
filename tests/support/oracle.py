"""The rules, by brute force over a whole log. It shares no code with the product."""

from collections import defaultdict
from math import fsum

RANK = {"request": 0, "impression": 1, "click": 2, "purchase": 3}
REWARD_FIELDS = ("attributed", "step_id", "cost", "revenue", "reward")
STEP_FIELDS = ("id", "ts", "shown", "clicks", "purchases", "delta", "cost", "revenue", "reward")


def order(event):
    return event["ts"], RANK[event["type"]], event["id"]


def expected(events, window_ms, grace_ms, requests, max_steps=500):
    """Sorted rewards and trajectories, in the form that `comparable` gives."""
    by_key = defaultdict(dict)
    for event in sorted(events, key=order):
        for category in {ad["category_id"] for ad in event.get("candidates", [event])}:
            by_key[event["user_id"], category].setdefault((event["type"], event["id"]), event)
    rewards, trajectories = [], []
    for key, unique in by_key.items():
        log = list(unique.values())
        steps, step_of = _steps(log, key[1], window_ms, grace_ms, requests)
        rewards += [(*key, *row) for row in _rewards(log, step_of, window_ms, grace_ms)]
        trajectories += [(*key, *row) for row in _split(steps, window_ms, max_steps)]
    return sorted(rewards), sorted(trajectories)


def comparable(rewards, trajectories):
    def key(message):
        return message["user_id"], message["category_id"]

    return (
        sorted((*key(r), r["id"], *(r[f] for f in REWARD_FIELDS)) for r in rewards),
        sorted(
            (*key(t), tuple(tuple(s[f] for f in STEP_FIELDS) for s in t["steps"]), t["end"])
            for t in trajectories
        ),
    )


def _steps(log, category, window_ms, grace_ms, requests):
    def step(event, ad):
        money = {"click": [], "purchase": []}
        return {"event": event, "delta": ad.get("delta", 1), "shown": False, **money}

    steps = [
        step(event, next(ad for ad in event["candidates"] if ad["category_id"] == category))
        for event in log
        if event["type"] == "request"
    ]
    named = {s["event"]["id"]: s for s in steps} if requests else {}
    step_of = {}
    for shown in (event for event in log if event["type"] == "impression"):
        own = named.get(shown.get("request_id"))
        if own is None or not -grace_ms <= shown["ts"] - own["event"]["ts"] <= window_ms:
            own = step(shown, shown)
            steps.append(own)
        own["shown"] = True
        step_of[shown["id"]] = own
    return sorted(steps, key=lambda s: order(s["event"])), step_of


def _rewards(log, step_of, window_ms, grace_ms):
    impressions = [event for event in log if event["type"] == "impression"]
    clicked = []
    for event in (event for event in log if event["type"] in ("click", "purchase")):
        shown = _impression_of(event, impressions, clicked, step_of, window_ms, grace_ms)
        stated, default = ("cost", "bid") if event["type"] == "click" else ("price", "price")
        amount = event.get(stated, shown.get(default, 0) if shown else 0)
        cost, revenue = (amount, 0) if event["type"] == "click" else (0, amount)
        name = f"{event['type']}:{event['id']}"
        if shown is None:
            yield name, False, None, cost, revenue, 0
            continue
        step = step_of[shown["id"]]
        step[event["type"]].append(amount)
        if event["type"] == "click":
            clicked.append(shown)
        yield name, True, step["event"]["id"], cost, revenue, _shaped(step, cost, revenue)


def _impression_of(event, impressions, clicked, step_of, window_ms, grace_ms):
    ts = event["ts"]

    def in_reach(shown):
        return ts - step_of[shown["id"]]["event"]["ts"] <= window_ms

    if "impression_id" in event:
        found = [i for i in impressions if i["id"] == event["impression_id"]]
        found = [i for i in found if ts >= i["ts"] - grace_ms]
    else:
        found = [i for i in clicked if in_reach(i)] if event["type"] == "purchase" else []
        found = found or [i for i in impressions if i["ts"] <= ts]
    return found[-1] if found and in_reach(found[-1]) else None


def _shaped(step, cost, revenue):
    return 5 * revenue - (1.2 if step["delta"] > 1 else 1) * cost


def _split(steps, window_ms, max_steps):
    run = []
    for step, following in zip(steps, [*steps[1:], None], strict=False):
        event, cost, revenue = step["event"], fsum(step["click"]), fsum(step["purchase"])
        counts = len(step["click"]), len(step["purchase"])
        money = cost, revenue, _shaped(step, cost, revenue)
        run.append((event["id"], event["ts"], step["shown"], *counts, step["delta"], *money))
        ended = following is None or following["event"]["ts"] - event["ts"] > window_ms
        if ended or len(run) == max_steps:
            yield tuple(run), "window" if ended else "cap"
            run = []
