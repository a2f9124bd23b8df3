"""foldline keeps long-running LLM agents inside their context window."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldline.errors import DoesNotFitError, FoldlineError, InputError, SettingsError, StoreError

if TYPE_CHECKING:
    from foldline.gateway.clients import async_http_client, http_client, wrap
    from foldline.session import AsyncSession, Session
    from foldline.tools import tool

__all__ = [
    "AsyncSession",
    "DoesNotFitError",
    "FoldlineError",
    "InputError",
    "Session",
    "SettingsError",
    "StoreError",
    "async_http_client",
    "http_client",
    "tool",
    "wrap",
]

# Loaded on first use, so that the command line starts at once.
_HOMES = {
    "AsyncSession": "session",
    "Session": "session",
    "async_http_client": "gateway.clients",
    "http_client": "gateway.clients",
    "tool": "tools",
    "wrap": "gateway.clients",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'foldline' has no attribute {name!r}")
    return getattr(import_module(f"foldline.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
