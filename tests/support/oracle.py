"""The rules, by brute force over a whole log. It shares no code with the product."""

from collections import defaultdict
from fractions import Fraction
from math import fsum

RANK = {"request": 0, "impression": 1, "click": 2, "purchase": 3, "refund": 4}
REWARD_FIELDS = ("attributed", "step_id", "cost", "revenue", "reward", "refunded")
CREDIT_FIELDS = ("item_id", "advertiser_id", "credit")
STEP_FIELDS = ("id", "ts", "shown", "clicks", "purchases", "delta", "cost", "revenue", "reward")
NOBODY = ("undefined", "null", "guest")


def order(event):
    variant = event.get("request_id", ""), event.get("item_id", "")
    return event["ts"], RANK[event["type"]], event["id"], variant


def expected(
    events, window_ms, grace_ms, requests, max_steps=500, catalog=None, rates=None, credit=False
):
    """Sorted rewards and trajectories, in the form that `comparable` gives.

    With `credit`, a reward also has its item and advertiser.
    """
    by_key = defaultdict(list)
    events = _once(sorted((_exchanged(_signed(e), rates or {}) for e in events), key=order))
    events = _with_categories(
        list(map(_as_line, events)), catalog or {}, window_ms, grace_ms, requests
    )
    for event in sorted(events, key=order):
        for category in {ad["category_id"] for ad in event.get("candidates", [event])}:
            by_key[event["user_id"], category].append(event)
    rewards, trajectories = [], []
    width = 1 + len(REWARD_FIELDS) + len(CREDIT_FIELDS) * credit
    for key, log in by_key.items():
        steps, step_of = _steps(log, key[1], window_ms, grace_ms, requests)
        rewards += [(*key, *row[:width]) for row in _rewards(log, step_of, window_ms, grace_ms)]
        trajectories += [(*key, *row) for row in _split(steps, window_ms, max_steps)]
    return sorted(rewards, key=_sortable), sorted(trajectories)


def comparable(rewards, trajectories, credit=False):
    def key(message):
        return message["user_id"] or "", message["category_id"] or ""

    fields = REWARD_FIELDS + CREDIT_FIELDS * credit
    return (
        sorted(
            ((*key(r), r["id"], *(r.get(f, 0) for f in fields)) for r in rewards), key=_sortable
        ),
        sorted(
            (*key(t), tuple(tuple(s[f] for f in STEP_FIELDS) for s in t["steps"]), t["end"])
            for t in trajectories
        ),
    )


def _sortable(row):
    return ["" if value is None else value for value in row]


def _signed(event):
    """With its price worked out, a negative one as a refund, and "" for no user."""
    user = event.get("user_id") or ""
    event = event | {"user_id": "" if user.lower() in NOBODY else user}
    if "unit_price" in event and "price" not in event:
        total = Fraction(str(event["unit_price"])) * Fraction(str(event.get("quantity", 1)))
        event["price"] = float(total)
    if event.get("price", 0) < 0:
        event |= {"type": "refund", "price": -event["price"]}
    return event


def _exchanged(event, rates):
    rate = Fraction(str(rates.get(event.get("currency"), 1)))
    amounts = [name for name in ("bid", "price", "cost", "impression_cost") if name in event]
    return event | {name: float(Fraction(str(event[name])) * rate) for name in amounts}


def _once(events):
    """The first of each, where money has no category in its identity unless it has nothing else."""

    def identity(event):
        if RANK[event["type"]] < 2:
            return event.get("category_id"), event.get("request_id"), event.get("item_id")
        line = next((name for name in ("line_id", "item_id", "category_id") if name in event), None)
        return line, event.get(line)

    firsts = {}
    for event in events:
        firsts.setdefault((event["user_id"], event["type"], event["id"], identity(event)), event)
    return list(firsts.values())


def _as_line(event):
    return event | {"id": f"{event['id']}:{event['line_id']}"} if "line_id" in event else event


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

    def may_mean(event, shown):
        if "impression_id" in event:
            return shown["id"] == event["impression_id"]
        item = event.get("item_id", "none")
        return item not in catalog and shown.get("item_id") == item and shown["ts"] <= event["ts"]

    def inherited(event):
        if "category_id" not in event and event["type"] != "refund":
            own = [shown for shown in ads if shown["user_id"] == event["user_id"]]
            if found := [ad for ad in own if may_mean(event, ad) and reaches(event, ad)]:
                best = max(found, key=lambda ad: (*_nearness(event, ad), ad["category_id"]))
                return event | {"category_id": best["category_id"]}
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
        step_of[id(shown)] = own
    return sorted(steps, key=lambda s: order(s["event"])), step_of


def _rewards(log, step_of, window_ms, grace_ms):
    impressions = [event for event in log if event["type"] == "impression"]
    clicks = []
    for event in (event for event in log if event["type"] == "refund"):
        yield f"refund:{event['id']}", False, None, 0, 0, 0, event["price"], *_whose(event), None
    for event in (event for event in impressions if "impression_cost" in event):
        step, cost = step_of[id(event)], event["impression_cost"]
        step["impression"].append(cost)
        money = cost, 0, _shaped(step, cost, 0), 0
        yield f"impression:{event['id']}", True, step["event"]["id"], *money, *_whose(event), None
    for event in (event for event in log if event["type"] in ("click", "purchase")):
        shown = _impression_of(event, impressions, clicks, step_of, window_ms, grace_ms)
        stated, default = ("cost", "bid") if event["type"] == "click" else ("price", "price")
        prepaid = shown and event["type"] == "click" and "impression_cost" in shown
        amount = event.get(stated, shown.get(default, 0) if shown and not prepaid else 0)
        cost, revenue = (amount, 0) if event["type"] == "click" else (0, amount)
        name = f"{event['type']}:{event['id']}"
        if shown is None:
            yield name, False, None, cost, revenue, 0, 0, *_whose(event), None
            continue
        step, credit = step_of[id(shown)], None
        step[event["type"]].append(amount)
        if event["type"] == "click":
            clicks.append((event, shown))
        else:
            credit = "click" if any(ad is shown for _, ad in clicks) else "view"
        money = cost, revenue, _shaped(step, cost, revenue), 0
        yield name, True, step["event"]["id"], *money, *_whose(shown | event), credit


def _whose(event):
    return event.get("item_id"), event.get("advertiser_id")


def _nearness(event, shown):
    same_item = shown.get("item_id", 0) == event.get("item_id", 1)
    return same_item, shown["ts"] <= event["ts"], -abs(event["ts"] - shown["ts"])


def _impression_of(event, impressions, clicks, step_of, window_ms, grace_ms):
    ts = event["ts"]

    def in_reach(shown):
        return ts - step_of[id(shown)]["event"]["ts"] <= window_ms

    def same(name, other):
        return name in event and other.get(name) == event[name]

    def differs(name, other):
        return name in event and name in other and not same(name, other)

    if "impression_id" in event:
        found = [i for i in impressions if i["id"] == event["impression_id"]]
        found = [i for i in found if ts >= i["ts"] - grace_ms and in_reach(i)]
        return max(found, key=lambda i: (*_nearness(event, i), order(i)[3]), default=None)
    clicked = sorted(clicks, key=lambda pair: (*order(pair[0])[:3], order(pair[1])))
    clicked = [(c | i, i) for c, i in clicked if in_reach(i) and event["type"] == "purchase"]
    earlier = [i for i in impressions if i["ts"] <= ts]
    for found in (
        [i for both, i in clicked if same("item_id", both)],
        [i for i in earlier if same("item_id", i)],
        [i for both, i in clicked if not differs("advertiser_id", both)],
        [i for i in earlier if not differs("item_id", i) and not differs("advertiser_id", i)],
    ):
        if found and in_reach(found[-1]):
            return found[-1]
    return None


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
