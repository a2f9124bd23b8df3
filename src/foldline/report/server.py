"""Serves the viewer on loopback, to the one person who was shown its address.

The store is private to its owner, so every path starts with a secret. The Host check stops a site that
points its own name at this machine, and the headers stop one that embeds the page or its data.
"""

import hmac
import secrets
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from foldline.codec import Json, encode
from foldline.errors import FoldlineError, InputError, SettingsError
from foldline.report.catalogue import find, overviews, timeline_of
from foldline.report.page import served_page
from foldline.report.timeline import Timeline
from foldline.store import SessionRow, Store

_HOST = "127.0.0.1"
_NAMES = (_HOST, "localhost")
_SESSIONS_PER_PAGE = 50
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


class ViewerServer(ThreadingHTTPServer):
    def __init__(self, store: Store, port: int, describe: Callable[[SessionRow, Timeline], Json]) -> None:
        self.store = store
        self.describe = describe
        self.secret = secrets.token_urlsafe(24)
        try:
            super().__init__((_HOST, port), _Handler)
        except OSError as error:
            raise SettingsError(f"cannot listen on {_HOST}:{port}: {error.strerror}") from None
        self.url = f"http://{_HOST}:{self.server_port}/{self.secret}/"


class _Handler(BaseHTTPRequestHandler):
    server: ViewerServer
    timeout = 30

    def handle(self) -> None:
        with suppress(ConnectionError):  # The tab was closed.
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        secret, slash, route = path[1:].partition("/")
        # Any port will do, so that a tunnel can forward it.
        is_local = self.headers.get("Host", "").partition(":")[0] in _NAMES
        if not (is_local and slash and hmac.compare_digest(secret.encode(), self.server.secret.encode())):
            self._send(HTTPStatus.FORBIDDEN, "Open the whole address that `foldline ui` printed.")
        elif not route:
            self._send(HTTPStatus.OK, served_page(), "text/html")
        else:
            try:
                data = self._data(route, {name: values[0] for name, values in parse_qs(query).items()})
            except FoldlineError as error:
                missing = isinstance(error, InputError)
                self._send(HTTPStatus.NOT_FOUND if missing else HTTPStatus.SERVICE_UNAVAILABLE, str(error))
            else:
                self._send(HTTPStatus.OK, encode(data).decode(), "application/json")

    def log_message(self, format: str, *args: object) -> None:
        """Paths hold the secret, so none is logged."""

    def _data(self, route: str, query: dict[str, str]) -> Json:
        store, skip = self.server.store, query.get("skip", "0")
        if route == "session":
            row = find(store, query.get("id", ""))
            return self.server.describe(row, timeline_of(store, row))
        if route == "sessions" and skip.isdecimal() and len(skip) < 10:
            rows = store.sessions()
            return {"sessions": overviews(store, rows[int(skip) :][:_SESSIONS_PER_PAGE]), "total": len(rows)}
        raise InputError("there is no such page")

    def _send(self, status: HTTPStatus, text: str, media_type: str = "text/plain") -> None:
        body = text.encode()
        self.send_response(status)
        content = {"Content-Type": f"{media_type}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (_HEADERS | content).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
