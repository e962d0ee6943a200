"""The service's settings, as the user wrote them. docs/settings.md explains each.

A setting whose default depends on others, or on the live model, is None here. What is then in force
is worked out in one place, `streams.serving.resolve`. So writing a setting out at its default
never changes anything.
"""

from itertools import pairwise
from pathlib import Path
from typing import Annotated, ClassVar, Literal

from pydantic import Field, SecretStr, StringConstraints, field_validator
from pydantic_settings import SettingsConfigDict

from disa.method_table import METHODS
from disa_client.settings import AUTO, ClientSettings, Count, Name, Number
from streams.source_settings import RegistryUrl, Source, Sources

DEFAULT_DELTAS = (0.1, 1.0, 10.0)
PLACEHOLDER_IDS = (
    *("undefined", "null", "none", "nan", "na", "n/a", "unknown", "anonymous", "guest"),
    *("(not set)", "00000000-0000-0000-0000-000000000000"),
)
_MAX_STALL_MS = 1_200_000
_FILE_ENDINGS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".avro", ".gz")

Positive = Annotated[Number, Field(gt=0, le=1e9)]
NotNegative = Annotated[Number, Field(ge=0, le=1e9)]
Share = Annotated[Number, Field(ge=0, le=1)]
Ratio = Annotated[Positive, Field(ge=0.01)]
Currency = Annotated[str, StringConstraints(pattern=r"^[A-Za-z]{3}$", to_upper=True)]
GapEdges = Annotated[tuple[Positive, ...], Field(max_length=12)]


class Settings(ClientSettings):
    model_config = SettingsConfigDict(extra="forbid")
    knows_every_key: ClassVar[bool] = True

    window_s: Positive = 10_800
    grace_s: NotNegative = 30
    idle_s: NotNegative = 10
    max_stall_s: Annotated[NotNegative | None, AUTO] = None
    requests: bool = False
    partitions: Annotated[Count, Field(le=4096)] = 8

    money_memory_s: Positive = 30 * 86_400
    currency: Annotated[Currency | None, AUTO] = None
    exchange_rates: dict[Currency, Positive] = Field(default={})
    placeholder_ids: Annotated[tuple[str, ...], Field(max_length=100)] = PLACEHOLDER_IDS

    exploration: Annotated[Share | None, AUTO] = None
    deltas: Annotated[tuple[Positive, ...], Field(max_length=16)] = DEFAULT_DELTAS
    gap_edges_s: Annotated[GapEdges | None, AUTO] = None
    revenue_weight: NotNegative = 5
    boost_markup: Positive = 1.2
    spend_target: Ratio | Literal["none"] = 1.0
    min_roas: Ratio | None = None
    spend_scope: Literal["total", "category"] = "total"
    default_plan: bool = True

    recipe: Annotated[str | None, AUTO] = None
    ad_features: bool = False
    states: Annotated[Annotated[Count, Field(le=16)] | None, AUTO] = None
    blend: Share = 0.01
    learn_every_s: Positive = 300
    first_fit_trajectories: Count = 5_000
    sample_trajectories: Count = 50_000
    gate: bool = True

    group: Name = "disa"
    topic_impressions: Name = "ads.impressions"
    topic_clicks: Name = "ads.clicks"
    topic_purchases: Name = "ads.purchases"
    topic_requests: Name = "ads.requests"
    topic_refunds: Annotated[Name | None, AUTO] = None
    topic_rewards: Name = "disa.rewards"
    topic_trajectories: Name = "disa.trajectories"
    topic_dead_letters: Name = "disa.dead-letters"
    topic_models: Name = "disa.models"
    topic_ledger: Name = "disa.ledger"
    topic_erasures: Name = "disa.erasures"
    topic_events: Name = "disa.events"
    topic_changelog: Name = "disa.beliefs-changelog"
    replication_factor: Annotated[Count | None, AUTO] = None
    retention_s: Positive = 7 * 86_400
    compression: Annotated[Literal["none", "gzip", "snappy", "lz4", "zstd"] | None, AUTO] = None
    transaction_timeout_s: Annotated[Positive | None, AUTO] = None

    batch_ms: Annotated[Number, Field(ge=0, le=5_000)] = 50
    session_timeout_s: Annotated[Number, Field(ge=1, le=300)] = 10

    http_host: str = "127.0.0.1"
    http_port: Annotated[int, Field(ge=0, le=65_535)] | None = None
    log_format: Literal["text", "json"] = "text"
    spend_alert_ratio: Annotated[Positive | None, AUTO] = None
    spend_ceiling_ratio: Annotated[Positive | Literal["none"] | None, AUTO] = None
    spend_window_s: Positive = 3_600
    spend_period_s: Positive = 900

    source: Sources = ()
    catalog: Annotated[str, Field(min_length=1)] | None = None
    schema_registry_url: RegistryUrl | None = None
    schema_registry_username: str | None = None
    schema_registry_password: SecretStr | None = None
    schema_registry_ca_file: Path | None = None
    schema_registry_cert_file: Path | None = None
    schema_registry_key_file: Path | None = None

    @field_validator("deltas")
    @classmethod
    def _distinct_with_one(cls, deltas: tuple[float, ...]) -> tuple[float, ...]:
        if 1 not in deltas or len(set(deltas)) < len(deltas):
            raise ValueError("must be distinct, and one of them must be 1 (leave the ads alone)")
        return deltas

    @field_validator("gap_edges_s")
    @classmethod
    def _rising(cls, edges: tuple[float, ...] | None) -> tuple[float, ...] | None:
        if any(to_ms(a) >= to_ms(b) for a, b in pairwise((0, *(edges or ())))):
            raise ValueError("must rise, by a millisecond or more")
        return edges

    @field_validator("recipe")
    @classmethod
    def _in_the_table(cls, recipe: str | None) -> str | None:
        if recipe is not None and recipe not in METHODS:
            raise ValueError(f"must be one of {', '.join(METHODS)}")
        return recipe

    @property
    def window_ms(self) -> int:
        return to_ms(self.window_s)

    @property
    def grace_ms(self) -> int:
        return to_ms(self.grace_s)

    @property
    def money_memory_ms(self) -> int:
        """Never so short that money which can still be joined would be refused."""
        return max(to_ms(self.money_memory_s), self.window_ms + 2 * self.grace_ms)

    @property
    def placeholders(self) -> frozenset[str]:
        """In lower case, as they are compared."""
        return frozenset(map(str.lower, self.placeholder_ids))

    @property
    def stall_hold_ms(self) -> int:
        """How far behind the others an idle input keeps the watermark."""
        if self.max_stall_s is None:
            return min(_MAX_STALL_MS, self.window_ms // 9)
        return to_ms(self.max_stall_s)

    @property
    def target(self) -> float | None:
        """`spend_target` as a number. None asks for the paper's reward."""
        return None if self.spend_target == "none" else self.spend_target

    def topic(self, role: str) -> str:
        if role == "refunds" and self.topic_refunds is None:
            return self.topic_prefix + "ads.refunds"
        return super().topic(role)

    def reads(self, kind: str) -> bool:
        """Is the kind's flat topic an input? That of refunds is, once a setting mentions them."""
        if kind == "refund":
            named = self.topic_refunds is not None
            return named or any(source.kind == kind for source in self.source)
        return self.requests or kind != "request"

    @property
    def source_topics(self) -> dict[str, list[Source]]:
        """The sources that read each topic, by its full name."""
        names = sorted({source.topic for source in self.source if source.topic})
        return {self.topic_prefix + n: [s for s in self.source if s.topic == n] for n in names}

    @property
    def catalog_topic(self) -> str | None:
        """The catalogue's full name, unless there is none or it is a file."""
        name = self.catalog
        if name is None or "/" in name or name.lower().endswith(_FILE_ENDINGS):
            return None
        return self.topic_prefix + name

    @property
    def group_id(self) -> str:
        return self.topic_prefix + self.group


def to_ms(seconds: float) -> int:
    return round(seconds * 1000)


load = Settings.load
