"""Reshaping and spilling results before they are first sent, and trimming them at a rewrite."""

from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct

from foldline import tokens
from foldline.log.events import Edits
from foldline.log.history import History
from foldline.log.sections import Section, sections_of
from foldline.log.steps import Step, steps_of
from foldline.log.view import Entry
from foldline.recall.tools import READ, SEARCH
from foldline.settings import Settings
from foldline.shrink.editor import Change, edit, media_marker
from foldline.shrink.preview import preview
from foldline.shrink.reshape import reshape
from foldline.wire.parts import Part

_PREVIEW_SHARE = 0.375
_SMALLEST_RESHAPED = 100


class SpillLimits(Struct, frozen=True):
    result: int
    source_file: int
    """An agent reads a source file in order to quote it, so a preview of one is soon fetched again."""
    step: int
    """For a step with a large source file. Any other may take twice `result`."""


class Shrinker:
    def __init__(self, history: History, settings: Settings, handles: bool) -> None:
        self._history = history
        self._settings = settings
        self._handles = handles

    def spill(self, arrivals: Sequence[Entry], limits: SpillLimits, extracts: Mapping[str, str]) -> Edits:
        """`extracts` holds what a model took out of results, by handle."""
        edits: Edits = {}
        for step in steps_of(arrivals):
            results = [entry for entry in step if entry.piece.role == "result"]
            if self._may_change(results, limits.result) and (
                texts := self._first_forms(results, limits, extracts)
            ):
                edits |= edit(self._history, results, _by_handle(texts))
        return edits

    def trim(
        self, entries: Iterable[Entry], size: int, *, forced: bool = False, words: bool = False
    ) -> Edits:
        """Cuts results to `size` tokens and replaces images. With `words`, the user's text is cut too."""

        def change(section: Section, part: Part) -> str | None:
            if part.kind == "media":
                return media_marker(self._handle(section))
            if (part.kind == "text" and not words) or (self._is_exempt(section) and not forced):
                return None
            if len(part.text) <= size or (before := tokens.count(part.text)) <= size:
                return None
            rule = self._settings.rule_for(section.tool)
            filtered = bool(rule.fields or rule.extract)
            text = part.text if filtered else section.part.text
            cut = preview(text, size, self._handle(section), errors=size > 500, original=not filtered)
            return cut if tokens.count(cut) < before else None

        large = (entry for entry in entries if entry.piece.tokens > size or entry.piece.has_media)
        return edit(self._history, large, change)

    def drop_media(self, entries: Iterable[Entry]) -> Edits:
        return self.trim((entry for entry in entries if entry.piece.has_media), 2**62)

    def wanting_extraction(self, arrivals: Iterable[Entry]) -> list[tuple[Section, str]]:
        if not self._settings.has_tool_rules:
            return []
        return [
            (section, wanted)
            for section in self._results(arrivals)
            if (wanted := self._settings.rule_for(section.tool).extract) and not self._is_exempt(section)
        ]

    def is_pinned(self, step: Step) -> bool:
        pinned = {pin.number for pin in self._history.pins.values()} - {0}
        if any(entry.number in pinned for entry in step):
            return True
        return self._settings.has_tool_rules and any(
            self._settings.rule_for(part.name).pin
            for entry in step
            if entry.piece.calls
            for part in entry.piece.read(self._history.wire).of("call")
        )

    def _may_change(self, results: Sequence[Entry], limit: int) -> bool:
        """A quick test that spares most steps from being parsed."""
        return (
            self._settings.has_tool_rules
            or sum(entry.piece.tokens for entry in results) > limit
            or any(e.piece.tokens > _SMALLEST_RESHAPED and b'{\\"' in e.piece.raw for e in results)
        )

    def _first_forms(
        self, results: Sequence[Entry], limits: SpillLimits, extracts: Mapping[str, str]
    ) -> dict[str, str]:
        sections = [
            section
            for section in self._results(results)
            if not self._is_exempt(section) and not section.tool.endswith((READ, SEARCH))
        ]
        forms = [self._reshaped(section, limits.result, extracts) for section in sections]
        sizes = tokens.count_each(forms)
        wanted = [
            size
            if size <= limits.result or (size <= limits.source_file and section.is_source_file)
            else int(limits.result * _PREVIEW_SHARE)
            for section, size in zip(sections, sizes, strict=True)
        ]
        has_source = max(wanted, default=0) > limits.result
        share = fair_share(wanted, limits.step if has_source else 2 * limits.result)
        texts = {}
        for section, form, size, budget in zip(sections, forms, sizes, wanted, strict=True):
            if size > min(budget, share):
                original = form is section.part.text
                form = preview(form, int(min(budget, share)), self._handle(section), original=original)
            if form is not section.part.text:
                texts[section.handle] = form
        return texts

    def _reshaped(self, section: Section, limit: int, extracts: Mapping[str, str]) -> str:
        rule, text = self._settings.rule_for(section.tool), section.part.text
        source = f"; foldline_read {section.handle} has the whole result" if self._handles else ""
        if section.handle in extracts:
            return f"{extracts[section.handle]}\n[extracted by a model{source}]"
        oversized = len(text) > limit and tokens.count(text) > limit
        shaped = reshape(text, fields=rule.fields, table=rule.table, oversized=oversized)
        if shaped is None:
            return text
        return f"{shaped}\n[other fields omitted{source}]" if rule.fields else shaped

    def _results(self, entries: Iterable[Entry]) -> list[Section]:
        numbers = dict.fromkeys(entry.number for entry in entries if entry.piece.role == "result")
        sections = (section for number in numbers for section in sections_of(self._history, number))
        return [section for section in sections if section.part.kind == "result" and section.part.key]

    def _is_exempt(self, section: Section) -> bool:
        rule = self._settings.rule_for(section.tool)
        message = section.handle.partition(".")[0]
        return (
            rule.verbatim or rule.pin or any(message == f"m{p.number}" for p in self._history.pins.values())
        )

    def _handle(self, section: Section) -> str | None:
        return section.handle if self._handles else None


def _by_handle(texts: Mapping[str, str]) -> Change:
    return lambda section, _: texts.get(section.handle)


def fair_share(sizes: Sequence[int], total: float) -> float:
    """The largest cap under which `sizes` add up to at most `total`. Small items stay whole."""
    for position, size in enumerate(sorted(sizes)):
        if size * (len(sizes) - position) > total:
            return total / (len(sizes) - position)
        total -= size
    return float("inf")
