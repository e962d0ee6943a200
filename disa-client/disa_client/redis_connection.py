"""How the sink and the client reach Redis: the URL, TLS, the password, and errors without it."""

import re
import ssl
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from disa_client.credentials import read_password, tls_context
from disa_client.errors import DisaError
from disa_client.settings import ClientSettings

_FORM = (
    "write redis://HOST:PORT/DB, or rediss:// for TLS. USER:PASSWORD@ may go before HOST, with any "
    "/ ? # % or bracket in them percent-encoded"
)


class RedisTarget(NamedTuple):
    address: str
    """The URL without its user and password: all of it that may be shown."""
    options: dict[str, Any]
    """For redis-py's `Redis`, plain or asyncio."""

    def __repr__(self) -> str:
        return self.address

    def explain(self, error: BaseException) -> str:
        """A server may quote the command that it refuses, password and all."""
        text = str(error) or type(error).__name__
        if password := self.options["password"]:
            text = text.replace(password, "***")
        return f"Redis at {self.address} failed: {text}"


def redis_target(settings: ClientSettings, timeout_s: float) -> RedisTarget:
    """No error repeats any of the URL, since a mistyped one may have its password anywhere."""
    if settings.redis_url is None:
        raise DisaError("no Redis is named: give its URL (--redis), or set redis_url")
    try:
        url = urlsplit(settings.redis_url.get_secret_value().strip())
        host, port = url.hostname, 6379 if url.port is None else url.port
        database = re.fullmatch(r"(?:/([0-9]{1,9})?)?", url.path)
        if url.scheme not in ("redis", "rediss") or not (host and database) or url.fragment:
            raise ValueError
        host.encode("idna")
    except ValueError:
        raise DisaError(f"bad setting redis_url: {_FORM}") from None
    if url.query:
        raise DisaError(
            f"bad setting redis_url: it takes no options after ?; {_FORM}. The files for TLS are "
            "the settings redis_ca_file, redis_cert_file and redis_key_file"
        )
    number = int(database[1] or 0)
    options = {
        "host": host,
        "port": port,
        "db": number,
        "username": unquote(url.username) if url.username else None,
        "password": unquote(url.password) if url.password else _password(settings),
        "socket_timeout": timeout_s,
        "socket_connect_timeout": timeout_s,
        "protocol": 2,
        "retry": None,
        "driver_info": None,  # or each new connection waits for two more answers
        "max_connections": 2**31,  # one for each thread that asks at once
    }
    address = f"{url.scheme}://{f'[{host}]' if ':' in host else host}:{port}/{number}"
    return RedisTarget(address, options | _tls(settings, wanted=url.scheme == "rediss"))


def _password(settings: ClientSettings) -> str | None:
    if settings.redis_password is not None:
        return settings.redis_password.get_secret_value()
    file = settings.redis_password_file
    return None if file is None else read_password(file, "redis_password_file")


def _tls(settings: ClientSettings, *, wanted: bool) -> dict[str, Any]:
    ca, cert, key = settings.redis_ca_file, settings.redis_cert_file, settings.redis_key_file
    files = {"ssl_ca_certs": ca, "ssl_certfile": cert, "ssl_keyfile": key}
    if not wanted:
        if any(files.values()):
            raise DisaError("a file for TLS with Redis is set, so redis_url must begin rediss://")
        return {}
    tls_context("redis", ca, cert, key)  # redis-py would only meet a bad file as it connects
    paths = {name: str(path) for name, path in files.items() if path}
    return {"ssl": True, "ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_check_hostname": True} | paths
