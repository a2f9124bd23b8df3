"""Which provider errors mean "too large", and how each API words its own.

An error is an overflow only if it clearly says so: a rate limit or an output cap taken for one would
cost history for nothing. The tables below read a bounded amount of lower-case text.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from foldline.codec import Json, decode, encode
from foldline.errors import InputError


@dataclass(frozen=True, slots=True)
class Overflow:
    kind: Literal["input", "input+output", "bytes"]
    """`input+output` means that the input alone fits, so a lower output cap is enough."""
    limit: int | None = None
    requested: int | None = None
    """Input plus output, where the error gives both."""
    input: int | None = None


_MAX_TEXT = 8_000
_MAX_FIELDS = 64
_MAX_DEPTH = 12
_NEVER_OVERFLOW = frozenset({401, 402, 403, 404, 408, 429})
# Other fields may echo the request, whose text can say anything.
_ERROR_FIELDS = (
    *("message", "msg", "detail", "details", "code", "type", "status", "reason", "title"),
    *("error", "errors", "error_message", "error_msg", "errorMessage", "Message", "status_msg"),
    *("response", "base_resp", "metadata", "raw", "body", "innererror", "n_ctx", "n_prompt_tokens"),
)


def _table(*rows: str) -> tuple[re.Pattern[str], ...]:
    """In a row, `#` is the number wanted and `~` is a few words of the same sentence."""
    number, gap = r"(?<![\d.])(\d{1,12})(?!\d|\.\d|k\b)", r"(?:[^.\n]|\.(?=\w)){0,80}?"
    return tuple(re.compile(row.replace("#", number).replace("~", gap)) for row in rows)


_WINDOW = r"(?:context[ _-](?:length|window|size|limit)|max_(?:seq|model)_len\w{0,3}|sequence length|n_ctx)"
_INPUT = r"\b(?:inputs?|prompt|messages|conversation|context)(?:_tokens)?\b"
_EXCEEDS = r"(?:exceed|(?:longer|larger|greater|more) than|too (?:long|large|big)|overflow|not fit)"

_QUOTA = _table(
    r"rate[ _-]?limit|throttl|quota|\b[tr]p[mdh]\b|per[ -](?:min|hour|day|second)|resource_exhausted",
    r"credits|billing|please wait|try again in|retry after",
)
_OVERFLOW_CODES = _table(
    r"context_(?:length|window)_exceeded|exceed_context_size|prompt_too_long|max_prompt_tokens_exceeded",
    r"contextwindowexceeded",
)
_OTHER_LIMITS = _table(
    r"supports at most \d+ (?:completion|output)|number of output tokens for|maximum tokens you requested",
    r"range of max_|string too long|array too long|string_above_max_length|context deadline",
    r"^(?:invalid )?max_\w{0,12}tokens(?:(?!input|prompt|messages).){0,200}$",
)
_TOKENS = _table(
    rf"{_EXCEEDS}~{_WINDOW}",
    rf"{_WINDOW}~(?:exceeded|exceeds|overflow|(?:is|was) full)",
    r"max(?:imum)? (?:context|prompt|input) length (?:is|of) (?:only )?\d",
    rf"{_INPUT}(?: length| text| tokens)? (?:is |are |was )?too (?:long|large)",
    rf"{_INPUT} (?:length|tokens?)~{_EXCEEDS}~(?:limit|max|allowed)",
    rf"{_INPUT}~{_EXCEEDS}~(?:token limit|\d tokens|max(?:imum)? (?:\w+ ){{0,3}}tokens)",
    r"prompt exceeds (?:the )?max(?:imum)? length|exceeded model token limit|range of input length",
    r"too many (?:input|prompt) tokens|tokens in the prompt cannot exceed",
    r"reduce the length of the messages|trying to keep the first \d+ tokens",
    rf"{_INPUT}~tokens~(?:must be (?:less than|<=)|takes at most)|prompt_tokens~must be less than",
    r"inputs must have less than \d+ tokens|too many tokens\W{1,3}\d+ > \d|exceed max message tokens",
    rf"(?:{_INPUT}|request)~\d tokens~(?:exceeds|is over) (?:the )?(?:context )?(?:limit|max)",
    r"(?:输入|上下文|prompt ?)(?:长度|内容|tokens?| ){0,3}(?:超长|过长|超过|超出)|超[过出].{0,12}上下文",
)
_BYTES = _table(
    r"request_too_large|(?:entity|payload|body|content) (?:is )?too large",
    r"request (?:body|payload) size~exceed|request exceeds the maximum (?:allowed )?(?:size|number of bytes)",
)
_SHARED_WINDOW = _table(r"requested token count exceeds|input length and max_tokens|\+ max_new_tokens")

_LIMIT = _table(
    r"n_ctx[=:] ?#",
    r"> # maximum|\d \+ \d+ > #|with # maximum context|should be \[\d, ?#\]",
    rf"{_WINDOW}(?: limit)?(?: is| of|:|=)?(?: only)? \(?#",
    r"(?:prompt|input|allowed) (?:length|tokens)(?: is| of|:) \(?#|allowed length \(#|tokens allowed \(?#",
    # MiniMax's "exceeds limit (2013)" is an error code, so a bare bracket does not count.
    r"limit(?: of| is|:) #|limit \(# tokens|at most #|must be <= #|less than # tokens|cannot exceed #",
    r"maximum(?: length)?(?: of| is|:) \(?#|#[ -]token (?:context|limit|window)",
    r"\d (?:tokens )?> #",
)
_TOTAL = _table(
    r"n_prompt_tokens=#",
    r"total of (?:at least )?#|resulted in #|requested(?: about|:)? #(?! output)|requested tokens \(#",
    r"too long: #|(?:contains|has) # tokens|keep the first #|current length is #|received #",
    r"(?:token count|prompt_tokens|input length|input tokens|input|prompt|request)(?: of| is)? \(?#(?! char)",
    r"tokens\. given: #|: # (?:tokens )?> \d",
)
_INPUT_PART = _table(
    r"# in (?:the messages|your prompt)|# of text input|# tokens from the input|limit: # \+",
    r"(?:has|contains|passed)(?: at least)? # input tokens|given: # inputs",
)
_OUTPUT_PART = _table(
    r"#(?: tokens)? (?:in|for) the (?:completion|output)|\d \+ # >|requested # output",
    r"is too large: #|and # max_new_tokens",
)


def classify(status: int | None, body: bytes) -> Overflow | None:
    """The overflow that an error reports, if any. Status 200 is an error inside a stream or a 200 body."""
    if status in _NEVER_OVERFLOW:
        return None
    text = _error_text(body)
    if _says(_OVERFLOW_CODES, text):
        return _measured(text)
    if _says(_QUOTA, text):
        return None
    if not any(_says(_OTHER_LIMITS, line) for line in text.split("\n")) and _says(_TOKENS, text):
        return _measured(text)
    return Overflow("bytes") if status == 413 or _says(_BYTES, text) else None


def is_stale_reasoning(status: int | None, body: bytes) -> bool:
    """Whether Anthropic refused signed thinking, as it does once anything before it has changed."""
    if status not in (None, 200, 400):
        return False
    text = _error_text(body)
    return "bound to a different conversation" in text or any(
        phrase in text for phrase in ("invalid signature in thinking", "invalid data in redacted_thinking")
    )


def _measured(text: str) -> Overflow:
    limit, total = _number(_LIMIT, text), _number(_TOTAL, text)
    sent, output = _number(_INPUT_PART, text), _number(_OUTPUT_PART, text)
    if sent is not None and output is not None:
        # The total also covers tools and images, which some errors list apart from the messages.
        total = max(total or 0, sent + output)
        sent = total - output
        fits = limit is not None and sent < limit
        return Overflow("input+output" if fits else "input", limit, total, sent)
    if _says(_SHARED_WINDOW, text):
        return Overflow("input+output", limit, total, sent)
    total = total or sent
    return Overflow("input", limit or None, total, total)


def _says(table: tuple[re.Pattern[str], ...], text: str) -> bool:
    return any(row.search(text) for row in table)


def _number(table: tuple[re.Pattern[str], ...], text: str) -> int | None:
    for row in table:
        if match := row.search(text):
            return int(match[match.lastindex or 0])
    return None


def _error_text(body: bytes) -> str:
    lines = islice(_statements(body, 0), _MAX_FIELDS)
    text = "\n".join(line[:_MAX_TEXT] for line in lines)[:_MAX_TEXT].lower()
    return re.sub(r"[`'\"]|(?<=\d),(?=\d{3}(?!\d))", "", text)


def _statements(value: Any, depth: int) -> Iterator[str]:
    """What an error says, through gateways that wrap the provider's JSON in a string."""
    if depth > _MAX_DEPTH:
        return
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        value = value.encode()
    if isinstance(value, bytes):
        try:
            value = decode(value)
        except InputError:
            value = value[:_MAX_TEXT].decode(errors="replace")
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for entry in value[:_MAX_FIELDS]:
            yield from _statements(entry, depth + 1)
    elif isinstance(value, dict):
        # A failed response carries the caller's own metadata beside its error.
        for field in ("error",) if value.get("object") == "response" else _ERROR_FIELDS:
            if isinstance(entry := value.get(field), int):
                yield f"{field}={entry}"
            else:
                yield from _statements(entry, depth + 1)


_ANTHROPIC_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
_OPENAI_CODES = {401: "invalid_api_key", 413: "request_too_large", 429: "rate_limit_exceeded"}


def overflow_error(format: str, tokens: int, limit: int) -> bytes:
    """The body of the API's own 400 for too long an input, in the words that clients look for."""
    if format == "anthropic":
        return error_body(format, 400, f"prompt is too long: {tokens} tokens > {limit} maximum")
    sizes = (
        f"This model's maximum context length is {limit} tokens. "
        f"However, your messages resulted in {tokens} tokens."
    )
    if format == "responses":
        message, param = f"Your input exceeds the context window of this model. {sizes}", "input"
    else:
        message, param = f"{sizes} Please reduce the length of the messages.", "messages"
    return encode(_openai_error(400, message, param, "context_length_exceeded"))


def error_body(format: str, status: int, message: str) -> bytes:
    """Any other error, in the API's own shape."""
    if format != "anthropic":
        return encode(_openai_error(status, message, None, _OPENAI_CODES.get(status)))
    kind = _ANTHROPIC_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return encode({"type": "error", "error": {"type": kind, "message": message}})


def _openai_error(status: int, message: str, param: str | None, code: str | None) -> Json:
    kind = "server_error" if status >= 500 else "invalid_request_error"
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}
