"""A real model that the user has named."""

import os

import httpx2

from foldline.codec import Json, decode, encode
from foldline.engine.replies import refusal, reply_from
from foldline.errors import InputError, SettingsError, SummaryError
from foldline.wire.format import Format, Reply

KEY_VARIABLE = "FOLDLINE_API_KEY"
_TIMEOUT = 600.0


def _is_base_url(url: str) -> bool:
    try:
        return url.startswith(("http://", "https://")) and bool(httpx2.URL(url).host)
    except httpx2.InvalidURL:
        return False


class Endpoint:
    def __init__(self, url: str, model: str | None) -> None:
        """`url` is a base such as http://127.0.0.1:8080, with or without /v1."""
        if not _is_base_url(url):
            raise SettingsError("the endpoint must be a base URL such as http://127.0.0.1:8080")
        self.url = url.rstrip("/") if httpx2.URL(url).path.strip("/") else url.rstrip("/") + "/v1"
        self.shown = str(httpx2.URL(self.url).copy_with(userinfo=b"", query=None))
        self.model = model

    def ask(self, wire: Format, request: Json) -> Reply:
        try:
            with self.client() as client:
                response = self.post(client, wire, request)
            if response.status_code != 200:
                raise refusal(
                    response.status_code, response.content, f"the endpoint answered {response.status_code}"
                )
            return reply_from(wire, decode(response.content, Json))
        except (httpx2.HTTPError, InputError) as error:
            raise SummaryError(f"no answer from the endpoint ({type(error).__name__})") from error

    def client(self) -> httpx2.Client:
        return httpx2.Client(timeout=_TIMEOUT)

    def post(self, client: httpx2.Client, wire: Format, request: Json) -> httpx2.Response:
        request = {key: value for key, value in request.items() if key not in ("stream", "stream_options")}
        request |= {"model": self.model} if self.model else {}
        # A provider's own variable is not read: its key must not go to whatever URL was typed.
        key = os.environ.get(KEY_VARIABLE)
        headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
        if wire.name == "anthropic":
            request.setdefault("max_tokens", 4096)
            headers |= {"anthropic-version": "2023-06-01"} | ({"x-api-key": key} if key else {})
        return client.post(self.url + wire.path, content=encode(request), headers=headers)
