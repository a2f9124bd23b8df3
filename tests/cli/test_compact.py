import pytest

from foldline import Session
from foldline.testing import Provider, Reply
from tests.agents import CHECKPOINT, summaries
from tests.cli.commands import NEEDLE, foldline, on_disk, record, stored_events, traces_of

PROMPT = "## Plan\nWhat is left to do."


@pytest.fixture
def provider():
    def plan(request):
        return Reply("## Plan\nkeep on looking")

    with Provider(script=plan, summariser=plan) as provider:
        yield provider


def view():
    return foldline("show", "last", "next").out


def folds():
    return [line["fold"] for line in foldline("log", "--json").json if "fold" in line]


def test_without_an_endpoint_it_says_that_it_made_a_digest():
    record(steps=8)
    outcome = foldline("compact", "last", "--focus", "the turbine")
    assert "Made digest 1" in outcome.out and "--endpoint" in outcome.err and "no effect" in outcome.err
    assert CHECKPOINT in view() and NEEDLE not in view()


def test_an_endpoint_is_given_the_focus_and_a_key_that_is_not_stored(monkeypatch):
    record(steps=8)
    monkeypatch.setenv("FOLDLINE_API_KEY", "dummy-key-4821")
    with Provider() as provider:
        made = foldline(
            "compact", "last", "--focus", "the turbine", "--endpoint", provider.url, "--json"
        ).json
    (request,) = summaries(provider)
    assert "the turbine" in request.last_user_text and NEEDLE in request.text
    assert request.headers["authorization"] == "Bearer dummy-key-4821"
    assert not on_disk(traces_of("dummy-key-4821"))
    assert made["committed"] and made["fold"]["measure"] == "fold" and "## Next step" in view()


def test_a_prompt_can_be_tried_without_committing_it(provider, tmp_path):
    record(steps=8)
    before = stored_events()
    (tmp_path / "prompt.md").write_text(PROMPT)
    outcome = foldline(
        "compact", "last", "--prompt-file", tmp_path / "prompt.md", "--dry-run", "--endpoint", provider.url
    )
    assert "keep on looking" in outcome.out and "Nothing was changed" in outcome.out
    assert stored_events() == before


def test_an_earlier_fold_is_compared_with_another_summary_of_the_same_span(provider):
    record(steps=40)
    before = stored_events()
    again = ["compact", "last", "--again", 1, "--prompt", PROMPT, "--endpoint", provider.url]
    compared = foldline(*again, "--dry-run", "--json").json
    assert compared["fold"]["span"] == compared["earlier"]["span"]
    assert "## Next step" in compared["earlier"]["summary"]
    assert compared["fold"]["summary"] == "## Plan\nkeep on looking"
    assert NEEDLE in provider.requests[0].text and "part_30" not in provider.requests[0].text
    refused = foldline(*again)
    assert refused.code == 2 and "later folds" in refused.err
    assert stored_events() == before


def test_a_trim_can_be_replaced_by_a_summary(provider):
    record(steps=14, strategy="mask")
    assert [fold["measure"] for fold in folds()] == ["trim"]
    made = foldline("compact", "last", "--again", 1, "--prompt", PROMPT, "--endpoint", provider.url, "--json")
    assert made.json["fold"]["measure"] == "fold" and NEEDLE in provider.requests[0].text
    assert "keep on looking" in view()


def test_the_last_fold_is_replaced_and_later_messages_and_pins_stay(provider):
    record()
    foldline("pin", "last", "rule", "Never deploy on Friday.")
    old, tail = folds()[-1], view().rpartition("</foldline-checkpoint>")[2]
    outcome = foldline(
        "compact", "last", "--again", old["number"], "--prompt", PROMPT, "--endpoint", provider.url
    )
    assert "## Next step" in outcome.out and "keep on looking" in outcome.out
    *_, undone, new = folds()
    assert undone["undone"] and new["span"] == old["span"]
    assert "keep on looking" in view() and "Never deploy on Friday." in view() and view().endswith(tail)


@pytest.mark.parametrize("again", [[], ["--again", 1]], ids=["new", "again"])
def test_a_failed_summary_leaves_the_view_as_it_was(again):
    record(steps=16)
    before = view()
    with Provider(summariser=lambda _: Reply("Bad key", status=401)) as provider:
        outcome = foldline("compact", "last", *again, "--endpoint", provider.url)
    assert outcome.code == 3 and "401" in outcome.err
    assert view() == before


def test_nothing_to_fold_exits_with_1():
    with Session("short") as session:
        session.append({"role": "user", "content": "Hello."})
    outcome = foldline("compact", "short")
    assert outcome.code == 1 and "nothing to fold" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--again", 1], "give --endpoint"),
        (["--again", 99], "there is no fold 99"),
        (["--model", "other"], "give --endpoint"),
        (["--endpoint", "localhost"], "base URL"),
        (["--prompt-file", "missing.md"], "cannot read missing.md"),
    ],
)
def test_bad_options_are_named(arguments, cause):
    record(steps=16)
    outcome = foldline("compact", "last", *arguments)
    assert outcome.code == 2 and cause in outcome.err
