"""Tokens for SASL/OAUTHBEARER, by OAuth's client credentials (RFC 6749, section 4.4)."""

import asyncio
import json
import threading
import time
from base64 import b64encode
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import quote_plus, urlencode
from urllib.request import Request, urlopen

from aiokafka.abc import AbstractTokenProvider

from disa_client.errors import DisaError

_TIMEOUT_S = 5
_USUAL_LIFETIME_S = 300
_MOST_BYTES = 1024 * 1024


@dataclass(eq=False)
class Tokens(AbstractTokenProvider):  # type: ignore[misc]
    url: str
    client_id: str
    secret: str = field(repr=False)
    scope: str | None
    sasl_extensions: tuple[tuple[str, str], ...]
    _token: str = field(default="", repr=False)
    _renew_at: float = 0.0
    _lock: threading.Lock = field(default_factory=threading.Lock)

    async def token(self) -> str:
        return await asyncio.to_thread(self._current)

    def extensions(self) -> dict[str, str]:
        return dict(self.sasl_extensions)

    def _current(self) -> str:
        """A session lasts only as long as its token, so one is handed out for half of its life."""
        with self._lock:
            if (now := time.monotonic()) >= self._renew_at:
                self._token, lifetime_s = self._fetch()
                self._renew_at = now + lifetime_s / 2
            return self._token

    def _fetch(self) -> tuple[str, float]:
        form = {"grant_type": "client_credentials"} | ({"scope": self.scope} if self.scope else {})
        request = Request(self.url, urlencode(form).encode())
        login = b64encode(f"{quote_plus(self.client_id)}:{quote_plus(self.secret)}".encode())
        request.add_unredirected_header("Authorization", f"Basic {login.decode()}")
        try:
            with urlopen(request, timeout=_TIMEOUT_S) as response:
                answer = json.loads(response.read(_MOST_BYTES))
            return str(answer["access_token"]), float(answer.get("expires_in", _USUAL_LIFETIME_S))
        except (OSError, ValueError, KeyError, TypeError) as error:
            cure = "check sasl_oauth_token_url, sasl_username and the password"
            raise DisaError(f"cannot get a token from {self.url}: {error}; {cure}") from None


shared_tokens = cache(Tokens)
"""A process starts a dozen clients, which need only one token."""
