"""What a session's owner can do to it, from code or from the command line."""

from foldline import tokens
from foldline.codec import decode, encode
from foldline.engine.journal import Journal
from foldline.errors import InputError
from foldline.fold.budget import Budget
from foldline.log.events import Pinned, Undone
from foldline.log.sections import sections_at
from foldline.settings import Settings


def undo(journal: Journal) -> bool:
    """Takes back the last rewrite, if there is one."""

    def change() -> bool:
        if journal.history.undoable is None:
            return False
        journal.add(Undone())
        return True

    return journal.transact(change)


def pin(journal: Journal, settings: Settings, name: str, text: str | None, handle: str | None) -> None:
    """Fills the slot `name` with text or a message, or with neither empties it."""
    name, text = decode(encode([name, text]))  # Half a character cannot be stored.
    if not name.strip() or len(name) > 80 or any(character in name for character in "[]\n"):
        raise InputError("a pin's name must be one line of 1 to 80 characters, without brackets")
    if text and handle:
        raise InputError("pin either text or a handle, not both")

    def change() -> None:
        history = journal.history
        event = Pinned(name, text or "")
        if handle:
            sections = sections_at(history, handle, len(history.messages))
            if not sections:
                raise InputError(f"there is no {handle} in this session")
            number = int(handle[1:].partition(".")[0])
            if any(entry.number == number for entry in history.view):
                event = Pinned(name, number=number)
            else:
                # Its step is folded. It comes back as a quotation that says where it is from.
                event = Pinned(name, "\n".join(f"(quoted from {s.source}) {s.text}" for s in sections))
        budget = Budget(history, settings, history.frame)
        room = min(settings.checkpoint_tokens, budget.usable // 4)
        size = sum(tokens.count(pinned.text) for pinned in (history.pins | {name: event}).values())
        if size > room:
            raise InputError(f"the pins would take {size:,} tokens, and there is room for {room:,}")
        journal.add(event)

    journal.transact(change)
