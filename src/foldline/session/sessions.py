"""The public methods of a session, under each driver. docs/session.md describes them."""

from typing import Any, Self

from foldline.codec import Json
from foldline.flow import run, run_async
from foldline.log.events import Attempt
from foldline.recall.tools import Read
from foldline.session.core import Create, SessionCore


class Session(SessionCore):
    def append(self, *messages: Any) -> None:
        """Adds messages, as dicts or SDK objects. If one is malformed, none is added."""
        run(self._append(messages))

    def view(self) -> list[Json]:
        """The messages to send now. They fit the window."""
        return run(self._view())

    def request(self, call: int | None = None) -> Json:
        """The whole request to send now, or as it stood at an earlier call, counted from 1."""
        return run(self._request(call))

    def send(self, create: Create, **params: Any) -> Any:
        """Calls `create` with the view, recovers from an overflow, appends the reply and returns it."""
        return run(self._send(create, params))

    def report_usage(self, usage: Any) -> None:
        """Corrects the count by a response's `usage`, or its number of input tokens, for the last view."""
        run(self._report_usage(usage))

    def compact(self, focus: str | None = None, *, prompt: str | None = None) -> Attempt | None:
        """Folds now. Returns the record of the attempt, or None if there was nothing to fold."""
        return run(self._compact(focus, prompt))

    def wait(self) -> None:
        """Waits for a summary that is being written in the background."""
        run(self._wait())

    def undo(self) -> bool:
        """Takes back the last rewrite. False if there was none."""
        return run(self._undo())

    def pin(self, name: str, text: str | None = None, *, handle: str | None = None) -> None:
        """Keeps text or a message in view, in a slot that the same name replaces or, alone, empties."""
        run(self._pin(name, text, handle))

    def search(self, query: str) -> str:
        return run(self._search(query))

    def read(
        self, handle: str, *, offset: int | None = None, lines: str | None = None, pattern: str | None = None
    ) -> str:
        return run(self._read(Read(handle, offset, lines, pattern)))

    def answer(self, tool_call: Any) -> list[Json] | None:
        """The result to append for a call to one of `tools`, or None for any other call."""
        return run(self._answer(tool_call))


class AsyncSession(SessionCore):
    """`Session` with awaitable methods. Its summariser and `create` are async too."""

    async def append(self, *messages: Any) -> None:
        await run_async(self._append(messages))

    async def view(self) -> list[Json]:
        return await run_async(self._view())

    async def request(self, call: int | None = None) -> Json:
        return await run_async(self._request(call))

    async def send(self, create: Create, **params: Any) -> Any:
        return await run_async(self._send(create, params))

    async def report_usage(self, usage: Any) -> None:
        await run_async(self._report_usage(usage))

    async def compact(self, focus: str | None = None, *, prompt: str | None = None) -> Attempt | None:
        return await run_async(self._compact(focus, prompt))

    async def wait(self) -> None:
        await run_async(self._wait())

    async def undo(self) -> bool:
        return await run_async(self._undo())

    async def pin(self, name: str, text: str | None = None, *, handle: str | None = None) -> None:
        await run_async(self._pin(name, text, handle))

    async def search(self, query: str) -> str:
        return await run_async(self._search(query))

    async def read(
        self, handle: str, *, offset: int | None = None, lines: str | None = None, pattern: str | None = None
    ) -> str:
        return await run_async(self._read(Read(handle, offset, lines, pattern)))

    async def answer(self, tool_call: Any) -> list[Json] | None:
        return await run_async(self._answer(tool_call))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()
