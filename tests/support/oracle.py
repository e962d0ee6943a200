"""The rules, by brute force over a whole log. It shares no code with the product."""

from collections import defaultdict
from fractions import Fraction
from math import fsum

RANK = {"request": 0, "impression": 1, "click": 2, "purchase": 3, "refund": 4}
REWARD_FIELDS = ("attributed", "step_id", "cost", "revenue", "reward", "refunded")
STEP_FIELDS = ("id", "ts", "shown", "clicks", "purchases", "delta", "cost", "revenue", "reward")


def order(event):
    return event["ts"], RANK[event["type"]], event["id"]


def expected(events, window_ms, grace_ms, requests, max_steps=500, catalog=None):
    """Sorted rewards and trajectories, in the form that `comparable` gives."""
    by_key = defaultdict(dict)
    events = _with_categories(
        list(map(_as_line, events)), catalog or {}, window_ms, grace_ms, requests
    )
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
        return message["user_id"], message["category_id"] or ""

    return (
        sorted((*key(r), r["id"], *(r.get(f, 0) for f in REWARD_FIELDS)) for r in rewards),
        sorted(
            (*key(t), tuple(tuple(s[f] for f in STEP_FIELDS) for s in t["steps"]), t["end"])
            for t in trajectories
        ),
    )


def _as_line(event):
    if "line_id" in event:
        event = event | {"id": f"{event['id']}:{event['line_id']}"}
    if "unit_price" in event and "price" not in event:
        total = Fraction(str(event["unit_price"])) * Fraction(str(event.get("quantity", 1)))
        event = event | {"price": float(total)}
    return event


def _with_categories(events, catalog, window_ms, grace_ms, requests):
    """The same log with its categories filled in, and without the ads that have none."""

    def listed(ad):
        return {"category_id": catalog.get(ad.get("item_id"), "")} | ad

    ads = [listed(event) for event in events if event["type"] == "impression"]
    ads = [ad for ad in ads if ad["category_id"]]
    asked = [event for event in events if event["type"] == "request"]
    asked = [event | {"candidates": list(map(listed, event["candidates"]))} for event in asked]
    asked = [event for event in asked if all(ad["category_id"] for ad in event["candidates"])]

    def reaches(event, shown):
        times = [shown["ts"]] + [
            request["ts"]
            for request in (asked if requests else ())
            if (request["id"], request["user_id"]) == (shown.get("request_id"), shown["user_id"])
            and shown["category_id"] in [ad["category_id"] for ad in request["candidates"]]
            and shown["ts"] - request["ts"] >= -grace_ms
        ]
        return shown["ts"] - grace_ms <= event["ts"] <= max(times) + window_ms

    def inherited(event):
        if "category_id" not in event and event["type"] != "refund":
            name = event.get("impression_id"), event["user_id"]
            for shown in ads:
                if (shown["id"], shown["user_id"]) == name and reaches(event, shown):
                    return event | {"category_id": shown["category_id"]}
        return listed(event)

    return ads + asked + [inherited(event) for event in events if RANK[event["type"]] > 1]


def _steps(log, category, window_ms, grace_ms, requests):
    def step(event, ad):
        money = {"impression": [], "click": [], "purchase": []}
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
    for event in (event for event in log if event["type"] == "refund"):
        yield f"refund:{event['id']}", False, None, 0, 0, 0, event["price"]
    for event in (event for event in impressions if "impression_cost" in event):
        step, cost = step_of[event["id"]], event["impression_cost"]
        step["impression"].append(cost)
        name = f"impression:{event['id']}"
        yield name, True, step["event"]["id"], cost, 0, _shaped(step, cost, 0), 0
    for event in (event for event in log if event["type"] in ("click", "purchase")):
        shown = _impression_of(event, impressions, clicked, step_of, window_ms, grace_ms)
        stated, default = ("cost", "bid") if event["type"] == "click" else ("price", "price")
        prepaid = shown and event["type"] == "click" and "impression_cost" in shown
        amount = event.get(stated, shown.get(default, 0) if shown and not prepaid else 0)
        cost, revenue = (amount, 0) if event["type"] == "click" else (0, amount)
        name = f"{event['type']}:{event['id']}"
        if shown is None:
            yield name, False, None, cost, revenue, 0, 0
            continue
        step = step_of[shown["id"]]
        step[event["type"]].append(amount)
        if event["type"] == "click":
            clicked.append(shown)
        yield name, True, step["event"]["id"], cost, revenue, _shaped(step, cost, revenue), 0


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
        event, revenue = step["event"], fsum(step["purchase"])
        cost = fsum(step["impression"] + step["click"])
        counts = len(step["click"]), len(step["purchase"])
        money = cost, revenue, _shaped(step, cost, revenue)
        run.append((event["id"], event["ts"], step["shown"], *counts, step["delta"], *money))
        ended = following is None or following["event"]["ts"] - event["ts"] > window_ms
        if ended or len(run) == max_steps:
            yield tuple(run), "window" if ended else "cap"
            run = []
