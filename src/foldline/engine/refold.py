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
        numbers = {n for n in then.view.by_number() if CHECKPOINT < n <= old.upto} - set(old.order)
        numbers = numbers or old.edits.keys() - {CHECKPOINT}
        earlier = planner_of(then)
        earlier.span = earlier.span_of(numbers)
        material = earlier.material(focus, prompt, old.upto)
        if not material.hidden:
            raise InputError("that rewrite shortened messages that may not be folded")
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
