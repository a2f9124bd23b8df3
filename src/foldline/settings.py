"""Settings, in rising rank: a TOML file, FOLDLINE_* variables, arguments, overrides per model."""

import os
import re
import tomllib
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import platformdirs
from msgspec import Meta, Struct

from foldline.codec import decode
from foldline.errors import InputError, SettingsError

Count = Annotated[int, Meta(ge=0)]
Positive = Annotated[int, Meta(gt=0)]
Amount = Annotated[float, Meta(gt=0, lt=1e12)]
Ratio = Annotated[float, Meta(ge=0, le=1000)]
Strategy = Literal["hybrid", "sliding", "mask", "summary"]

_MEGABYTE = 1024 * 1024


class ToolRule(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    fields: tuple[str, ...] = ()
    """Keep only these fields of JSON records."""
    table: bool | None = None
    """Show JSON records as a table: always, never, or where that is safe."""
    extract: str | None = None
    """Have a model take this out of each result."""
    pin: bool = False
    """Keep this tool's steps in view."""
    verbatim: bool = False
    """Never reshape, spill or trim this tool's results."""


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """docs/settings.md describes each one."""

    window: Annotated[int, Meta(ge=256)] | None = None
    strategy: Strategy = "hybrid"
    trigger: Amount = 0.75
    target: Amount = 0.40
    keep: Amount | None = None
    keep_messages: Positive | None = None
    payback: bool = True
    working_set: Positive = 40_000
    cache_read: Ratio | None = None
    cache_write: Ratio | None = None
    cache_seconds: Amount | None = None
    spill: Annotated[int, Meta(ge=100)] = 8_000
    tool_output: str | None = None
    tools: dict[str, ToolRule] = {}
    checkpoint_tokens: Annotated[int, Meta(ge=200)] = 16_000
    index_tokens: Count = 6_000
    summary_model: str | None = None
    summary_window: Annotated[int, Meta(ge=1000)] | None = None
    summary_prompt: str | None = None
    summary_timeout: Amount = 90.0
    background: bool = True
    overflow_retries: Count = 1
    max_request_bytes: Positive = 24 * _MEGABYTE
    recall: bool = True
    recall_rounds: Positive = 4
    recall_check: bool = False
    semantic: bool = False
    embedding_model: str | None = None
    models: dict[str, dict[str, Any]] = {}

    store: str | None = None
    retention_days: Amount | None = None
    tenant: str | None = None
    max_body_bytes: Positive = 128 * _MEGABYTE
    max_sessions: Positive = 1_000
    max_memory_bytes: Positive = 192 * _MEGABYTE
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)] = 8787
    upstream: str | None = None
    upstream_timeout: Amount = 600.0
    token: str | None = None

    def __repr__(self) -> str:
        return "Settings(...)"  # The token and the store's URL are secrets.

    def for_model(self, model: str) -> "Settings":
        """With every override whose pattern matches, the later ones winning."""
        matching = [values for pattern, values in self.models.items() if fnmatchcase(model, pattern)]
        return self.replace(**{k: v for values in matching for k, v in values.items()}) if matching else self

    def replace(self, **values: Any) -> "Settings":
        return _checked(msgspec.structs.asdict(self) | {"models": {}} | values)

    def with_strategy(self, strategy: Strategy) -> "Settings":
        """For every model."""
        return self.replace(
            strategy=strategy,
            models={pattern: values | {"strategy": strategy} for pattern, values in self.models.items()},
        )

    @property
    def has_tool_rules(self) -> bool:
        return bool(self.tools or decorated_tools)

    def rule_for(self, tool: str) -> ToolRule:
        return self.tools.get(tool) or decorated_tools.get(tool) or _NO_RULE


_FOR_ALL_MODELS = Settings.__struct_fields__[Settings.__struct_fields__.index("models") :]
_NO_RULE = ToolRule()
decorated_tools: dict[str, ToolRule] = {}
"""Rules given with the `foldline.tool` decorator. Settings outrank them."""


def load_settings(config: str | os.PathLike[str] | None = None, **arguments: Any) -> Settings:
    given = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in arguments.items()
        if value is not None
    }
    settings = _checked(_from_file(config) | _from_environment() | given)
    for pattern, values in settings.models.items():
        try:
            for name in sorted(values.keys() & _FOR_ALL_MODELS):
                raise SettingsError(f"{name} is a setting that cannot differ by model")
            settings.replace(**values)
        except SettingsError as error:
            raise SettingsError(f'models."{pattern}": {error}') from None
    return settings


def _from_file(config: str | os.PathLike[str] | None) -> dict[str, Any]:
    # The working folder is not searched: a cloned project must not be able to choose the upstream.
    named = config or os.environ.get("FOLDLINE_CONFIG")
    path = Path(named).expanduser() if named else platformdirs.user_config_path("foldline") / "foldline.toml"
    if not named and not path.is_file():
        return {}
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeDecodeError, tomllib.TOMLDecodeError) as error:
        raise SettingsError(f"{path}: {error}") from None


def _from_environment() -> dict[str, Any]:
    texts = {name: os.environ.get(f"FOLDLINE_{name.upper()}", "") for name in Settings.__struct_fields__}
    return {name: value_of(name, text.strip()) for name, text in texts.items() if text.strip()}


def value_of(name: str, text: str) -> Any:
    """A setting as it is typed in a shell. Numbers and booleans are converted when they are checked."""
    try:
        return decode(text.encode()) if name in ("tools", "models") else text
    except InputError as error:
        raise SettingsError(f"setting {name}: expected a JSON object: {error}") from None


def _checked(values: dict[str, Any]) -> Settings:
    for name in values.keys() - set(Settings.__struct_fields__):
        hint = "".join(f"; did you mean {c}?" for c in get_close_matches(name, Settings.__struct_fields__, 1))
        raise SettingsError(f"unknown setting {name!r}{hint}")
    try:
        settings = msgspec.convert(values, Settings, strict=False)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$.")
        raise SettingsError(f"setting {place.rstrip('`')}: {cause}") from None
    try:
        re.compile(settings.tool_output or "")
    except re.error as error:
        raise SettingsError(f"setting tool_output: not a regular expression: {error}") from None
    _check_order(settings)
    return settings


def _check_order(settings: Settings) -> None:
    sizes = {"keep": settings.keep, "target": settings.target, "trigger": settings.trigger}
    given = [(name, size) for name, size in sizes.items() if size is not None]
    for position, (name, size) in enumerate(given):
        for larger_name, larger in reversed(given[position + 1 :]):
            comparable = settings.window is not None or (size > 1) == (larger > 1)
            window = settings.window or 1
            if comparable and in_tokens(size, window) >= in_tokens(larger, window):
                raise SettingsError(
                    f"{name} ({size:g}) must be below {larger_name} ({larger:g}): keep < target < trigger"
                )
    if settings.window and settings.trigger > settings.window:
        raise SettingsError(f"trigger ({settings.trigger:g}) must not exceed window ({settings.window})")


def in_tokens(size: float, usable: float) -> float:
    """Sizes up to 1 are shares of the usable window; larger ones are tokens."""
    return size * usable if size <= 1 else size
