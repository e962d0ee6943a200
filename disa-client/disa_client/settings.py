"""The settings that a client shares with the service, and how both read them.

Flags win over `DISA_*` variables, which win over the TOML file.
"""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, ValidationError
from pydantic_settings import BaseSettings, EnvSettingsSource, SettingsConfigDict, SettingsError

from disa_client.advertisers import AdvertiserStrategy
from disa_client.deal import Deal, idle_deal
from disa_client.errors import DisaError

Mode = Literal["live", "shadow", "off"]
PREFIX = "DISA_"
_SERVICE_LINK = re.compile(
    r"^\w+(_SERVICE_(HOST|PORT\w*)=|_PORT_\d+_(TCP|UDP)\w*=|_PORT=(tcp|udp)://)"
)
"""Kubernetes sets such variables for every service, so also for one called `disa-monitor`."""
_MISSPELLING = 0.88
"""How alike a name must be to one of the client's own, to be taken for a slip of the pen."""


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _token_url(url: str) -> str:
    if not re.match(r"https://[^@/]+(/|$)|http://(127\.0\.0\.1|localhost)(:\d+)?(/|$)", url):
        raise ValueError("the secret is sent there, so write https://HOST/PATH")
    return url


def _automatic(value: object) -> object:
    return None if value == "auto" else value


AUTO = BeforeValidator(_automatic)
"""Marks a setting whose default, None, is worked out from the others. Users write "auto"."""

Number = Annotated[float, BeforeValidator(_not_boolean)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,120}$")]


class ClientSettings(BaseSettings):
    """A client may be given the service's file, so it passes over the keys that it lacks."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, extra="ignore", frozen=True, allow_inf_nan=False
    )
    knows_every_key: ClassVar[bool] = False

    mode: Annotated[Mode | None, AUTO] = None
    ramp: Annotated[Annotated[Number, Field(ge=0, le=100)] | None, AUTO] = None
    holdout: Annotated[Number, Field(ge=0, le=1)] = 0.1
    salt: str = "disa"
    advertiser_strategy: AdvertiserStrategy = "up-and-down"

    broker: str = "127.0.0.1:9092"
    topic_prefix: Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{0,100}$")] = ""
    topic_actions: Name = "disa.actions"
    topic_control: Name = "disa.control"
    topic_status: Name = "disa.status"
    stall_s: Annotated[Number, Field(ge=5, le=900)] = 90

    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None
    sasl_oauth_token_url: Annotated[str, AfterValidator(_token_url)] | None = None
    sasl_oauth_scope: str | None = None
    sasl_oauth_extensions: dict[str, str] = Field(default={})
    ssl_ca_file: Path | None = None
    ssl_cert_file: Path | None = None
    ssl_key_file: Path | None = None

    redis_url: SecretStr | None = None
    redis_password: SecretStr | None = None
    redis_password_file: Path | None = None
    redis_ca_file: Path | None = None
    redis_cert_file: Path | None = None
    redis_key_file: Path | None = None

    @classmethod
    def settings_customise_sources(cls, _: Any, init_settings: Any, **__: Any) -> tuple[Any, ...]:  # type: ignore[override]
        """`load` reads the variables, since it must leave some out."""
        return (init_settings,)

    @property
    def idle_deal(self) -> Deal:
        return idle_deal(self.salt, self.holdout, self.advertiser_strategy)

    def topic(self, role: str) -> str:
        """The full name of a topic, for a role such as "clicks" or "dead-letters"."""
        return self.topic_prefix + str(getattr(self, "topic_" + role.replace("-", "_")))

    @classmethod
    def load(cls, config: str | os.PathLike[str] | None = None, **flags: Any) -> Self:
        """Reads and checks the settings. A flag that is None was not given."""
        values = _read_file(Path(config)) if config is not None else {}
        for name in values:
            cls._require_known(name, f"setting {name!r} in {config}")
        links = {
            name for name, text in os.environ.items() if _SERVICE_LINK.search(f"{name}={text}")
        }
        for name in os.environ.keys() - links:
            if name.upper().startswith(PREFIX):
                cls._require_known(name[len(PREFIX) :].lower(), f"variable {name}")
        try:
            given = EnvSettingsSource(cls)()
            values |= {name: v for name, v in given.items() if PREFIX + name.upper() not in links}
            values |= {name: value for name, value in flags.items() if value is not None}
            return cls(**values)
        except SettingsError as error:
            raise DisaError(f"{error}; write a list as JSON, such as [1, 2]") from None
        except ValidationError as error:
            # Built by hand, because pydantic's own text repeats the values, secrets too.
            causes = [
                f"{e['loc'][0]}: {e['msg'].removeprefix('Value error, ')}" for e in error.errors()
            ]
            raise DisaError("bad setting " + "; ".join(causes)) from None

    @classmethod
    def _require_known(cls, name: str, where: str) -> None:
        if name in cls.model_fields:
            return
        likeness = 0.6 if cls.knows_every_key else _MISSPELLING
        close = difflib.get_close_matches(name, cls.model_fields, n=1, cutoff=likeness)
        if close or cls.knows_every_key:
            raise DisaError(f"unknown {where}" + (f"; did you mean {close[0]}?" if close else ""))


def _read_file(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise DisaError(f"cannot read the settings in {path}: {error}") from None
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
