"""The status topic's messages, version 1: what each process says of itself."""

from typing import Any, Literal

from msgspec import MsgspecError, Struct, json

from disa.evidence import Forecast

LATENCY_BUCKETS_S = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0)


class InputStatus(Struct):
    topic: str
    partition: int
    lag: int | None
    """Offsets not yet routed; None until the broker has answered."""
    progress: int | None
    flow: Literal["current", "backlog", "idle", "ended"]
    silent_ms: int
    fault: str | None = None
    """Why its next record cannot be read: the schema registry does not answer."""
    offset: int = 0
    """The next to be routed. Unlike `progress`, it outlasts a rebalance."""


class PartitionStatus(Struct):
    """A partition of the events topic and of the table. All but `partition` wait for recovery."""

    partition: int
    recovered: bool = False
    lag: int | None = None
    """Bundles not yet applied."""
    watermark: int | None = None
    held_by: tuple[str, int] | None = None
    """The input partition that vouches for the earliest time."""
    held_by_heard_ms: int | None = None
    """When that one's reader last reported."""
    drained: bool = False
    """In a replay: everything is sealed and forgotten."""
    state_bytes: int = 0
    totals: dict[str, int] = {}
    """Committed, and over the partition's whole life, whichever workers owned it."""
    reissuing: bool = False
    """Some of its keys still have the action from before a rollback or a change of mode or ramp."""
    untried: bool = False
    """Its worker has recovered it, but got no record through yet, as in a loop of crashes."""
    crowds: list[str] = []


class ModelSummary(Struct):
    version: int
    has_policy: bool
    state_names: list[str]
    responses: list[list[float]]
    """By state, P(none, click, purchase | shown). Empty under the paper's recipe."""


class Sum(Struct, frozen=True, array_like=True):
    """Money as paid, and with a ceiling on each group of users; and the latter's variance."""

    paid: float = 0.0
    capped: float = 0.0
    variance: float = 0.0

    def __add__(self, other: "Sum") -> "Sum":
        return Sum(
            self.paid + other.paid, self.capped + other.capped, self.variance + other.variance
        )


class ArmSums(Struct, frozen=True):
    revenue: Sum = Sum()
    cost: Sum = Sum()

    def __add__(self, other: "ArmSums") -> "ArmSums":
        return ArmSums(self.revenue + other.revenue, self.cost + other.cost)


class SpendSums(Struct, frozen=True):
    """One worker's share of the money, for treatment and for the holdout."""

    order: str
    """Names the mode, the ramp and the holdout. Only sums under the same one are added up."""
    window: tuple[ArmSums, ArmSums]
    period_end_ms: int = 0
    period: tuple[ArmSums, ArmSums] | None = None
    """Of the controller's last whole period."""
    users: tuple[int, int] = (0, 0)
    """Those seen under this order, or an even sample of them."""


class Target(Struct, frozen=True):
    """The objective in force. `spend` and `roas` are as measured in the spend window."""

    spend_target: float | None
    min_roas: float | None
    spend: float | None
    roas: float | None
    multiplier: float | None
    state: Literal["correcting", "holding", "unreachable", "unserved"]
    reason: str | None = None

    def sentence(self) -> str:
        def figure(value: float | None) -> str:
            return "unknown" if value is None else f"{value:.2f}"

        parts = []
        if self.spend_target is not None:
            parts.append(f"spend is {figure(self.spend)} for a target of {self.spend_target:g}")
        if self.min_roas is not None:
            parts.append(
                f"revenue over cost is {figure(self.roas)} for a floor of {self.min_roas:g}"
            )
        if self.multiplier is not None:
            parts.append(f"the multiplier is {self.multiplier:.3g}")
        return "; ".join(parts) + (f" ({self.state}: {self.reason})" if self.reason else "")


class Spend(Struct, frozen=True):
    alert_ratio: float
    ceiling_ratio: float | None
    ratio: float | None = None
    low: float | None = None
    """The least ratio that chance leaves plausible."""
    blind: str | None = None
    """Why the arms cannot be compared."""
    target: Target | None = None
    mismatch: str | None = None
    """How the arms' sizes differ from their shares, if beyond chance."""

    @property
    def over_ceiling(self) -> bool:
        return self.ceiling_ratio is not None and (self.low or 0) > self.ceiling_ratio

    @property
    def alert(self) -> bool:
        return self.over_ceiling or (self.low or 0) > self.alert_ratio

    def sentence(self) -> str:
        if self.blind is not None:
            return f"the arms cannot be compared: {self.blind}"
        if self.ratio is None:
            more = ", and treatment more than chance explains" if self.alert else " yet"
            return f"the holdout has spent nothing{more}"
        measured = f"treatment costs {self.ratio:.2f} times the holdout per user"
        if round(self.low or 0, 2) == 0:
            return f"{measured}, but there are too few users yet to be sure"
        return f"{measured}; allowing for chance, it is at least {self.low:.2f} times"


class WorkerStatus(Struct, tag="worker", tag_field="role"):
    v: Literal[1]
    name: str
    ts: int
    state: Literal["joining", "recovering", "running", "stopped"]
    progress_ms: int
    """When the slowest of its parts last heard from the broker or finished a batch."""
    model: int | None
    refused_models: int
    mode: str
    ramp: float
    inputs: list[InputStatus]
    partitions: list[PartitionStatus]
    latency_counts: list[int]
    """Events by `LATENCY_BUCKETS_S`, and one more for the slower; each counts as its batch's
    oldest, from the input record's timestamp to the commit."""
    latency_sum_s: float
    lost: dict[str, int] = {}
    """By `topic[partition]`: the offsets that Kafka has ever deleted unread."""
    table_partitions: int = 0
    """How many the workers have between them."""
    remade: dict[str, int] = {}
    """By role: the new ids of our own topics that were deleted and made again."""
    cause: str | None = None
    """Why it could not go on."""
    file_model: ModelSummary | None = None
    """What it serves, if it was started with --model."""
    obstacle: str | None = None
    """Why it serves δ = 1 even in mode live."""
    sums: SpendSums | None = None
    spend: Spend | None = None
    """Its spend guard's judgement, from the sums of all the workers."""
    forecast: Forecast | None = None
    """Of what it serves."""


class LearnerStatus(Struct, tag="learner", tag_field="role"):
    v: Literal[1]
    name: str
    ts: int
    state: Literal["waiting", "learning", "stopped"]
    model: int | None
    sample: int
    unreadable: int
    """Records of the trajectory topic that were skipped."""
    rounds: dict[str, int]
    """By outcome, since this learner started."""
    last_round: dict[str, Any] | None


class MonitorStatus(Struct, tag="monitor", tag_field="role"):
    v: Literal[1]
    name: str
    ts: int
    state: Literal["running", "stopped"]
    spend: Spend


class SinkStatus(Struct, tag="sink", tag_field="role"):
    """The counts are since this sink started."""

    v: Literal[1]
    name: str
    ts: int
    state: Literal["starting", "serving", "withheld", "stopped"]
    redis: str
    """Its address, with no user or password."""
    cause: str | None = None
    """Why `disa:serving` is withheld."""
    partitions: list[int] = []
    lag: int = 0
    """Offsets of these partitions that are not yet in Redis."""
    written: int = 0
    invalid: int = 0
    refills: int = 0
    failures: int = 0
    evicting: bool = False
    """Has Redis dropped keys for lack of memory in the last five minutes?"""
    evicting_policy: str | None = None


Status = WorkerStatus | LearnerStatus | MonitorStatus | SinkStatus


_decode = json.Decoder(Status).decode


def read_status(value: bytes | None) -> Status | None:
    """None for anything else, as others may write other kinds of status."""
    try:
        status: Status = _decode(value or b"")
    except (MsgspecError, UnicodeError, RecursionError):
        return None
    return status
