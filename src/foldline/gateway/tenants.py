"""Whose request this is. Credentials go no further than a keyed digest."""

import hmac
from collections.abc import Mapping

_SESSION_HEADERS = ("x-foldline-session", "x-claude-code-session-id", "session-id", "session_id")
_AGENT_HEADERS = ("x-claude-code-agent-id", "thread-id", "thread_id")
_CREDENTIAL_HEADERS = ("authorization", "x-api-key", "api-key", "x-goog-api-key")


def scope_of(secret: bytes, format: str, headers: Mapping[str, str], tenant: str | None) -> bytes:
    """A request can only match history that was presented in the same scope."""
    owner = _given(headers, ("x-foldline-tenant",)) or ([f"tenant:{tenant}"] if tenant else [])
    session = _given(headers, _SESSION_HEADERS)[:1]
    names = [*owner, *session] or _given(headers, _CREDENTIAL_HEADERS)
    return _digest(secret, [format, *names, *_given(headers, _AGENT_HEADERS)])


def account_of(secret: bytes, headers: Mapping[str, str]) -> bytes:
    """Requests from one account, with the same betas, meet the same limits."""
    return _digest(secret, _given(headers, (*_CREDENTIAL_HEADERS, "anthropic-beta")))


def _given(headers: Mapping[str, str], names: tuple[str, ...]) -> list[str]:
    return [f"{name}:{headers[name]}" for name in names if headers.get(name)]


def _digest(secret: bytes, names: list[str]) -> bytes:
    return hmac.digest(secret, "\n".join(names).encode(errors="surrogateescape"), "sha256")
