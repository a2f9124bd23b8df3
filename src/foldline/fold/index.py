"""The checkpoint's index: files, commands and the identifiers most likely to be needed again."""

from heapq import nlargest
from itertools import islice
from math import log

from foldline import tokens
from foldline.fold.ledger import Action, Ledger, Sighting

_FILES_SHARE, _COMMANDS_SHARE = 0.15, 0.06
_SUBJECT_CHARACTERS = 60


def build_index(ledger: Ledger, shown: str, shown_numbers: set[int], budget: int, handles: bool) -> str:
    """`shown` is the text that stays in view: what it holds need not be listed."""

    def label(action: Action) -> str:
        return f" ({action.handle})" if handles else ""

    files = list(islice(reversed(ledger.files.values()), 200))
    files.sort(key=lambda action: not action.changed)
    file_lines = [f"{'changed' if a.changed else 'read'} {a.subject}{label(a)}" for a in files]
    commands = (a for a in islice(reversed(ledger.commands.values()), 100) if a.number not in shown_numbers)
    command_lines = [f"{a.tool} {a.subject[:100]} → {a.outcome or 'no result'}{label(a)}" for a in commands]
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
    now = ledger.upto
    ranked = nlargest(budget // 2, ledger.identifiers.items(), key=lambda item: _worth(item[0], item[1], now))
    groups: dict[str, tuple[str, list[str]]] = {}
    listed = ""
    for (word, sighting), cost in zip(ranked, tokens.count_each([f" {w}" for w, _ in ranked]), strict=True):
        if budget < 4:
            break
        if word in listed or word in shown:
            continue
        source = sighting.source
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


def _worth(word: str, sighting: Sighting, now: int) -> float:
    return (
        log(1 + sighting.mentions)
        + 2 * log(1 + sighting.uses)
        - log(5 + now - sighting.last)
        - log(len(word))
    )
