"""Settings: flags win over `DISA_*` variables, which win over the TOML file."""

import difflib
import os
import re
import tomllib
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, SecretStr, ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from streams.errors import DisaError
from streams.source_settings import RegistryUrl, Source, Sources

Mode = Literal["live", "shadow", "off"]
PREFIX = "DISA_"
_MAX_STALL_MS = 1_200_000
_AIMING = (("censored", False), ("funnel", True))
_FILE_ENDINGS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".parquet", ".avro", ".gz")
_CENSORED_STATES = 6
_CENSORED_EDGES_S = tuple(30.0 * 2**doubling for doubling in range(9))


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


Number = Annotated[float, BeforeValidator(_not_boolean)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Positive = Annotated[Number, Field(gt=0, le=1e9)]
NotNegative = Annotated[Number, Field(ge=0, le=1e9)]
Share = Annotated[Number, Field(ge=0, le=1)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,120}$")]


class Settings(BaseSettings):
    """Every setting; docs/settings.md explains each. `resolved` fills in the recipe's own."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, extra="forbid", frozen=True, allow_inf_nan=False
    )

    window_s: Positive = 10_800
    grace_s: NotNegative = 30
    idle_s: NotNegative = 10
    max_stall_s: NotNegative | None = None
    requests: bool = False
    partitions: Annotated[Count, Field(le=4096)] = 8

    mode: Mode = "live"
    ramp: Annotated[Number, Field(ge=0, le=100)] = 100
    exploration: Share = 0.2
    holdout: Share = 0.1
    salt: str = "disa"
    deltas: Annotated[tuple[Positive, ...], Field(max_length=16)] = (0.1, 1.0, 10.0)
    gap_edges_s: Annotated[tuple[Positive, ...], Field(max_length=12)] = (60.0, 900.0)
    revenue_weight: NotNegative = 5
    boost_markup: Positive = 1.2
    spend_target: Annotated[Positive, Field(ge=0.01)] | None = None
    min_roas: Annotated[Positive, Field(ge=0.01)] | None = None
    default_plan: bool = False

    recipe: Literal["censored", "funnel", "paper"] = "funnel"
    ad_features: bool = False
    states: Annotated[Count, Field(le=16)] = 3
    blend: Share = 0.01
    learn_every_s: Positive = 300
    first_fit_trajectories: Count = 5_000
    sample_trajectories: Count = 50_000
    gate: bool = True

    broker: str = "127.0.0.1:9092"
    group: Name = "disa"
    topic_prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{0,100}$")] = ""
    topic_impressions: Name = "ads.impressions"
    topic_clicks: Name = "ads.clicks"
    topic_purchases: Name = "ads.purchases"
    topic_requests: Name = "ads.requests"
    topic_refunds: Name = "ads.refunds"
    topic_actions: Name = "disa.actions"
    topic_rewards: Name = "disa.rewards"
    topic_trajectories: Name = "disa.trajectories"
    topic_dead_letters: Name = "disa.dead-letters"
    topic_models: Name = "disa.models"
    topic_control: Name = "disa.control"
    topic_events: Name = "disa.events"
    topic_changelog: Name = "disa.beliefs-changelog"
    topic_status: Name = "disa.status"
    replication_factor: Count | None = None
    retention_s: Positive = 7 * 86_400

    batch_ms: Annotated[Number, Field(ge=0, le=5_000)] = 60
    session_timeout_s: Annotated[Number, Field(ge=1, le=300)] = 10
    stall_s: Annotated[Number, Field(ge=5, le=900)] = 90

    http_host: str = "127.0.0.1"
    http_port: Annotated[int, Field(ge=0, le=65_535)] | None = None
    log_format: Literal["text", "json"] = "text"
    spend_alert_ratio: Positive = 1.5
    spend_ceiling_ratio: Positive | None = None
    spend_window_s: Positive = 3_600
    spend_period_s: Positive = 900

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None
    ssl_ca_file: Path | None = None
    ssl_cert_file: Path | None = None
    ssl_key_file: Path | None = None

    redis_url: SecretStr | None = None
    redis_password: SecretStr | None = None
    redis_password_file: Path | None = None
    redis_ca_file: Path | None = None
    redis_cert_file: Path | None = None
    redis_key_file: Path | None = None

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
    def _rising(cls, edges: tuple[float, ...]) -> tuple[float, ...]:
        if any(to_ms(a) >= to_ms(b) for a, b in pairwise((0, *edges))):
            raise ValueError("must rise, by a millisecond or more")
        return edges

    def resolved(self, stored: str | None = None) -> Self:
        """With the recipe in force, given the one that the live model or the state has, if any."""
        chosen, recipe = self.model_fields_set, self.recipe
        if "recipe" not in chosen and not self.requests:
            recipe = "funnel" if stored in ("funnel", "paper") else "censored"
        if recipe == "censored" and self.requests:
            raise DisaError("the censored recipe is for logs without requests: drop one of the two")
        if self.default_plan and recipe != "censored":
            raise DisaError(f"default_plan needs the censored recipe, not {recipe}")
        if (self.spend_target or self.min_roas) and (recipe, self.requests) not in _AIMING:
            raise DisaError(
                "spend_target and min_roas need the censored recipe, or funnel with requests, "
                f"and this is {recipe}{'' if self.requests else ' without requests'}"
            )
        own: dict[str, object] = {"recipe": recipe}
        if recipe == "censored":
            edges = tuple(edge for edge in _CENSORED_EDGES_S if edge < self.window_s)
            own |= {"states": _CENSORED_STATES, "gap_edges_s": edges}
        return self.model_copy(update={name: own[name] for name in own.keys() - chosen})

    def exploring(self, *, model: bool, policy: bool) -> float:
        """Unless `exploration` is set, the censored recipe explores less as it knows more."""
        if self.recipe != "censored" or "exploration" in self.model_fields_set:
            return self.exploration
        return 0.05 if policy else self.exploration if model else 1.0

    @property
    def window_ms(self) -> int:
        return to_ms(self.window_s)

    @property
    def grace_ms(self) -> int:
        return to_ms(self.grace_s)

    @property
    def stall_hold_ms(self) -> int:
        """How far behind the others an idle input keeps the watermark."""
        if self.max_stall_s is not None:
            return to_ms(self.max_stall_s)
        return 0 if "idle_s" in self.model_fields_set else min(_MAX_STALL_MS, self.window_ms // 9)

    @property
    def gap_edges_ms(self) -> tuple[int, ...]:
        return tuple(to_ms(edge) for edge in self.gap_edges_s)

    def topic(self, role: str) -> str:
        """The full name of a topic, for a role such as "clicks" or "dead-letters"."""
        return self.topic_prefix + str(getattr(self, "topic_" + role.replace("-", "_")))

    def reads(self, kind: str) -> bool:
        """Is the kind's flat topic an input? That of refunds is, once a setting mentions them."""
        if kind == "refund":
            named = "topic_refunds" in self.model_fields_set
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


def load(config: str | os.PathLike[str] | None = None, **flags: Any) -> Settings:
    """Reads and checks the settings. A flag that is None was not given."""
    values = _read_file(Path(config)) if config is not None else {}
    for name in os.environ:
        if name.upper().startswith(PREFIX):
            _require_known(name[len(PREFIX) :].lower(), f"variable {name}")
    try:
        values |= EnvSettingsSource(Settings)()
        values |= {name: value for name, value in flags.items() if value is not None}
        return Settings(**values)
    except SettingsError as error:
        raise DisaError(f"{error}; write a list as JSON, such as [1, 2]") from None
    except ValidationError as error:
        # Built by hand, because pydantic's own text repeats the values, secrets too.
        causes = [
            f"{e['loc'][0]}: {e['msg'].removeprefix('Value error, ')}" for e in error.errors()
        ]
        raise DisaError("bad setting " + "; ".join(causes)) from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DisaError(f"cannot read the settings in {path}: {error}") from None
    for name in values:
        _require_known(name, f"setting {name!r} in {path}")
    if "sasl_password" in values:
        raise DisaError(
            f"sasl_password does not belong in {path}: set DISA_SASL_PASSWORD or sasl_password_file"
        )
    if "schema_registry_password" in values:
        raise DisaError(f"a password does not belong in {path}: set DISA_SCHEMA_REGISTRY_PASSWORD")
    if "redis_password" in values or re.search(r"//.*:.*@", str(values.get("redis_url"))):
        raise DisaError(
            f"a password does not belong in {path}: set DISA_REDIS_PASSWORD or redis_password_file"
        )
    return values


def _require_known(name: str, where: str) -> None:
    if name not in Settings.model_fields:
        close = difflib.get_close_matches(name, Settings.model_fields, n=1)
        raise DisaError(f"unknown {where}" + (f"; did you mean {close[0]}?" if close else ""))
