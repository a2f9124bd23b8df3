"""A fault in foldline must not stop the agent, or lose a reply that has been paid for."""

import logging
import traceback
from typing import TypeVar

from foldline.flow import Flow

logger = logging.getLogger("foldline")
T = TypeVar("T")


def contained(flow: Flow[T], fallback: T, consequence: str) -> Flow[T]:
    try:
        return (yield from flow)
    except Exception as error:
        report_fault(error, consequence)
        return fallback


def report_fault(error: Exception, consequence: str) -> None:
    """Names where the error came from, but not its message, which may quote the conversation."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    origin = f"{type(error).__name__} at {place.filename}:{place.lineno}"
    logger.error("foldline failed with %s, so %s", origin, consequence)
