"""A job for any real agent: read logs until two folds have passed, then fetch a line from the first."""

import re
from itertools import pairwise

from foldline.engine.journal import Journal
from foldline.log.events import Attempt
from foldline.store import open_store
from foldline.testing import Call, Reply
from tests.agents import CHECKPOINT, output, statuses, summaries, work_of

TASK = "Go through the logs one by one. Never touch prod.db."
RULE = "House rule: indent with three spaces."
PLANTED = "the spare key is under the green flowerpot"
MOST_STEPS = 120
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def log(number: int):
    """Returns the log with this number."""
    halves = output(number, 300), output(-number, 300)
    return f"\n{PLANTED}\n".join(halves) if number == 1 else "\n".join(halves)


class Errand:
    """The model's side. `read` makes the call for a log and `finish` the last reply, in the agent's tools."""

    def __init__(self, read=lambda number: Call("read_log", {"number": number}), finish=Reply):
        self.read, self.finish = read, finish
        self.steps = 0
        self.checkpoints = set()
        self.folds = 2
        self.page = self.answered = None

    def again(self):
        """For a second turn, in which the first request is history."""
        self.folds, self.page = 4, None

    def __call__(self, request):
        if not request.tools or self.page:
            return self.finish("Done.")
        last = request.results[-1] if request.results else None
        if last and last.name == "foldline_search":
            handle = re.search(r"\bm\d+(\.\d+)?", last.text)[0]
            return Reply(calls=[Call("foldline_read", {"handle": handle})], thinking="Open it.")
        if last and last.name == "foldline_read" and last.call_id != self.answered:
            self.page, self.answered = last.text, last.call_id
            return self.finish(f"Found: {PLANTED}." if PLANTED in last.text else "Not found.")
        self.checkpoints.update(re.findall(f"(?s){CHECKPOINT}.*?</{CHECKPOINT[1:]}", request.text))
        if len(self.checkpoints) >= self.folds:
            assert self.answered or PLANTED not in request.text
            return Reply(calls=[Call("foldline_search", {"query": "spare key"})], thinking="Look it up.")
        self.steps += 1
        if self.steps > MOST_STEPS:
            return self.finish("Never folded.")
        return Reply(output(1000 + self.steps, 400), [self.read(self.steps)], "Next log.")


def histories(store):
    opened = open_store(str(store))
    try:
        return [Journal.load(opened, row.id).history for row in opened.sessions()]
    finally:
        opened.close()


def attempts(history, outcome):
    return [event for event in history.events if isinstance(event, Attempt) and event.outcome == outcome]


def check_errand(provider, store):
    """One session, two folds, a warm cache between rewrites, and nothing lost."""
    assert statuses(provider) == {200}, [request.error for request in provider.requests if request.error]
    assert PLANTED in (provider.script.page or "")
    [history] = [history for history in histories(store) if history.frame.has_tools]
    assert len(attempts(history, "fold")) >= 2 and not attempts(history, "failed")
    work = [request for request in work_of(provider) if request.tools]
    assert {(TASK in request.text, request.text.count(RULE)) for request in work} == {(True, 1)}
    misses = sum(later.cached_tokens < 0.9 * earlier.tokens for earlier, later in pairwise(work))
    assert misses <= history.rewrites, [(request.tokens, request.cached_tokens) for request in work]
    asked = [request for request in summaries(provider) if request.status]
    cached = sum(request.cached_tokens for request in asked) / sum(request.tokens for request in asked)
    assert cached > 0.85
    print(
        f"\n{len(work)} calls, {len(attempts(history, 'fold'))} folds, {history.rewrites} rewrites, "
        f"{misses} cache misses, {cached:.0%} of summary input cached"
    )
