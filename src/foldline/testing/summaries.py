"""A summariser that knows nothing, so that no strategy gets recall for free."""

from itertools import cycle, islice

from foldline import tokens as counting

# Each word is one token after a space.
_WORDS = ("the", "work", "went", "on", "as", "before", "and", "there", "is", "little", "more", "to", "add")


def headings(instruction: str) -> list[str]:
    """The Markdown `## ` headings that an instruction lists, once each."""
    lines = (line.strip() for line in instruction.splitlines())
    return list(dict.fromkeys(line for line in lines if line.startswith("## ")))


def scripted_summary(instruction: str, tokens: int = 1200) -> str:
    """Fills each heading of `instruction` with fact-free text, about `tokens` in all."""
    sections = headings(instruction) or ["## Summary"]
    spare = tokens - counting.count(_filled(sections, [1] * len(sections)))
    each, rest = divmod(max(spare, 0), len(sections))
    return _filled(sections, [1 + each + (place < rest) for place in range(len(sections))])


def _filled(sections: list[str], lengths: list[int]) -> str:
    return "\n\n".join(
        f"{heading}\n{' '.join(islice(cycle(_WORDS), length))}."
        for heading, length in zip(sections, lengths, strict=True)
    )
