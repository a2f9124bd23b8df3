import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldline.wire.overflow import Overflow, classify, error_body, is_stale_reasoning, overflow_error
from tests import corpus

FORMATS = ["chat", "responses", "anthropic"]
# fmt: off
OVERFLOWS = [
    ("prompt is too long: 208,310 tokens > 200,000 maximum", "input", 200000, 208310),
    ("The prompt has 9031 tokens, but the model takes at most 8192, so shorten it", "input", 8192, 9031),
    ("Input length (9000 tokens) exceeds the maximum allowed length (8192 tokens).", "input", 8192, 9000),
    ("prompt too long; exceeded max context length by 412 tokens", "input", None, None),
    ("Request 90000 input tokens exceeds the model's maximum context length", "input", None, 90000),
    ("prompt token count of 130000 exceeds the limit of 128000", "input", 128000, 130000),
    ("The prompt is too long: 40000, model maximum context length: 32767", "input", 32767, 40000),
    ("Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192",
     "input", 8192, 9000),
    ("too many tokens: total number of tokens in the prompt cannot exceed 4081 - received 4292",
     "input", 4081, 4292),
    ("`inputs` must have less than 4096 tokens. Given: 5000", "input", 4096, 5000),
    ("`inputs` tokens + `max_new_tokens` must be <= 4096. Given: 4000 `inputs` tokens and 500 "
     "`max_new_tokens`", "input+output", 4096, 4500),
    ("Requested token count exceeds the model's maximum context length of 8192 tokens. You requested a total "
     "of 9500 tokens: 9000 tokens from the input messages and 500 tokens for the completion.",
     "input", 8192, 9500),
    ("This model's maximum context length is 4096 tokens. However, you requested 1024 output tokens and your "
     "prompt contains 900000 characters (more than 393216 characters, which is the upper bound for 3072 "
     "input tokens).", "input", 4096, None),
    ("This conversation does not fit in the 32768-token context window", "input", 32768, None),
    ("Input exceeds the context window of 128k", "input", None, None),
    ("context length exceeded: 9000 > 8192", "input", 8192, 9000),
    ("too many tokens: 9000 > 8192", "input", 8192, 9000),
    ("Request has 9000 tokens, which exceeds the limit of 8192 tokens", "input", 8192, 9000),
    ("Total tokens of image and text exceed max message tokens.", "input", None, None),
    ("输入长度超过模型的最大限制", "input", None, None),
    ("Request payload size exceeds the limit: 20971520 bytes.", "bytes", None, None),
]
# fmt: on
OTHER_ERRORS = [
    "Too many tokens, please wait before trying again.",
    "Input tokens exceed the limit of 30000 tokens per minute",
    "max_tokens=9000 cannot be greater than max_model_len=8192",
    "max_tokens (9000) exceeds the context window of this model",
    "Invalid 'messages[1].name': string too long. Expected a string with maximum length 64",
    "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum",
    "Your request asks for max_tokens: 9000 > 8192",
    "context deadline exceeded",
    "Overloaded",
    "",
]


def wrapped(message):
    return json.dumps({"error": {"message": message, "type": "invalid_request_error"}}).encode()


@corpus.needed
def test_every_collected_error_is_classified_rightly():
    wrong = []
    for line in (corpus.ROOT.parent / "overflow-errors.jsonl").read_text().splitlines():
        row = json.loads(line)
        body = row["body"] if isinstance(row["body"], str) else json.dumps(row["body"])
        expected = (row["kind"], row["limit"], row["requested"]) if row["overflow"] else None
        for data in (body.encode(), wrapped(body)):
            found = classify(row["status"], data)
            if (found and (found.kind, found.limit, found.requested)) != expected:
                wrong.append((body, found))
    assert wrong == []


@corpus.each("wire/overflow-*.json")
def test_recorded_overflows_are_recognised(path):
    (exchange,) = corpus.load(path)["exchanges"]
    assert classify(exchange["status"], json.dumps(exchange["response"]).encode()).kind == "input"


@pytest.mark.parametrize(("message", "kind", "limit", "requested"), OVERFLOWS)
def test_other_servers_wordings_are_read(message, kind, limit, requested):
    found = classify(400, wrapped(message))
    assert (found.kind, found.limit, found.requested) == (kind, limit, requested)


@pytest.mark.parametrize("message", OTHER_ERRORS)
def test_other_limits_are_not_overflows(message):
    assert classify(400, wrapped(message)) is None


def test_the_input_includes_tools_listed_apart():
    message = (
        "This endpoint's maximum context length is 1000 tokens. However, you requested about 1600 tokens "
        "(300 of text input, 1200 of tool input, 100 in the output)."
    )
    assert classify(400, wrapped(message)) == Overflow("input", 1000, 1600, 1500)


def test_an_upstream_error_inside_a_gateways_is_read():
    raw = overflow_error("anthropic", 9, 5).decode()
    body = {"error": {"message": "Provider returned error", "metadata": {"raw": raw}}}
    assert classify(400, json.dumps(body).encode()) == Overflow("input", 5, 9, 9)


def test_an_echo_of_the_request_is_not_the_error():
    echo = {"instructions": "prompt is too long", "metadata": {"reason": "prompt is too long"}}
    response = {"object": "response", "error": {"code": "server_error", "message": "Oops"}, **echo}
    assert classify(200, json.dumps({"type": "response.failed", "response": response}).encode()) is None


@pytest.mark.parametrize("format", FORMATS)
def test_our_own_errors_read_back(format):
    assert classify(400, overflow_error(format, 900, 800)) == Overflow("input", 800, 900, 900)
    assert classify(502, error_body(format, 502, "no answer")) is None
    assert json.loads(error_body(format, 502, "no answer"))["error"]["message"] == "no answer"


def test_stale_reasoning_is_told_from_other_refusals():
    stale = wrapped("messages.1.content.0: Invalid `signature` in `thinking` block")
    assert is_stale_reasoning(400, stale)
    assert not is_stale_reasoning(500, stale)
    assert not is_stale_reasoning(400, wrapped("Invalid request signature"))


@pytest.mark.parametrize("piece", [b"[", b"9", b"input tokens ", b'{"error":', b"\xff", b"exceed "])
def test_huge_repetitive_bodies_are_no_overflow(piece):
    assert classify(400, piece * 500_000) is None


WORDS = sorted({word for message, *_ in OVERFLOWS for word in message.split()})


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.binary() | st.lists(st.sampled_from(WORDS), max_size=30).map(lambda words: wrapped(" ".join(words)))
)
def test_no_body_makes_a_rate_limit_an_overflow_or_raises(body):
    found = classify(400, body)
    assert found is None or found.kind in ("input", "input+output", "bytes")
    assert classify(429, body) is None
