"""How every client reaches Kafka: the address, TLS and SASL, and errors that name the cause."""

import asyncio
import ssl
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka.conn import collect_hosts, create_conn
from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    KafkaConnectionError,
    KafkaError,
    SaslAuthenticationFailed,
    UnsupportedSaslMechanismError,
)

from disa_client.credentials import read_password, tls_context
from disa_client.errors import DisaError, OutageError
from disa_client.kafka.oauth import Tokens, shared_tokens
from disa_client.settings import ClientSettings

REQUEST_TIMEOUT_MS = 7_000
"""A frozen node accepts connections and never answers, so each try at it takes this long."""
_DIAGNOSIS_S = 5
_REFUSED_SETTINGS = {
    "UnsupportedCompressionType": "compression",
    "UnsupportedForMessageFormat": "compression",
    "InvalidTransactionTimeout": "transaction_timeout_s",
}


def client_options(settings: ClientSettings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap_servers": _addresses(settings),
        "client_id": "disa",
        "request_timeout_ms": REQUEST_TIMEOUT_MS,
        "security_protocol": settings.security_protocol,
    }
    if settings.security_protocol.endswith("SSL"):
        files = settings.ssl_ca_file, settings.ssl_cert_file, settings.ssl_key_file
        options["ssl_context"] = tls_context("ssl", *files)
    if settings.security_protocol.startswith("SASL"):
        if settings.sasl_username is None:
            raise DisaError(f"{settings.security_protocol} needs the setting sasl_username")
        options["sasl_mechanism"] = settings.sasl_mechanism
        if settings.sasl_mechanism == "OAUTHBEARER":
            options["sasl_oauth_token_provider"] = _tokens(settings, settings.sasl_username)
        else:
            options["sasl_plain_username"] = settings.sasl_username
            options["sasl_plain_password"] = _password(settings)
    return options


def _tokens(settings: ClientSettings, client_id: str) -> Tokens:
    if (url := settings.sasl_oauth_token_url) is None:
        raise DisaError("OAUTHBEARER needs the setting sasl_oauth_token_url")
    extensions = tuple(settings.sasl_oauth_extensions.items())
    return shared_tokens(url, client_id, _password(settings), settings.sasl_oauth_scope, extensions)


def _addresses(settings: ClientSettings) -> list[str]:
    addresses = [address.strip() for address in settings.broker.split(",")]
    try:
        usable = all(host and 0 < port < 2**16 for host, port, _ in collect_hosts(addresses))
    except ValueError:
        usable = False
    if not usable or "@" in settings.broker:  # not repeated, in case it holds a password
        raise DisaError("bad setting broker: write HOST:PORT, or several with commas between")
    return addresses


def _password(settings: ClientSettings) -> str:
    if settings.sasl_password is not None:
        return settings.sasl_password.get_secret_value()
    if settings.sasl_password_file is None:
        raise DisaError("SASL needs DISA_SASL_PASSWORD or the setting sasl_password_file")
    return read_password(settings.sasl_password_file, "sasl_password_file")


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turns Kafka's errors and time-outs into errors that say what was being done."""
    try:
        yield
    except KafkaError as error:
        raise DisaError(f"Kafka failed while {doing}: {error}{_advice(error)}") from error
    except TimeoutError as error:
        raise OutageError(f"Kafka did not answer in time while {doing}") from error


def _advice(error: KafkaError) -> str:
    for refusal, setting in _REFUSED_SETTINGS.items():
        if refusal in f"{error!r} {error.__cause__!r}":
            return f"; this cluster does not take that, so change the setting {setting}"
    acls = "; `disa acls` lists what each role needs"
    if isinstance(error, ClusterAuthorizationFailedError):  # the answer to an idempotent producer
        return f": this user may not write to any topic{acls}"
    return acls if "Authorization" in type(error).__name__ else ""


async def connect(
    settings: ClientSettings, starting: Awaitable[None], stop: Callable[[], Awaitable[None]]
) -> None:
    """Starts a client, and closes it again if that fails."""
    try:
        with explained(f"connecting to {settings.broker}"):
            try:
                await asyncio.wait_for(starting, settings.stall_s)
            except KafkaConnectionError:
                cause = await _diagnose(settings)
                kind = OutageError if cause is None else DisaError
                cause = cause or _things_to_check(settings)
                raise kind(f"cannot connect to Kafka at {settings.broker}: {cause}") from None
    except BaseException:
        await stop()
        raise


async def _diagnose(settings: ClientSettings) -> str | None:
    """aiokafka only logs why it could not connect, so this tries again. None if nothing answers."""
    options = client_options(settings)
    for host, port, _ in collect_hosts(options.pop("bootstrap_servers")):
        try:
            (await asyncio.wait_for(create_conn(host, port, **options), _DIAGNOSIS_S)).close()
        except ssl.SSLCertVerificationError as error:
            return f"its certificate is not trusted ({error.verify_message}); check ssl_ca_file"
        except SaslAuthenticationFailed:
            return f"it refused the name or password under {settings.sasl_mechanism}"
        except UnsupportedSaslMechanismError:
            return f"it does not offer sasl_mechanism = {settings.sasl_mechanism!r}"
        except (OSError, KafkaError):
            continue
    return None


def _things_to_check(settings: ClientSettings) -> str:
    protocol = settings.security_protocol
    advice = f"check that it runs, and that it expects security_protocol = {protocol!r}"
    advice += ", and whether it asks for ssl_cert_file" * protocol.endswith("SSL")
    is_here = settings.broker.startswith(("127.0.0.1:", "localhost:"))
    return advice + ". `disa run --local` starts Kafka and a deployment here" * is_here
