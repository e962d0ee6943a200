"""A record of any topic as `disa tail` sees it: whom it concerns, and one readable line."""

import re
from base64 import b64decode
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from msgspec import MsgspecError, json

from streams.terminal import moment, printable

RecordFields = dict[str, Any]

_NAMED = re.compile(r'"(user_id|category_id|scenario)"\s*:\s*"?([^",}]*)')
_EVENT_FIELDS = ("scenario", "impression_id", "request_id", "delta", "bid", "cost", "price")


class TailEntry(NamedTuple):
    role: str
    written_ms: int
    value: bytes
    fields: RecordFields


def as_object(value: bytes | None) -> RecordFields | None:
    with suppress(MsgspecError, UnicodeError, RecursionError):
        return json.decode(value or b"", type=RecordFields)
    return None


@dataclass(frozen=True)
class Filter:
    user: str | None = None
    category: str | None = None
    scenario: str | None = None

    def passes(self, entry: TailEntry) -> bool:
        """An action holds for every scenario. A dead letter is judged by the event in it."""
        if (self.user, self.category, self.scenario) == (None, None, None):
            return True
        fields = _refused_event(entry.fields) if entry.role == "dead-letters" else entry.fields
        parts = [fields, *_objects(fields.get("candidates")), *_objects(fields.get("steps"))]
        if entry.role in ("requests", "impressions") and fields.get("scenario") in (None, ""):
            parts.append({"scenario": "default"})
        wanted = {"user_id": self.user, "category_id": self.category}
        wanted["scenario"] = None if entry.role == "actions" else self.scenario
        return all(
            text is None
            or any(str(part[name]) == text for part in parts if part.get(name) is not None)
            for name, text in wanted.items()
        )


def _objects(value: object) -> list[RecordFields]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _refused_event(letter: RecordFields) -> RecordFields:
    with suppress(ValueError, TypeError):
        if event := as_object(b64decode(letter.get("bytes") or "")):
            return event
    return dict(_NAMED.findall(str(letter.get("text"))))  # what can be told of broken JSON


def line(entry: TailEntry, scenario: str | None = None) -> str:
    """Begins with when the record was written. One that lacks a field is shown as it is."""
    try:
        words = _WORDINGS.get(entry.role, _event)(entry, scenario)
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        words = f"{entry.role:<11} {entry.value[:300].decode(errors='replace')}"
    return printable(f"{moment(entry.written_ms)}  {words}")


def _reward(entry: TailEntry, _: str | None) -> str:
    m = entry.fields
    where = f"in {m['scenario']} at δ={m['delta']:g}" if m["attributed"] else "unattributed"
    where += f", credited to a {m['credit']}" if m.get("credit") else ""
    field = {"purchase": "revenue", "refund": "refunded"}.get(m["kind"], "cost")
    money = f"{field} {m[field]:,.2f}"
    outcome = f"{money}  reward {m['reward']:+,.2f}  {m['arm'] or 'no arm'}"
    return f"reward      {_key(m)}  {m['kind']} {where}  {outcome}"


def _action(entry: TailEntry, scenario: str | None) -> str:
    m = entry.fields
    words = [f"action      {_key(m)}", f"δ={m['delta']:g}"]
    if scenario is not None:
        row = m["plan"].get(scenario) or m["plan"]["*"]
        words.append(f"in {scenario} by gap " + "/".join(f"{delta:g}" for delta in row))
    if "shadow_delta" in m:
        words.append(f"shadow δ={m['shadow_delta']:g}")
    if m["belief"] is not None:
        words += ["belief " + " ".join(f"{p:.2f}" for p in m["belief"]), f"model {m['model']}"]
    return "  ".join([*words, m["arm"]])


def _trajectory(entry: TailEntry, _: str | None) -> str:
    m = entry.fields
    names = ("shown", "clicks", "purchases", "cost", "revenue", "reward")
    shown, clicks, purchases, cost, revenue, reward = (sum(s[n] for s in m["steps"]) for n in names)
    return (
        f"trajectory  {_key(m)}  steps {len(m['steps'])}  shown {shown}  clicks {clicks}  "
        f"purchases {purchases}  cost {cost:,.2f}  credited revenue {revenue:,.2f}  "
        f"reward {reward:+,.2f}  "
        f"ended by {m['end']}  {m['arm']}"
    )


def _dead_letter(entry: TailEntry, _: str | None) -> str:
    m = entry.fields
    form = "{topic}[{partition}]@{offset}" if "topic" in m["source"] else "{file}:{line}"
    source, text = form.format_map(m["source"]), (m["text"] or "")[:200]
    return f"dead letter {m['reason']}: {m['detail']}  from {source}  {text}"


def _event(entry: TailEntry, _: str | None) -> str:
    m = entry.fields
    if entry.role == "requests":
        m = m | {"category_id": ",".join({str(ad["category_id"]): 0 for ad in m["candidates"]})}
    given = [f"{name} {m[name]}" for name in ("id", *_EVENT_FIELDS) if m.get(name) is not None]
    return "  ".join([f"{entry.role[:-1]:<11} {_key(m)}", *given])


def _key(fields: RecordFields) -> str:
    category = fields.get("category_id")
    return f"{fields.get('user_id') or '-'} / {'-' if category is None else category}"


_WORDINGS = {
    "rewards": _reward,
    "actions": _action,
    "trajectories": _trajectory,
    "dead-letters": _dead_letter,
}


def _credit(part: RecordFields) -> str | None:
    """Of a reward, or of a trajectory's step."""
    if part.get("purchases"):
        return "click" if part.get("clicks") else "view"
    return part["credit"] if part.get("credit") in ("click", "view") else None


class TailTotals:
    """Of what was shown. Money comes from rewards alone where they are among the topics."""

    def __init__(self, roles: list[str]) -> None:
        self.unreadable = 0
        self._counts = Counter(dict.fromkeys(roles if len(roles) == 1 else (), 0))
        self._money_from = "rewards" if "rewards" in roles else "trajectories"
        self._money: dict[str, float] = {}
        self._kinds: Counter[str] = Counter()

    def add(self, entry: TailEntry) -> None:
        fields = entry.fields
        self._counts[entry.role] += 1
        if entry.role == "dead-letters":
            self._kinds[str(fields.get("reason"))[:20]] += 1
        elif entry.role == "actions" and isinstance(fields.get("delta"), float):
            self._kinds[f"δ={fields['delta']:g}"] += 1
        elif entry.role == self._money_from:
            for part in _objects(fields.get("steps")) or [fields]:
                for name in ("cost", "revenue", "reward"):
                    if isinstance(part.get(name), float):
                        self._add_money(name, part[name])
                if (credit := _credit(part)) and isinstance(part.get("revenue"), float):
                    self._add_money(f"credited to {credit}s", part["revenue"])
            if fields.get("kind") == "refund" and isinstance(fields.get("refunded"), float):
                self._add_money("refunded", fields["refunded"])

    def _add_money(self, name: str, amount: float) -> None:
        self._money[name] = self._money.get(name, 0) + amount

    def __str__(self) -> str:
        words = [f"{role} {count:,}" for role, count in self._counts.items()]
        words += [f"{name} {amount:,.2f}" for name, amount in self._money.items()]
        words += [f"{kind} ×{count:,}" for kind, count in sorted(self._kinds.most_common(8))]
        if self.unreadable:
            words.append(f"not JSON objects, skipped {self.unreadable:,}")
        return printable("Total: " + (", ".join(words) or "nothing"))
