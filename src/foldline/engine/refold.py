"""Folding the span of the last fold again, with another prompt or focus."""

from foldline.engine.job import Job
from foldline.engine.journal import Journal
from foldline.errors import InputError
from foldline.flow import Flow, work
from foldline.fold.budget import Budget
from foldline.fold.checkpoint import Writer
from foldline.fold.planner import Planner
from foldline.fold.prompt import prompt_version
from foldline.fold.summary import Ask
from foldline.log.events import CHECKPOINT, Attempt, Rewrite, Undone
from foldline.log.history import History
from foldline.log.steps import steps_of
from foldline.settings import Settings


def refold(
    journal: Journal, settings: Settings, ask: Ask, focus: str | None, prompt: str | None, *, handles: bool
) -> Flow[Attempt | None]:
    """The summariser sees what it saw then. The old fold is undone only as the new one lands."""

    def planner_of(history: History) -> Planner:
        return Planner(Budget(history, settings, history.frame), Writer(), "manual", handles)

    def plan() -> Job:
        history, old = journal.history, journal.history.undoable
        if old is None:
            raise InputError("there is no fold to do again")
        position = next(position for position, event in enumerate(history.events) if event is old)
        then = History(history.wire, history.events[:position])
        numbers = _steps_touched(then, old)
        earlier = planner_of(then)
        if numbers:
            earlier.span = earlier.span_of(numbers)
        if not (numbers and earlier.span.hidden):
            raise InputError(f"that {old.measure} touched nothing that a summary may replace")
        material = earlier.material(focus, prompt, old.upto)
        upto = max(entry.number for entry in (*material.seen, *material.hidden))

        def finish(summary: str) -> tuple[Planner, Rewrite | None]:
            now = planner_of(History(history.wire, [*journal.history.events, Undone()]))
            rewrite = now.fold(summary, "fold", now.span_of(numbers), upto)
            if rewrite:
                journal.add(Undone())
            return now, rewrite

        version = prompt_version(prompt or settings.summary_prompt)
        return Job(
            journal, Budget(history, settings, history.frame), "manual", material, version, ask, finish
        )

    job = yield from work(lambda: journal.transact(plan))
    yield from job.start()
    yield from job.wait()
    return job.attempt


def _steps_touched(then: History, rewrite: Rewrite) -> set[int]:
    """The messages of each step that the rewrite hid or, if it hid none, shortened."""
    entries = [entry for entry in then.view if entry.number != CHECKPOINT]
    hidden = {entry.number for entry in entries if entry.number <= rewrite.upto} - set(rewrite.order)
    touched = hidden or rewrite.edits.keys()
    steps = (step for step in steps_of(entries) if any(entry.number in touched for entry in step))
    return {entry.number for step in steps for entry in step}
