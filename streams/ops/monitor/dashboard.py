"""The live page: a few files of our own, and the monitor's view as JSON."""

from functools import partial
from importlib.resources import files

from streams.messages.outputs import encode
from streams.ops.monitor.service import Monitor
from streams.ops.telemetry.http import Response, Routes

_FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/draw.js": ("draw.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}


def page_routes(monitor: Monitor) -> Routes:
    folder = files("streams.ops.monitor") / "page"
    fixed = {
        path: partial(Response, (folder / name).read_bytes(), f"{kind}; charset=utf-8")
        for path, (name, kind) in _FILES.items()
    }
    return {
        **fixed,
        "/view.json": lambda: Response(encode(monitor.current_view()), "application/json"),
    }
