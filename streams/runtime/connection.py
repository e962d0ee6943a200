"""How every client reaches Kafka: the address, TLS and SASL, and errors that name the cause."""

import asyncio
import ssl
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from aiokafka.errors import KafkaConnectionError, KafkaError

from streams.errors import DisaError
from streams.settings import Settings


def now_ms() -> int:
    return time.time_ns() // 10**6


def client_options(settings: Settings) -> dict[str, Any]:
    options: dict[str, Any] = {
        "bootstrap_servers": settings.broker.split(","),
        "client_id": "disa",
        "security_protocol": settings.security_protocol,
    }
    if settings.security_protocol.endswith("SSL"):
        options["ssl_context"] = _tls(settings)
    if settings.security_protocol.startswith("SASL"):
        if settings.sasl_username is None:
            raise DisaError(f"{settings.security_protocol} needs the setting sasl_username")
        options["sasl_mechanism"] = settings.sasl_mechanism
        options["sasl_plain_username"] = settings.sasl_username
        options["sasl_plain_password"] = _password(settings)
    return options


def _tls(settings: Settings) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=settings.ssl_ca_file)
        if settings.ssl_cert_file is not None:
            context.load_cert_chain(settings.ssl_cert_file, settings.ssl_key_file)
    except OSError as error:
        raise DisaError(
            f"cannot load ssl_ca_file, ssl_cert_file or ssl_key_file: {error}"
        ) from None
    return context


def _password(settings: Settings) -> str:
    if settings.sasl_password is not None:
        return settings.sasl_password.get_secret_value()
    if settings.sasl_password_file is None:
        raise DisaError("SASL needs DISA_SASL_PASSWORD or the setting sasl_password_file")
    try:
        return settings.sasl_password_file.read_text(encoding="utf-8").rstrip("\r\n")
    except OSError as error:
        raise DisaError(f"cannot read sasl_password_file: {error}") from None


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Turns Kafka's errors and time-outs into errors that say what was being done."""
    try:
        yield
    except KafkaError as error:
        raise DisaError(f"Kafka failed while {doing}: {error}") from error
    except TimeoutError as error:
        raise DisaError(f"Kafka did not answer in time while {doing}") from error


async def connect(
    settings: Settings, starting: Awaitable[None], stop: Callable[[], Awaitable[None]]
) -> None:
    """Starts a client, and closes it again if that fails."""
    try:
        with explained(f"connecting to {settings.broker}"):
            try:
                await asyncio.wait_for(starting, settings.stall_s)
            except KafkaConnectionError:
                raise DisaError(
                    f"cannot connect to Kafka at {settings.broker}: check that it runs, and that "
                    f"it expects security_protocol = {settings.security_protocol!r}"
                ) from None
    except BaseException:
        await stop()
        raise
