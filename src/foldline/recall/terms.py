"""From text to search terms.

Text is split into words as written; each distinct word then stands for a few terms. `getUserNames` stands for
itself and for get, user and name. Scripts without spaces give every character and every adjacent pair.
"""

import re
import unicodedata
from operator import add

# Thai, Lao, Myanmar, Khmer, kana, Han and Hangul.
_UNSPACED = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003134f"
)
_RUN = re.compile(f"[{_UNSPACED}]+")
_WORD = re.compile(r"\w+")
_PART = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_ACCENT = re.compile("[\u0300-\u036f]")
_ASCII_GAPS = {code: " " for code in range(128) if not _WORD.match(chr(code))}
_HASH = re.compile(r"[0-9a-f]{7,}|(?:[^\W\d]*\d+[^\W\d]){3}.*")
_LONGEST_WORD = 128

_COMMON = """
a about after again all also am an and any are aren as at be because been before being both but by can could
couldn d did didn do does doesn doing don each for from had has hasn have haven having he her here hers him his
how i if in into is isn it its just ll m me more most much my no nor not now of on only or other our out over re
s she should so some such t than that the their them then there these they this those through to too up us ve
very was wasn we were what when where which while who whom why will with won would wouldn you your yours
"""
_COMMON_HAN = "的了吗呢吧啊呀我你您他她它们是在和与及这那哪什么怎些个给过有也都就还很请"
COMMON = frozenset(_COMMON.split()) | frozenset(_COMMON.title().split()) | frozenset(_COMMON_HAN)

_ENDINGS = re.compile(
    r"(?<=...)(?:ations?|ating|at(?:e|es|ed)|ments?|ions?|ings?|ness|ed|ly)$|(?<=..[^su])s$"
)


def words(text: str) -> list[str]:
    """The words of `text` as written, in no particular order."""
    if "\\" in text:
        # `\name` may be a newline in JSON or a Windows path, so both readings count.
        text += " " + " ".join(re.findall(r"\\[nrt](\w+)", text))
    if text.isascii():
        return text.translate(_ASCII_GAPS).split()
    text = unicodedata.normalize("NFKC", text)
    found: list[str] = _WORD.findall(_RUN.sub(" ", text))
    for run in _RUN.findall(text):
        found += run
        found += map(add, run, run[1:])
    return found


def terms(word: str) -> list[str]:
    """The terms that `word` stands for, the whole word first."""
    if is_unspaced(word):
        return [word]
    word = word[:_LONGEST_WORD]
    if not word.isascii():
        word = _ACCENT.sub("", unicodedata.normalize("NFD", word))
    whole = word.replace("_", "").casefold()
    # The pieces of a hash mean nothing.
    parts = [] if "_" not in word and _HASH.fullmatch(whole) else _PART.findall(word)
    return list(dict.fromkeys(_stem(term) for term in (whole, *map(str.casefold, parts)) if _counts(term)))


def is_unspaced(word: str) -> bool:
    return _RUN.match(word) is not None


def _counts(term: str) -> bool:
    return bool(term) and term not in COMMON


def _stem(term: str) -> str:
    """Joins the usual English forms of a word: retry, retries, retried, retrying."""
    if len(term) < 4 or not term.isalpha():
        return term
    stem = _ENDINGS.sub("", term)
    if len(stem) > 3:
        stem = stem.removesuffix("e")
    if len(stem) > 3 and stem[-1] == stem[-2]:
        stem = stem[:-1]
    return stem[:-1] + "i" if stem.endswith("y") else stem
