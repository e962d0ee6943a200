"""A read-only HTTP server on a thread of its own, so that it answers when the work is stuck."""

import logging
import socket
import sys
import threading
from collections.abc import Callable, Mapping
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple

from streams.errors import DisaError

log = logging.getLogger(__name__)

_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
}


class Response(NamedTuple):
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200


Routes = Mapping[str, Callable[[], Response]]


def verdict(fault: str | None) -> Response:
    """A probe's answer."""
    return Response(b"ok\n") if fault is None else Response(f"{fault}\n".encode(), status=503)


class Server(ThreadingTCPServer):
    """Serves from the moment that it is made. Port 0 takes any free one."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(self, host: str, port: int, routes: Routes) -> None:
        self.routes = routes
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        if not host:  # the socket would take that for every interface
            raise DisaError("http_host is empty: write 127.0.0.1, or 0.0.0.0 for every interface")
        try:
            super().__init__((host, port), _Handler)
        except (OSError, TypeError) as error:
            raise DisaError(f"cannot serve HTTP on {host!r}, port {port}: {error}") from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def handle_error(self, *_: object) -> None:
        if not isinstance(sys.exception(), OSError):  # a client that hangs up is no news
            log.error("could not answer an HTTP request", exc_info=sys.exception())


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        routes = self.server.routes
        route = routes.get(self.path.partition("?")[0])
        self._send(route() if route else Response(f"try {' '.join(routes)}\n".encode(), status=404))

    def _refuse(self) -> None:
        self._send(Response(b"this server is read-only\n", status=405))

    do_HEAD = do_GET  # noqa: N815
    do_POST = do_PUT = do_PATCH = do_DELETE = _refuse  # noqa: N815

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        sized = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        for name, value in (_HEADERS | sized | {"Allow": "GET, HEAD"}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def version_string(self) -> str:
        return "disa"

    def log_message(self, *_: object) -> None:
        """Probes come every few seconds, and would drown the log."""
