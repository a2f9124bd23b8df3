"""`Session` and `AsyncSession`, for people who write their own loop."""

from foldline.session.sessions import AsyncSession, Session

__all__ = ["AsyncSession", "Session"]
