"""A replay's folder: the four outputs, the model learned on the way, and the summary."""

from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import orjson

from disa.model import Model
from streams.errors import DisaError
from streams.learner.buffer import ReplayBuffer
from streams.logs import SortedLog
from streams.messages.money_warnings import WARNINGS, money_warnings
from streams.messages.outputs import OUTPUTS
from streams.models.files import write_model
from streams.ops.health.cluster import under
from streams.settings import Settings


def refuse_overwriting(out: Path, inputs: list[Path]) -> None:
    written = {(out / f"{output}.jsonl").resolve() for output in OUTPUTS}
    for path in inputs:
        if path.resolve() in written:
            raise DisaError(f"the replay would overwrite its input {path}: choose another --out")


def read_unattributed(data: Path, trajectories: int) -> tuple[int, int] | None:
    """The clicks and purchases in no trajectory, if `data` is a replay's, with all of those."""
    folder = data.parent if data.name == "trajectories.jsonl" else data
    with suppress(OSError, ValueError, KeyError, TypeError):
        summary = orjson.loads((folder / "summary.json").read_bytes())
        if summary["trajectories"] == trajectories:
            return int(summary["clicks"]["unattributed"]), int(summary["purchases"]["unattributed"])
    return None


class Results:
    def __init__(
        self,
        out: Path,
        settings: Settings,
        log: SortedLog,
        model: Model | None,
        *,
        learn: bool,
        keep: Path | None,
    ) -> None:
        """`keep` is the user's model file, which may lie in `out`."""
        self.model = model
        self.counts: Counter[str] = Counter()
        self._out = out
        self._log = log
        self._keep = keep
        self._buffer = ReplayBuffer(settings) if learn else None
        self._round_size = settings.first_fit_trajectories
        self._last_round: dict[str, Any] | None = None

    def __enter__(self) -> Self:
        out = self._out
        out.mkdir(parents=True, exist_ok=True)
        for stale in (out / "summary.json", out / "model.json"):
            if self._keep is None or stale.resolve() != self._keep.resolve():
                stale.unlink(missing_ok=True)
        with ExitStack() as stack:
            self._files = {o: stack.enter_context((out / f"{o}.jsonl").open("wb")) for o in OUTPUTS}
            for reason, (_, letter) in self._log.dead_letters():
                self.write("dead-letters", [letter])
                self.counts[f"refused:{reason}"] += 1
            self._open = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def write(self, output: str, values: list[bytes]) -> None:
        if values:
            self._files[output].write(b"\n".join(values) + b"\n")
            if output == "trajectories" and self._buffer is not None:
                self._buffer.add(values)

    def learn(self, *, at_end: bool = False) -> bool:
        """Runs a round if enough is new, and says whether that made a model."""
        if self._buffer is None or self._buffer.fresh < (1 if at_end else self._round_size):
            return False
        result = self._buffer.round(self.model, last=at_end)
        if result.model is not None or result.report["outcome"] == "held":
            self._last_round = result.report
        if result.model is not None:
            self.model = result.model
            write_model(result.model, self._out / "model.json")
        return result.model is not None

    def finish(self) -> dict[str, Any]:
        """Writes the summary, in which events = accepted + duplicates + dead_letters + skipped."""
        self.learn(at_end=True)
        log, counts = self._log, self.counts
        refused = under(counts, "refused")
        first = next(log.refusals(), None)
        summary = {
            "v": 1,
            "rows": log.rows,
            "events": log.rows + log.extra_events - log.merged_rows,
            "accepted": counts["accepted"],
            "duplicates": counts["duplicate"],
            "dead_letters": sum(refused.values()),
            "skipped": sum(log.skipped.values()),
            "dead_letters_by_reason": refused,
            "skipped_by_kind": log.skipped,
            "first_refusal": first and "{2}, line {3}: {1}".format(*first),
            "behind_watermark": counts["behind"],
            **{name: counts[name] for name in ("actions", "trajectories", "steps")},
            **{
                kind + "s": {way: counts[f"{way}:{kind}"] for way in ("attributed", "unattributed")}
                for kind in ("click", "purchase")
            },
            "view_credit": counts["view_credit"],
            "impressions_with_cost": counts["attributed:impression"],
            "refunds": counts["unattributed:refund"],
            "money": {name.removeprefix("money:"): counts[name] for name in WARNINGS},
            "warnings": money_warnings(counts),
            "model": self.model.version if self.model else None,
            "last_round": self._last_round,
        }
        text = orjson.dumps(summary, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
        (self._out / "summary.json").write_bytes(text)
        return summary
