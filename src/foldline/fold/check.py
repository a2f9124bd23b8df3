"""Code checks a summary before it lands: first its form, then its claims against the log."""

import re
from collections.abc import Callable

from foldline import tokens
from foldline.errors import SummaryError
from foldline.fold.checkpoint import TAG
from foldline.fold.ledger import identifiers_in
from foldline.fold.prompt import headings_in
from foldline.log.history import History
from foldline.log.sections import arguments_text
from foldline.wire.format import Format, Reply

UNVERIFIED = " [unverified]"
_NUMBER = re.compile(r"(?<![\w.])\d[\d,]*\d\d(?:\.\d+)?(?!\w)", re.ASCII)
_QUOTATION = re.compile(r'(?:^|[\s(:：])"([^"\n]{12,300})"|“([^”\n]{6,300})”|「([^」\n]{4,300})」')
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{3,}\b")
_NOISE = re.compile(r"[\s\\`*,\"'’“”]+")
_PARTS = re.compile(r"[/.:]+|…")
_THINKING = re.compile(r"\A\s*<(think|analysis)>.*?</\1>", re.DOTALL)
_TRANSLATED_HEADING = r"^(?:###+ +|\*\*(?=.*\*\*$))([^*\n]+)\**$\n?"
_MOST_RECORD_BYTES = 16_000_000


class CalledTool(SummaryError):
    pass


def well_formed(wire: Format, reply: Reply, instruction: str, replaces: int) -> str:
    """The summary's text. `replaces` is the size in tokens of what it would stand for."""
    if any(wire.read([item]).of("call") for item in reply.items):
        raise CalledTool("the reply called a tool")
    wanted = headings_in(instruction)
    text = _with_plain_headings(_THINKING.sub("", wire.text_of(reply)), wanted).strip()
    if reply.cut_off:
        raise SummaryError("the summary was cut off")
    if not any(line.strip() and not line.startswith("#") for line in text.splitlines()):
        raise SummaryError("the summary was empty")
    # Translated headings count too, if they are all there.
    if len(found := headings_in(text)) < len(wanted):
        raise SummaryError(f"the summary had {len(found)} of its {len(wanted)} sections")
    if f"<{TAG}>" in text:
        raise SummaryError("the summary nested the earlier checkpoint")
    if tokens.count(text) >= replaces:
        raise SummaryError("the summary was no smaller than what it replaces")
    return text


def _with_plain_headings(text: str, wanted: list[str]) -> str:
    """Models have styles of their own: another level, bold, numbered, or run into the section's text."""
    names = "|".join(re.escape(name).replace("'", "['’]") for name in wanted)
    named = rf"^[ #*_\d.)-]{{0,12}}({names})[*_ ]*(?:[:：][*_ ]*\r?\n?|\r?\n|\Z)"
    for style in (named, _TRANSLATED_HEADING):
        if len(headings_in(text)) < len(wanted):
            text = re.sub(style, r"## \1\n", text, flags=re.IGNORECASE | re.MULTILINE)
    return text


def verified(summary: str, record: Callable[[], str]) -> str:
    """Marks each line with a path, number, name or quotation that `record` does not hold."""
    lines = [line.removesuffix(UNVERIFIED) for line in summary.splitlines()]
    claims = [[] if line.startswith("#") else _claims(line) for line in lines]
    if not any(claims):
        return summary
    known = _plain(record())
    found = {claim: _supported(claim, known) for claim in {claim for line in claims for claim in line}}
    doubted = [not all(found[claim] for claim in line) for line in claims]
    unsupported = sum(not supported for supported in found.values())
    if unsupported >= 3 and unsupported > len(found) / 2:
        raise SummaryError(f"{unsupported} of the summary's {len(found)} details are not in the record")
    return "\n".join(line + UNVERIFIED * doubt for line, doubt in zip(lines, doubted, strict=True))


def record_of(history: History, upto: int) -> str:
    """The text of the log, newest first, with the instructions and pins."""
    frame = history.frame
    texts = [raw.decode().replace("\\n", " ") for raw in (*frame.fields.values(), *frame.lead)]
    texts += [pin.text for pin in list(history.pins.values())]
    size = 0
    for message in reversed(history.messages[:upto]):
        for part in message.piece.read(history.wire).parts:
            texts.append(f"{part.name} {arguments_text(part.text)}" if part.kind == "call" else part.text)
            size += len(part.text)
        if size > _MOST_RECORD_BYTES:
            break
    return "\n".join(texts)


def _claims(line: str) -> list[str]:
    quotations = ["".join(groups) for groups in _QUOTATION.findall(line)]
    names = [word for word in identifiers_in(line) if not re.fullmatch(r"m\d+(?:\.\d+)?|[\d.-]+", word)]
    return [*names, *_NUMBER.findall(line), *_NAME.findall(line), *quotations]


def _supported(claim: str, known: str) -> bool:
    plain = _plain(claim).strip(" .!?。")
    if plain in known:
        return True
    # Writers shorten quotations with dots, join words with slashes and qualify names with dots.
    is_path = "/" in plain and "." in plain.rpartition("/")[2] and " " not in claim
    pieces = plain.split("/")[-1:] if is_path else _PARTS.split(plain)
    is_file = bool(re.fullmatch(r"[\w-]+\.\w{1,4}", plain))
    return not is_file and all(piece in known for piece in pieces)


def _plain(text: str) -> str:
    return _NOISE.sub("", text).casefold()
