"""One session as the viewer reads it. Each text stands once, as an item, and all else refers to items."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import get_args

from msgspec import Struct, structs

from foldline import tokens
from foldline.codec import Json
from foldline.log.view import Entry
from foldline.models import Model
from foldline.report.catalogue import overview
from foldline.report.content import Block, Kind, Reader
from foldline.report.costs import Bill, bills, summaries
from foldline.report.exports import fold_json
from foldline.report.lines import lines_of
from foldline.report.timeline import Call, Fold, Timeline
from foldline.store import SessionRow
from foldline.wire.format import Usage
from foldline.wire.frame import Frame


class Figure(Struct, frozen=True):
    """One of the few numbers at the top of the page."""

    label: str
    value: str
    note: str


class _Item(Struct, frozen=True):
    number: int | None
    """None for a part of the request that is not a message."""
    tokens: int
    blocks: list[Block]


def dataset(row: SessionRow, timeline: Timeline, figures: Sequence[Figure], remark: str) -> Json:
    items = _Items(timeline)
    billed = list(bills(timeline)) or [Bill(timeline.upcoming(), Model())]
    priced = all(bill.prices.input_price is not None for bill in billed)
    extras = _summary_costs(timeline, priced)
    calls = [
        _call(bill, priced, extras[bill.call.number]) | {"frame": items.of_frame(bill.call.frame)} | placed
        for bill, placed in zip(billed, items.place([bill.call for bill in billed]), strict=True)
    ]
    notes = (line for line in lines_of(timeline) if not line.routine)
    return {
        "overview": overview(row, timeline.history),
        "figures": figures,
        "remark": remark,
        "priced": priced,
        "calls": calls,
        "folds": [_fold(fold, items) for fold in timeline.folds],
        "notes": [{"call": line.call, "what": line.what, "detail": line.detail} for line in notes],
        "runs": items.runs,
        "items": items.items,
    }


class _Items:
    """Item n - 1 is message n as the client gave it."""

    def __init__(self, timeline: Timeline) -> None:
        self.items: list[_Item] = []
        self.runs: list[list[int]] = []
        self._reader = Reader(timeline.history.wire)
        self._known: dict[object, int] = {}
        self._frames: dict[object, list[int]] = {}
        for number, message in enumerate(timeline.history.messages, 1):
            self.of_entry(Entry(number, message.piece))

    def of_entry(self, entry: Entry) -> int:
        key = (entry.number, entry.piece.raw)
        if key not in self._known:
            self._add(key, _Item(entry.number, entry.piece.tokens, self._reader.blocks(entry)))
        return self._known[key]

    def of_frame(self, frame: Frame) -> list[int]:
        key = (*frame.fields.items(), frame.lead)
        if key not in self._frames:
            self._frames[key] = list(map(self._of_block, self._reader.frame_blocks(frame)))
        return self._frames[key]

    def place(self, calls: Sequence[Call]) -> Iterator[Json]:
        """Each call's messages, as the start of a run of items, and its size by kind of content."""
        sizes = dict.fromkeys(get_args(Kind), 0.0)
        for previous, call in zip([None, *calls], calls, strict=False):
            if previous is None or previous.run is not call.run:
                self.runs.append([])
                sizes = dict.fromkeys(sizes, 0.0)
            run = self.runs[-1]
            for entry in call.run[len(run) : call.length]:
                run.append(self.of_entry(entry))
                item = self.items[run[-1]]
                characters = sum(len(block.text) + 1 for block in item.blocks)
                for block in item.blocks:
                    sizes[block.kind] += item.tokens * (len(block.text) + 1) / characters
            whole = sizes | {"instructions": sizes["instructions"] + call.frame.tokens}
            scale = call.tokens / sum(whole.values())
            kinds = {kind: round(size * scale) for kind, size in whole.items()}
            yield {"run": len(self.runs) - 1, "length": call.length, "kinds": kinds}

    def _of_block(self, block: Block) -> int:
        if block not in self._known:
            # Tools and parameters are indented here, and were not when they were sent.
            size = tokens.count(block.text) if block.label == "instructions" else 0
            self._add(block, _Item(None, size, [block]))
        return self._known[block]

    def _add(self, key: object, item: _Item) -> None:
        self._known[key] = len(self.items)
        self.items.append(item)


def _call(bill: Bill, priced: bool, extra: float) -> Json:
    call, usage = bill.call, bill.usage
    cached = _cost(bill.prices, Usage(usage.cached, usage.cached), priced)
    return {
        "time": call.event.time,
        "tokens": call.tokens,
        "uncompacted": call.uncompacted,
        "window": call.event.window,
        "messages": call.messages,
        "hits": usage.cached / usage.input if usage.input and not bill.estimated else None,
        "billed": bool(usage.input),
        "costs": {
            "cached": cached,
            "fresh": _cost(bill.prices, usage, priced) - cached,
            "own": _cost(bill.prices, bill.rounds, priced) + extra,
        },
        "reply": call.answer.text if call.answer else "",
    }


def _fold(fold: Fold, items: _Items) -> Json:
    return fold_json(fold) | {
        "replaced": list(map(items.of_entry, fold.replaced)),
        "checkpoint": items.of_entry(fold.checkpoint) if fold.checkpoint else None,
    }


def _summary_costs(timeline: Timeline, priced: bool) -> defaultdict[int, float]:
    """Each is shown with the call that follows it."""
    costs = defaultdict[int, float](float)
    starts = [call.position for call in timeline.calls]
    for position, attempt in summaries(timeline):
        cost = (attempt.cost or 0.0) if priced else _cost(Model(), attempt.usage, False)
        costs[min(bisect(starts, position) + 1, len(starts))] += cost
    return costs


def _cost(prices: Model, usage: Usage, priced: bool) -> float:
    """In dollars or, without a price, in uncached input tokens."""
    return (prices if priced else structs.replace(prices, input_price=1e6)).cost(usage) or 0.0
