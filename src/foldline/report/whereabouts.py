"""Whether the model could see a search hit at a call and, if not, what took it out of view."""

from typing import Literal

from msgspec import Struct

from foldline.codec import Json
from foldline.log.events import CHECKPOINT
from foldline.log.view import Entry
from foldline.recall.hits import Hit
from foldline.report.timeline import Call, Fold, Timeline


class Whereabouts(Struct, frozen=True):
    state: Literal["in view", "folded", "cut on arrival", "not yet said"]
    fold: Fold | None = None
    in_checkpoint: bool = False
    """The query stands word for word in the call's checkpoint."""

    def __str__(self) -> str:
        where = f"taken out by {self.fold.name} before call {self.fold.call}" if self.fold else self.state
        return f"{where}; the checkpoint has these words" if self.in_checkpoint else where

    def facts(self) -> Json:
        return {
            "state": self.state,
            "fold": self.fold and self.fold.number,
            "in_checkpoint": self.in_checkpoint,
        }


def whereabouts(timeline: Timeline, call: Call, hit: Hit, query: str) -> Whereabouts:
    number = int(hit.handle[1:].partition(".")[0])
    query = query.casefold()
    # A preview keeps whole lines, so it may show the line that matters and not the rest of its passage.
    passage = hit.text.casefold().strip()
    wanted = next((line for line in passage.split("\n") if query in line), passage)

    def says(entry: Entry, text: str) -> bool:
        return any(text in part.text.casefold() for part in entry.piece.read(timeline.history.wire).parts)

    def holds(entries: list[Entry]) -> bool:
        # The assistant's own words and calls are never shortened.
        own = (entry for entry in entries if entry.number == number)
        return any(
            not entry.edited or entry.piece.role == "assistant" or says(entry, wanted) for entry in own
        )

    if number > call.messages:
        return Whereabouts("not yet said")
    if holds(call.entries):
        return Whereabouts("in view")
    folds = (fold for fold in reversed(timeline.folds) if fold.stands_at(call.number))
    fold = next((fold for fold in folds if holds(fold.replaced)), None)
    quoted = any(entry.number == CHECKPOINT and says(entry, query) for entry in call.entries)
    return Whereabouts("folded" if fold else "cut on arrival", fold, quoted)
