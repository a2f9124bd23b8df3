"""The checkpoint's index: files, commands and the identifiers most likely to be needed again."""

import re
from heapq import nlargest
from itertools import islice
from math import log

from foldline import tokens
from foldline.fold.ledger import Action, Ledger, Sighting, identifiers_in

_FILES_SHARE, _COMMANDS_SHARE = 0.15, 0.10
_SUBJECT_CHARACTERS = 30
_COMMAND_CHARACTERS = 200
_FILE_PATH = re.compile(r"/[\w.-]+\.\w{1,4}$")
_DIGIT = re.compile(r"\d")


def build_index(ledger: Ledger, shown: str, shown_numbers: set[int], budget: int, handles: bool) -> str:
    """`shown` is the text that stays in view: what it holds need not be listed."""

    def label(action: Action) -> str:
        return f" ({action.handle})" if handles else ""

    files = list(islice(reversed(ledger.files.values()), 200))
    files.sort(key=lambda action: not action.changed)
    file_lines = [f"{'changed' if a.changed else 'read'} {a.subject}{label(a)}" for a in files]
    commands = (a for a in islice(reversed(ledger.commands.values()), 100) if a.number not in shown_numbers)
    command_lines = [
        f"{a.tool} {a.subject[:_COMMAND_CHARACTERS]} → {a.outcome or 'no result'}{label(a)}" for a in commands
    ]
    blocks = {
        "Files:": _within(file_lines, int(budget * _FILES_SHARE)),
        "Commands, latest first:": _within(command_lines, int(budget * _COMMANDS_SHARE)),
    }
    listed = "\n".join(line for lines in blocks.values() for line in lines)
    remaining = budget - tokens.count(listed) - 20
    blocks["Identifiers, by where they appeared:"] = _identifier_lines(
        ledger, f"{listed}\n{shown}", remaining, handles
    )
    return "\n".join(line for title, lines in blocks.items() if lines for line in (title, *lines))


def _within(lines: list[str], budget: int) -> list[str]:
    kept = []
    for line, count in zip(lines, tokens.count_each(lines), strict=True):
        budget -= count + 1
        if budget < 0:
            break
        kept.append(line)
    return kept


def _identifier_lines(ledger: Ledger, shown: str, budget: int, handles: bool) -> list[str]:
    visible = set(identifiers_in(shown))
    odds = {w: _log_odds(w, s, ledger.upto) for w, s in ledger.identifiers.items() if w not in visible}
    likeliest = nlargest(budget, odds, key=odds.__getitem__)
    costs = dict(zip(likeliest, tokens.count_each([f" {word}" for word in likeliest]), strict=True))
    groups: dict[str, tuple[str, list[str]]] = {}
    listed = " ".join(visible)
    for word in sorted(likeliest, key=lambda word: 0.5 * log(costs[word]) - odds[word]):
        cost = costs[word]
        if cost > budget or word in listed:
            continue
        source = ledger.identifiers[word].source
        place = source.subject if source.is_file else f"{source.tool} {source.subject[:_SUBJECT_CHARACTERS]}"
        heading = ""
        if place not in groups:
            name = "/".join(place.split("/")[-2:]) if source.is_file else place.strip()
            heading = f"{name} ({source.handle}):" if handles else f"{name}:"
            cost += tokens.count(heading) + 1
        if cost <= budget:
            budget -= cost
            groups.setdefault(place, (heading, []))[1].append(word)
            listed += f" {heading} {word}"
    return [" ".join((heading, *words)) for heading, words in groups.values()]


def _log_odds(word: str, sighting: Sighting, now: int) -> float:
    """That a coming tool call uses the word. The weights are a logistic fit to recorded coding sessions."""
    shape = -1.7 if "://" in word else 0.6 if _FILE_PATH.search(word) else -0.8 if "/" in word else 0.0
    return (
        0.85 * log(1 + sighting.uses)
        - 0.8 * log(5 + now - sighting.last)
        - 0.15 * log(sighting.crowd)
        - 0.6 * bool(_DIGIT.search(word))
        + shape
    )
