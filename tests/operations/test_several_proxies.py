"""A session whose requests alternate between proxies is served as one proxy would serve it."""

from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from itertools import cycle
from zlib import crc32

import pytest

from foldline.store import open_store
from foldline.testing import Gate, Provider, Reply
from foldline.testing.summaries import scripted_summary
from tests.agents import Agent, busy, output, sdk, serving, summaries, work_of
from tests.operations.rig import WINDOW, histories, outcomes
from tests.store.locations import eventually
from tests.testing.clients import each_format

STEPS = 60


class Summariser:
    """Holds each summary back until it is let through."""

    def __init__(self, fails=False):
        self.gates, self._fails = [], fails

    def __call__(self, request):
        self.gates.append(gate := Gate())
        if self._fails:
            return Reply("Down.", status=500, gate=gate)
        return Reply(scripted_summary(request.last_user_text), gate=gate)

    def finish(self, store, session):
        for gate in self.gates:
            gate.open()
        return not store.is_leased(session)


def steady(request):
    """The provider's own ids count its requests, among which a background summary comes early or late."""
    reply = busy(request)
    return replace(reply, calls=[replace(reply.calls[0], id=f"call_{crc32(request.raw)}")])


def served(format, location, proxies, lag=None, fails=False):
    """The views sent and the summaries paid for. In the background, a summary takes `lag` steps."""
    summariser = Summariser(fails)
    options = {} if lag is None else {"summariser": summariser}
    settings = {"window": 2 * WINDOW, "store": location, "background": lag is not None}
    with ExitStack() as stack:
        provider = stack.enter_context(Provider(2 * WINDOW, steady, **options))
        urls = [stack.enter_context(serving(provider.url, **settings)).url for _ in range(proxies)]
        clients = cycle([stack.enter_context(sdk(format, url)) for url in urls])
        store = stack.enter_context(closing(open_store(location)))
        agent, waited = Agent(format, None), 0
        for number in range(STEPS):
            agent.client = next(clients)
            agent.step(output(number, 600 if number % 3 else 100))
            (session,) = store.sessions()
            # A proxy that waited takes the lease for an instant, to learn that the work is done.
            waited = waited + 1 if store.is_leased(session.id) else 0
            if waited and waited > lag:
                eventually(partial(summariser.finish, store, session.id))
                waited = 0
        if proxies == 1:
            store.forget([session.id])
    return [request.raw for request in work_of(provider)], len(summaries(provider))


@each_format
def test_two_proxies_send_the_views_of_one(location, format):
    views, paid = served(format, location, 1)
    assert paid >= 2
    assert served(format, location, 2) == (views, paid)


@pytest.mark.parametrize("lag", [0, 1, 3])
def test_a_summary_under_way_in_one_proxy_is_not_paid_for_by_the_other(location, lag):
    views, paid = served("chat", location, 1, lag)
    assert paid >= 2
    assert served("chat", location, 2, lag) == (views, paid)
    assert "superseded" not in outcomes(histories(location)[0])


def test_a_summary_that_fails_in_one_proxy_makes_the_other_back_off_too(location):
    assert served("chat", location, 1, 1, fails=True) == served("chat", location, 2, 1, fails=True)
