"""Seeded logs that are dense in edge cases: ties, exact window edges, and ids that never come."""

T0 = 1_700_000_000_000


def impression(name, ts, user="u", category="c", **fields):
    return event("impression", name, ts, user, category, **{"bid": 2, "price": 50} | fields)


def event(kind, name, ts, user="u", category="c", **fields):
    """`ts` counts from T0."""
    common = {"type": kind, "id": name, "ts": T0 + ts, "user_id": user}
    if kind == "request":
        return common | {"candidates": [{"category_id": category}]} | fields
    return common | {"category_id": category} | fields


def tangled_log(rng, visits, *, requests, window_ms, grace_ms, users=2):
    """Each visit makes about two events."""
    unit, events = grace_ms // 2, []
    clocks = dict.fromkeys((f"u{number}" for number in range(users)), T0)

    def lag():
        return rng.choice([0, 0, unit, unit, -unit, -grace_ms, -3 * unit, 5 * unit, window_ms])

    def ad(category):
        fields = {"bid": rng.choice([0.1, 0.7, 2]), "price": rng.choice([9.9, 50])}
        return fields | {"category_id": category, "delta": rng.choice([0.1, 1, 10])}

    for number in range(visits):
        user = f"u{rng.randrange(users)}"
        far = rng.choice([window_ms - unit, window_ms, window_ms + unit, 3 * window_ms])
        clocks[user] += far if rng.random() < 0.08 else rng.choice([0, unit, 3 * unit])
        ts, category, name = clocks[user], rng.choice("aab"), str(number)
        common = {"user_id": user, "scenario": rng.choice(["home", "feed"])}
        if requests and rng.random() < 0.85:
            ads = [ad(c) for c in (category, *rng.sample("aab", rng.randrange(3)))]
            events.append({"type": "request", "id": name, "ts": ts, "candidates": ads, **common})
        for copy in range(rng.choice([0, 1, 1, 1, 2])):
            shown = {"type": "impression", "id": name + "+" * copy, "ts": ts + lag(), **common}
            events.append(shown | ad(category) | {"request_id": name})
        for kind, money, chance in (("click", "cost", 0.4), ("purchase", "price", 0.25)):
            if rng.random() < chance:
                feedback = {"type": kind, "id": name, "ts": ts + lag() + lag(), "user_id": user}
                feedback |= rng.choice([{}, {"impression_id": name}])
                events.append(feedback | rng.choice([{}, {money: 0.3}]) | {"category_id": category})
    return events


RATES = {"SEK": 0.1}


def market_log(rng, visits, *, window_ms, **how):
    """A tangled log with items, advertisers, shared ids, other currencies, returns and guests.

    It needs `RATES`. Two impressions share an id only if their feedback names the item.
    """

    def goods():
        item = rng.choice([{}, *({"item_id": name} for name in ("peg", "tarp", "dome"))])
        return item | rng.choice([{}, {"advertiser_id": "A"}, {"advertiser_id": "B"}])

    events, shared = [], set()
    for event in tangled_log(rng, visits, window_ms=window_ms, **how):
        kind = event["type"]
        if kind != "request":
            event.update(goods() | rng.choice([{}, {}, {"currency": "SEK"}, {"currency": "EUR"}]))
        if kind == "impression" and rng.random() < 0.2:
            shared.add(event["id"])
            event["item_id"] = "peg"
            events.append(event | {"item_id": "tarp", "ts": event["ts"] + rng.choice([0, 500])})
        if event.get("impression_id") in shared:
            event["item_id"] = rng.choice(["peg", "tarp"])
        if kind == "purchase" and rng.random() < 0.3:
            odd = {"item_id": "rope", "price": rng.choice([5, -5])}
            events.append(event | odd | rng.choice([{}, {"user_id": None}, {"user_id": "NULL"}]))
            events[-1].pop("impression_id", None)
            events[-1]["id"] += event["user_id"]
        events.append(event)
    return events
