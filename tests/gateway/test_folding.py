from foldline.testing import Provider
from tests.agents import (
    CHECKPOINT,
    Agent,
    busy,
    client_for,
    each_way,
    statuses,
    streamed_or_not,
    summaries,
    work_of,
)
from tests.testing.clients import each_format


@each_way
@each_format
@streamed_or_not
def test_an_agent_runs_far_past_its_window(way, format, stream):
    with Provider(window=12_000, script=busy) as provider:
        with client_for(way, format, provider, window=12_000) as client:
            Agent(format, client, "Never touch prod.db.", stream).work(40)
    last = work_of(provider)[-1]
    assert statuses(provider) == {200}
    assert len(work_of(provider)) == 40
    assert CHECKPOINT in last.text and "Never touch prod.db." in last.text
    asked = [request for request in summaries(provider) if request.status]
    assert len(asked) >= 2
    assert sum(r.cached_tokens for r in asked) > 0.85 * sum(r.tokens for r in asked)
