"""A stand-in for Confluent's schema registry: the three calls of its REST API that are used."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


class Registry:
    def __init__(self):
        self.away = False
        """While it is, every read is answered with 503."""
        self.credentials = []
        self.answer = lambda parts, query: None
        """Gives a status and a body in place of the usual ones, or None."""
        self._schemas, self._subjects = [], {}
        registry = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                registry.credentials.append(self.headers["Authorization"])
                query = parse_qs(urlsplit(self.path).query)
                self._answer(*registry.answer(self._parts(), query) or registry._get(self._parts()))

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self._answer(200, registry._register(self._parts()[1], body))

            def _parts(self):
                return [unquote(part) for part in urlsplit(self.path).path.strip("/").split("/")]

            def _answer(self, status, body):
                raw = json.dumps(body).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(raw)))
                self.end_headers()
                self.wfile.write(raw)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def add(self, schema, subject="s", **more):
        """Returns the frame of its records."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        return b"\0" + self._register(subject, {"schema": text} | more)["id"].to_bytes(4)

    def _register(self, subject, schema):
        if schema not in self._schemas:
            self._schemas.append(schema)
        versions = self._subjects.setdefault(subject, [])
        if schema not in versions:
            versions.append(schema)
        return self._version(subject, versions.index(schema) + 1)

    def _version(self, subject, version):
        schema = self._subjects[subject][version - 1]
        return schema | {
            "id": self._schemas.index(schema) + 1,
            "subject": subject,
            "version": version,
        }

    def _get(self, parts):
        match parts:
            case _ if self.away:
                return 503, {"error_code": 50301, "message": "away"}
            case ["schemas", "ids", number] if 0 < int(number) <= len(self._schemas):
                return 200, self._schemas[int(number) - 1]
            case ["subjects", subject, "versions", version]:
                return 200, self._version(subject, int(version))
        return 404, {"error_code": 40403, "message": "Schema not found"}
