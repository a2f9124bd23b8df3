"""What every reader returns."""

from collections import Counter
from dataclasses import dataclass

from foldline.codec import Json


@dataclass(frozen=True)
class Transcript:
    name: str
    format: str
    """The wire format of `messages`: "chat", "responses" or "anthropic"."""
    params: Json
    """The request body without its messages, as far as it is known."""
    messages: list[Json]
    notes: tuple[str, ...] = ()
    """What was left out or repaired."""


class Notes(Counter[str]):
    """How often each repair was made."""

    def lines(self) -> tuple[str, ...]:
        return tuple(f"{repair}: {times}" for repair, times in self.items() if times)


def known(**params: object) -> Json:
    return {name: value for name, value in params.items() if value}
