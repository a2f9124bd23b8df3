"""A provider's answer to one of foldline's own requests, as a reply or a named error."""

from foldline.codec import Json
from foldline.errors import InputError, SummaryError
from foldline.fold.summary import Rejected
from foldline.wire.format import Format, Reply
from foldline.wire.overflow import classify

_REJECTIONS = (400, 404, 413, 422)


def reply_from(wire: Format, body: Json) -> Reply:
    try:
        reply = wire.reply(body)
        for item in reply.items:
            wire.read([item])
    except InputError as error:
        raise SummaryError(f"the reply had the wrong shape: {error}") from error
    return reply


def refusal(status: int | None, body: bytes, cause: str) -> SummaryError:
    """Only `cause` is kept: a provider's error may quote the conversation or a key."""
    if overflow := classify(status, body):
        return Rejected("the request overflowed", overflow.limit or 0)
    return Rejected(cause) if status in _REJECTIONS else SummaryError(cause)
