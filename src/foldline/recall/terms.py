"""From text to search terms.

Text is split into words as written; each distinct word then stands for a few terms. `getUserNames` stands for
itself and for get, user and name. Scripts without spaces give every character and every adjacent pair.
"""

import re
import unicodedata
from functools import lru_cache
from itertools import filterfalse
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
_HASH = re.compile(r"(?=.*[a-f])(?=.*[0-9])[0-9a-f]{7,}")
# Versions, addresses, dates and amounts are words too, beside their pieces.
_NUMBERS = re.compile(r"[0-9](?<![0-9]{2})[0-9]*+(?:[-.,:/][0-9]++)++")
_ORDINAL = re.compile(r"([0-9]+)(?:st|nd|rd|th)")
_MONTH = "January|February|March|April|May|June|July|August|September|October|November|December"
_DAY = r"\b\d\d?(?:st|nd|rd|th)?\b"
_DATE = re.compile(rf"(?:{_MONTH}) {_DAY}|{_DAY} (?:{_MONTH})|\d\d?月\d\d?[号日]")
_AFTER_ESCAPE = re.compile(r"\\[nrt](\w+)")
_LONGEST_WORD = 128

_COMMON_ENGLISH = """
a about after again all also am an and any are aren as at be because been before being both but by can could
couldn d did didn do does doesn doing don each for from had has hasn have haven having he her here hers him
his how i if in into is isn it its just ll m me more most much my no nor not now of on only or other our out
over re s she should so some such t than that the their them then there these they this those through to too
up us ve very was wasn we were what when where which while who whom why will with won would wouldn you your
yours
"""
_COMMON_HAN = "的了吗呢吧啊呀我你您他她它们是在和与及这那哪什么怎些个给过有也都就还很请"
_COMMON = (
    frozenset(_COMMON_ENGLISH.split()) | frozenset(_COMMON_ENGLISH.title().split()) | frozenset(_COMMON_HAN)
)
_FILLER_HAN = re.compile(
    "曾经|之前|以前|刚才|上次|记得|提到|说过|告诉|什么|怎么|哪些|多少|名字|谢谢|好的|继续|可以|一下|我们"
)
FILLER_WEIGHT = 0.2

# Taken off in this order.
_ENDINGS = tuple(
    re.compile(ending)
    for ending in (
        r"(?<=.[^su])s$",
        r"(?<=...)ing$|(?<=..[^e])ed$",
        r"(?<=...)e$",
        r"(?<=..(.))\1$",
        r"(?<=....)(?:ation|at|ment)$|(?<=...[st])ion$",
    )
)


def words(text: str) -> list[str]:
    """The words of `text` as written, in no particular order, without the commonest."""
    if "\\" in text:
        # `\name` may follow a newline in JSON or be part of a Windows path, so both readings count.
        text += " " + " ".join(_AFTER_ESCAPE.findall(text))
    if text.isascii():
        found = text.translate(_ASCII_GAPS).split()
    else:
        text = unicodedata.normalize("NFKC", text)
        found = _WORD.findall(_RUN.sub(" ", text))
        for run in _RUN.findall(text):
            found += run
            found += map(add, run, run[1:])
    found += _NUMBERS.findall(text)
    return list(filterfalse(_COMMON.__contains__, found))


def terms(word: str) -> list[str]:
    """The terms that `word` stands for, the whole word first."""
    word = word[:_LONGEST_WORD]
    if not word.isascii():
        if _RUN.match(word):
            return [word]
        word = _ACCENT.sub("", unicodedata.normalize("NFD", word))
    whole = word.replace("_", "").casefold()
    if _HASH.fullmatch(whole):
        parts = [whole[:7]]
    elif _NUMBERS.fullmatch(word):
        return [word.replace(",", "")]
    elif ordinal := _ORDINAL.fullmatch(whole):
        return [ordinal[1]]
    else:
        parts = [part.casefold() for part in _PART.findall(word)]
    return list(dict.fromkeys(_stem(term) for term in (whole, *parts) if term and term not in _COMMON))


def query_terms(query: str) -> dict[str, float]:
    """The terms of a query, each with how much it says about what is wanted."""
    weights: dict[str, float] = {}
    for word in words(_FILLER_HAN.sub(" ", query)):
        found = terms(word)
        for place, term in enumerate(found):
            weight = _weight(term) if place == 0 else min(_weight(term), 1.5 / len(found))
            weights[term] = max(weight, weights.get(term, 0))
    # "What did I cook on 30 April?" names a day that the answer need not mention.
    for date in _DATE.findall(query):
        weights |= {term: FILLER_WEIGHT for word in words(date) for term in terms(word)}
    return weights


def _weight(term: str) -> float:
    if term in _FILLER:
        return FILLER_WEIGHT
    if term in _VAGUE or (len(term) <= 2 and term.isdigit()):
        return 0.5
    if _RUN.match(term):
        # Two characters and their pair weigh one word. A pair with a particle in it is seldom a word.
        return 0.25 if len(term) == 1 else 0.5 if _COMMON.isdisjoint(term) else FILLER_WEIGHT
    # A number or id that differs is another thing altogether.
    return 1.5 if len(term) > 3 and not term.isalpha() else 1.0


@lru_cache(maxsize=4096)
def _stem(term: str) -> str:
    """Joins the usual English forms of a word: retry, retries, retried, retrying."""
    if len(term) < 3 or not term.isalpha():
        return term
    for ending in _ENDINGS:
        term = ending.sub("", term)
    return term[:-1] + "i" if term.endswith("y") else term


# Words that ask for something, or keep a conversation going, without saying what about.
_FILLER_WORDS = """
actually ago agree ahead already alright anything ask awesome back bye call cheers continue cool decide
discuss earlier else exactly fine first gave get give go going good got great hello hey hi keep know last
let like look lot make many maybe mean mention name need next nice ok okay once one perfect please previous
proceed really recall remember remind right said say see something sound still sure talk tell thank thing
think told try use used using want way well work yeah yep yes
"""
_FILLER = frozenset(map(_stem, _FILLER_WORDS.split()))
# Words for the kind of answer wanted, which the answer itself often lacks: "which Postgres version".
_VAGUE_WORDS = """
amount assistant choice chose chosen conversation date day decision detail favorite favourite few kind
number original place reason recently specific time topic type user value version
"""
_VAGUE = frozenset(map(_stem, _VAGUE_WORDS.split()))
