"""Requests, built from the log: the next one, or any that went out before."""

from collections.abc import Iterator, Sequence
from functools import cache

from foldline.codec import encode
from foldline.log.events import Called, Event
from foldline.log.history import History
from foldline.log.view import Entry, encoded
from foldline.recall.tools import TOOLS
from foldline.wire.format import Format
from foldline.wire.frame import Frame


def with_recall_tools(frame: Frame) -> Frame:
    return frame.with_tools(_recall_tools(frame.wire))


def request_body(frame: Frame, entries: Sequence[Entry], call: Called) -> bytes:
    frame = with_recall_tools(frame) if call.recall else frame
    return frame.updated(call.overrides).body(encoded(frame.wire, entries, call.marks))


def at_each_call(wire: Format, events: Sequence[Event]) -> Iterator[History]:
    """The session as it stood when each request went out. One object is yielded, moving forward."""
    history = History(wire)
    for event in events:
        history.apply(event)
        if isinstance(event, Called):
            yield history


def last_request(history: History) -> bytes:
    """The request of a history that `at_each_call` has just yielded."""
    return request_body(history.frame, history.view.entries, history.calls[-1])


@cache
def _recall_tools(wire: Format) -> bytes:
    return b",".join(encode(wire.tool(tool.name, tool.description, tool.parameters)) for tool in TOOLS)
