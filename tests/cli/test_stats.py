import pytest

from foldline.testing import Call, Provider, Reply
from tests.agents import Agent, busy, client_for, sdk, summaries, work_of
from tests.cli.commands import MODEL, foldline, record


def stats(*session):
    return foldline("stats", *session, "--json").json


def test_a_session_that_was_left_alone_saves_nothing():
    with (
        Provider(script=busy) as provider,
        client_for("serve", "anthropic", provider, recall=False) as client,
    ):
        Agent("anthropic", client, model=MODEL).work(4)
    totals = stats()
    assert totals["tokens"]["request"] > 0 and totals["dollars"]["request"] > 0
    assert totals["tokens"]["saved"] == 0 and totals["dollars"]["saved"] == pytest.approx(0)


def test_the_baseline_is_what_the_agent_really_pays_without_foldline():
    with Provider(window=200_000, script=busy) as provider:
        with client_for("serve", "anthropic", provider, window=12_000, background=False) as client:
            Agent("anthropic", client, model=MODEL).work(30)
        folded, dollars = stats(), 0
        with sdk("anthropic", provider.url) as client:
            agent = Agent("anthropic", client, model=MODEL)
            for _ in range(30):
                usage = agent.step().reply["usage"]
                prices = {"input": 3, "cache_read_input": 0.3, "cache_creation_input": 3.75, "output": 15}
                dollars += sum(usage[f"{kind}_tokens"] * price for kind, price in prices.items()) / 1e6
    assert folded["folds"] >= 2 and folded["tokens"]["summary"] > sum(r.tokens for r in summaries(provider))
    assert folded["dollars"]["uncompacted"] == pytest.approx(dollars, rel=0.05)
    for figures in (folded["tokens"], folded["dollars"]):
        spent = figures["request"] + figures["summary"] + figures["recall"]
        assert figures["saved"] == pytest.approx(figures["uncompacted"] - spent)


def test_recall_rounds_are_charged():
    def script(request):
        return (
            Reply("Found.") if request.results else Reply(calls=[Call("foldline_search", {"query": "login"})])
        )

    with Provider(script=script) as provider, client_for("serve", "chat", provider) as client:
        Agent("chat", client, model=MODEL).step()
    totals = stats()
    assert totals["calls"] == 1 and totals["tokens"]["recall"] > work_of(provider)[1].tokens
    assert totals["dollars"]["saved"] < -totals["dollars"]["recall"] < 0


def test_calls_that_a_branch_shares_count_once():
    with Provider(script=busy) as provider, client_for("serve", "chat", provider) as client:
        agent = Agent("chat", client).work(5)
        agent.messages = agent.messages[:5]
        agent.say("Try another way.").step()
    assert (stats()["sessions"], stats()["calls"], stats("last")["calls"]) == (2, 6, 1)


def test_a_call_that_failed_and_was_sent_again_is_charged_once():
    replies = iter([Reply("Slow down", status=429, headers={"retry-after-ms": "1"}), Reply("Done.")])
    with (
        Provider(script=lambda _: next(replies)) as provider,
        client_for("serve", "chat", provider) as client,
    ):
        Agent("chat", client.with_options(max_retries=1)).step()
    assert (len(provider.requests), stats()["calls"]) == (2, 1)


def test_estimates_and_unknown_prices_are_owned_up_to():
    record(model="home-made")
    totals, text = stats(), foldline("stats").out
    assert totals["dollars"]["saved"] is None and totals["tokens"]["summary"] > 0
    assert "estimated" in text and "price is unknown for 24 calls" in text
