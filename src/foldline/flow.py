"""Logic is written once, as generators that yield what they need. Two drivers supply it, sync and async.

A flow yields an effect and is sent its result, or has its exception thrown in. When the consumer goes
away, the flow is thrown `Cancelled` and may still yield effects while it cleans up.
"""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from typing import Any, TypeVar

from msgspec import Struct

T = TypeVar("T")
Cancel = Callable[[], object]


class Cancelled(BaseException):
    pass


class _Work(Struct):
    function: Callable[[], Any]
    is_quick: Callable[[], bool] | None


class _Call(Struct):
    function: Callable[[], Any]


class _Sleep(Struct):
    seconds: float


class _Spawn(Struct):
    flow: "Flow[None]"


class _Emit(Struct):
    value: Any


Flow = Generator[_Work | _Call | _Sleep | _Spawn | _Emit, Any, T]


def work(function: Callable[[], T], is_quick: Callable[[], bool] | None = None) -> Flow[T]:
    """Runs blocking code off the event loop, if there is one, unless it is quicker than the hand-over."""
    result: T = yield _Work(function, is_quick)
    return result


def call(function: Callable[[], Any]) -> Flow[Any]:
    """Calls code that matches the driver: its result is awaited under the async one."""
    return (yield _Call(function))


def sleep(seconds: float) -> Flow[None]:
    yield _Sleep(seconds)


def spawn(flow: Flow[None]) -> Flow[Cancel]:
    """Starts `flow` in the background, where it does not hold the process at exit."""
    cancel: Cancel = yield _Spawn(flow)
    return cancel


def emit(value: object) -> Flow[None]:
    yield _Emit(value)


class _Stepper:
    """Feeds each effect's outcome back into a flow."""

    def __init__(self, flow: Flow[Any]) -> None:
        self.flow = flow
        self.result: Any = None
        self.error: BaseException | None = None
        self.interruption: BaseException | None = None

    def __iter__(self) -> Generator[Any]:
        while True:
            result, error, self.result, self.error = self.result, self.error, None, None
            try:
                effect = self.flow.throw(error) if error else self.flow.send(result)
            except StopIteration as stop:
                self.result = stop.value
                break
            except Cancelled:
                break
            if not (self.interruption and isinstance(effect, _Emit)):
                yield effect
        if self.interruption:
            raise self.interruption

    def fail(self, error: BaseException) -> None:
        if isinstance(error, Exception):
            self.error = error
        else:
            self.interruption, self.error = error, Cancelled()
            self.error.__cause__ = error


def drive(flow: Flow[T]) -> Generator[Any, None, T]:
    """Yields what the flow emits."""
    stepper = _Stepper(flow)
    for effect in stepper:
        try:
            match effect:
                case _Work(function) | _Call(function):
                    stepper.result = function()
                case _Emit(value):
                    yield value
                case _Sleep(seconds):
                    time.sleep(seconds)
                case _Spawn(child):
                    context = contextvars.copy_context()
                    threading.Thread(target=context.run, args=(_run_quietly, child), daemon=True).start()
                    stepper.result = lambda: None  # A thread cannot be stopped; its flow checks a flag.
        except BaseException as error:
            stepper.fail(error)
    result: T = stepper.result
    return result


def _run_quietly(flow: Flow[None]) -> None:
    with suppress(KeyboardInterrupt):  # The flow was told, and passes it on to whoever waits.
        run(flow)


_background: set[asyncio.Task[None]] = set()


async def drive_async(flow: Flow[Any]) -> AsyncGenerator[Any]:
    stepper = _Stepper(flow)
    for effect in stepper:
        try:
            match effect:
                case _Emit(value):
                    yield value
                case _Call(function):
                    result = function()
                    stepper.result = await result if inspect.isawaitable(result) else result
                case _Work(function, is_quick) if is_quick and is_quick():
                    stepper.result = function()
                case _Work(function):
                    stepper.result = await asyncio.get_running_loop().run_in_executor(None, function)
                case _Sleep(seconds):
                    await asyncio.sleep(seconds)
                case _Spawn(child):
                    task = asyncio.create_task(run_async(child))
                    _background.add(task)
                    task.add_done_callback(_background.discard)
                    stepper.result = _canceller(task)
        except BaseException as error:
            stepper.fail(error)


def _canceller(task: asyncio.Task[None]) -> Cancel:
    return lambda: task.done() or task.get_loop().call_soon_threadsafe(task.cancel)


def _emitting_result(flow: Flow[Any]) -> Flow[None]:
    yield from emit((yield from flow))


def run(flow: Flow[T]) -> T:
    results: list[T] = list(drive(_emitting_result(flow)))
    return results[-1]


async def run_async(flow: Flow[T]) -> T:
    results: list[T] = [value async for value in drive_async(_emitting_result(flow))]
    return results[-1]
