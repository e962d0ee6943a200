"""Loopback ports."""

import socket

from streams.errors import BrokerError

LOOPBACK = "127.0.0.1"


def free_port() -> int:
    """Return a loopback port that nothing uses at this moment."""
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


def require_free(port: int) -> None:
    """Fail now, and plainly, where Kafka would fail seconds later."""
    if not 0 < port < 65536:
        raise BrokerError(f"{port} is not a port. Choose one from 1 to 65535.")
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        problem = "is not allowed" if isinstance(error, PermissionError) else "is already in use"
        raise BrokerError(f"Port {port} on {LOOPBACK} {problem}. Choose another port.") from error
