"""Everything in a request but its history: parameters, tools and the leading instructions.

Values stay encoded, so that a request is taken apart and put together without being parsed.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

from foldline import tokens
from foldline.codec import Json, decode, encode
from foldline.wire.format import Format, is_hosted
from foldline.wire.parts import as_text, objects

_PROMPT_FIELDS = ("system", "instructions", "tools", "functions", "response_format", "output_config", "text")
_SECRET_KEYS = ("authorization", "authorization_token", "headers", "api_key")
_SECRET_NAME = re.compile(
    r"(?:^|[_-])(?:authorization|authentication|headers|credentials|secret|password|api[_-]?key)(?:$|[_-])"
    r"|(?:access|auth|session|_ad)_token$|^key$",
    re.IGNORECASE,
)
_REQUEST_OVERHEAD = 3


class Frame:
    def __init__(self, wire: Format, fields: Mapping[str, bytes], lead: Sequence[bytes] = ()) -> None:
        self.wire = wire
        self.fields = dict(fields)
        self.lead = tuple(lead)

    @classmethod
    def of(cls, wire: Format, params: Json, lead: Sequence[bytes] = ()) -> "Frame":
        return cls(wire, {key: encode(value) for key, value in params.items()}, lead)

    def get(self, key: str) -> Any:
        return decode(self.fields[key]) if key in self.fields else None

    def params(self) -> Json:
        return {key: decode(value) for key, value in self.fields.items()}

    def updated(self, fields: Mapping[str, bytes]) -> "Frame":
        return Frame(self.wire, self.fields | dict(fields), self.lead) if fields else self

    def changed(self, params: Json) -> "Frame":
        """`updated`, for values that are not yet encoded."""
        return self.updated(Frame.of(self.wire, params).fields)

    def with_tools(self, tools: bytes) -> "Frame":
        """With more tools, given as encoded objects joined by commas, after the client's own."""
        own = self.fields["tools"].strip()[1:-1] + b"," if self.tool_names else b""
        return self.updated({"tools": b"[" + own + tools + b"]"})

    def body(self, messages: Iterable[bytes]) -> bytes:
        fields = b"".join(b"%s:%s," % (encode(key), value) for key, value in self.fields.items())
        parts = [*self.lead, *messages] or [b""]
        # One join, so that a long history is copied once.
        parts[0] = b'{%s"%s":[%s' % (fields, self.wire.history_key.encode(), parts[0])
        parts[-1] += b"]}"
        return b",".join(parts)

    @cached_property
    def model(self) -> str:
        return as_text(self.get("model"))

    @cached_property
    def tokens(self) -> int:
        fields = sum(_field_tokens(key, self.fields[key]) for key in _PROMPT_FIELDS if key in self.fields)
        return _REQUEST_OVERHEAD + fields + sum(_lead_tokens(self.wire, item) for item in self.lead)

    @cached_property
    def size(self) -> int:
        return sum(map(len, self.fields.values())) + sum(map(len, self.lead))

    @cached_property
    def output_cap(self) -> tuple[str, int] | None:
        caps = ((key, self.get(key)) for key in self.wire.output_keys)
        return next(((key, cap) for key, cap in caps if isinstance(cap, int)), None)

    @property
    def has_tools(self) -> bool:
        """Of the client's own: those that the provider runs do not count."""
        return any(self.tool_names) or any(_adds_tools(item) for item in self.lead)

    @property
    def tool_names(self) -> tuple[str, ...]:
        """One for each entry of `tools`, empty for those that the provider runs."""
        return _tool_names(self.fields.get("tools", b"[]"))


def is_secret(key: str) -> bool:
    return bool(_SECRET_NAME.search(key))


def without_secrets(key: str, value: bytes) -> bytes:
    """A field as it may be stored: the credentials of gateways and tool servers travel in the body."""
    if is_secret(key):
        return b'"[removed]"'
    if key in ("mcp_servers", "data_sources", "extra_body"):
        return encode(_scrubbed(decode(value)))
    # Below its first level a tool has a schema, whose names are no secrets.
    if key != "tools" or not any(name.encode() in value for name in _SECRET_KEYS):
        return value
    servers = decode(value)
    for server in servers if isinstance(servers, list) else ():
        if isinstance(server, dict):
            server.update({name: "[removed]" for name in _SECRET_KEYS if name in server})
    return encode(servers)


def _scrubbed(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: "[removed]" if is_secret(key) else _scrubbed(inner) for key, inner in value.items()}
    return [_scrubbed(inner) for inner in value] if isinstance(value, list) else value


@lru_cache(maxsize=256)
def _tool_names(tools: bytes) -> tuple[str, ...]:
    return tuple("" if is_hosted(tool) else _name_of(tool) for tool in objects(decode(tools), "tools"))


def _name_of(tool: Json) -> str:
    inner = tool.get(as_text(tool.get("type")))
    return as_text((inner if isinstance(inner, dict) else tool).get("name") or tool.get("type") or "tool")


def _adds_tools(item: bytes) -> bool:
    return b'"additional_tools"' in item and decode(item).get("type") == "additional_tools"


@lru_cache(maxsize=256)
def _field_tokens(key: str, value: bytes) -> int:
    content = decode(value)
    if key == "system" and isinstance(content, list):
        return sum(tokens.count(as_text(b.get("text") if isinstance(b, dict) else b)) for b in content)
    return tokens.count(as_text(content))


@lru_cache(maxsize=256)
def _lead_tokens(wire: Format, item: bytes) -> int:
    return 4 + sum(tokens.count(part.text) for part in wire.read([decode(item)]).parts)
