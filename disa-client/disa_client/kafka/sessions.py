"""A connection that knows when its SASL session ends. Kafka drops one that is used after that."""

import math
import time
from typing import Any

from aiokafka.conn import AIOKafkaConnection
from aiokafka.protocol.admin import SaslAuthenticateRequest

_USED_SHARE = 0.7
"""Of a session's lifetime. The rest is for the requests that are under way."""
_OPTIONS = (
    *("client_id", "request_timeout_ms", "ssl_context", "security_protocol", "sasl_mechanism"),
    *("sasl_plain_username", "sasl_plain_password", "sasl_oauth_token_provider"),
)


class Connection(AIOKafkaConnection):  # type: ignore[misc]
    retire_at = math.inf
    """By `time.monotonic`: when to take a new connection in its place."""

    @classmethod
    def to(cls, node: Any, client: Any) -> "Connection":
        """It is not open yet. Both arguments are aiokafka's."""
        options = {name: getattr(client, "_" + name) for name in _OPTIONS}
        options |= {"on_close": client._on_connection_closed}
        return cls(node.host, node.port, max_idle_ms=client._connections_max_idle_ms, **options)

    def send(self, request: Any, expect_response: bool = True) -> Any:
        answer = super().send(request, expect_response)
        return self._noting_end(answer) if isinstance(request, SaslAuthenticateRequest) else answer

    async def _noting_end(self, answer: Any) -> Any:
        response = await answer
        if lifetime_ms := getattr(response, "session_lifetime_ms", 0):
            self.retire_at = time.monotonic() + _USED_SHARE * lifetime_ms / 1000
        return response
