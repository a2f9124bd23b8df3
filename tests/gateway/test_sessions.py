"""Which session a request continues, and what it can reach."""

import logging
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy

import pytest

from foldline.store import open_store
from foldline.testing import Call, Provider, Reply
from tests.agents import CHECKPOINT, busy, each_way, output, sdk, statuses, summaries, work_of
from tests.gateway.ways import Agent, client_for, extends, logged, running, says
from tests.testing.clients import each_format, user

SMALL = {"window": 12_000, "background": False}
SECRET = "The vault code is QX-7731."
MARKER = {"cache_control": {"type": "ephemeral"}}


def quiet(request):
    return Reply(output(request.tokens, 300), [Call("ls", {"path": f"src/{request.tokens}"})])


def folded(agent, provider):
    """Works until a fold has just landed."""
    while not (provider.requests and CHECKPOINT in work_of(provider)[-1].text):
        agent.step()
    return agent


def checkpoint(sent):
    return sent.text.partition(CHECKPOINT)[2].partition("</foldline-checkpoint>")[0]


def keeps_checkpoint(agent, provider):
    before, paid = work_of(provider)[-1], len(summaries(provider))
    agent.step()
    assert statuses(provider) == {200}
    return checkpoint(work_of(provider)[-1]) == checkpoint(before) != "" and len(summaries(provider)) == paid


def count_sessions(path):
    store = open_store(str(path))
    found = store.sessions()
    store.close()
    return len(found)


@each_way
def test_moving_cache_markers_keep_the_session_and_go_out_in_place(way, tmp_path):
    provider = Provider(12_000, busy)
    params = {"cache_control": None, "system": [{"type": "text", "text": "Be brief.", **MARKER}]}
    with running(way, "anthropic", provider, params=params, store=tmp_path / "s.db", **SMALL) as agent:
        for _ in range(20):
            marked = agent.step().messages[-1]["content"][-1]
            for message in agent.messages[2::2]:
                message["content"][-1].pop("cache_control", None)
            marked.update(MARKER)
    assert (statuses(provider), count_sessions(tmp_path / "s.db")) == ({200}, 1)
    assert all(sent.raw.count(b"ephemeral") == 2 for sent in work_of(provider)[1:])
    assert all(sent.cached_tokens > 0.9 * sent.tokens for sent in summaries(provider)) and summaries(provider)


@each_format
def test_a_string_that_becomes_one_block_keeps_the_checkpoint(format):
    provider = Provider(12_000, busy)
    with running("wrap", format, provider, **SMALL) as agent:
        first = folded(agent, provider).messages[0]
        first["content"] = [
            {"type": "input_text" if format == "responses" else "text", "text": first["content"]}
        ]
        assert keeps_checkpoint(agent, provider)


@each_format
def test_a_system_prompt_that_changes_on_every_call_keeps_the_session(format, tmp_path):
    provider = Provider(12_000, quiet)
    with running("serve", format, provider, store=tmp_path / "s.db", **SMALL) as agent:
        if format != "anthropic":
            agent.messages.insert(0, {"role": "system"})
        for minute in range(20):
            prompt = f"It is 10:{minute:02}."
            (agent.params if format == "anthropic" else agent.messages[0]).update(
                {"system" if format == "anthropic" else "content": prompt}
            )
            agent.step()
            assert work_of(provider)[-1].text.count("It is 10:") == 1
            assert prompt in work_of(provider)[-1].text
    assert (statuses(provider), count_sessions(tmp_path / "s.db")) == ({200}, 1)
    assert 1 <= len(summaries(provider)) <= 3


def without_reasoning(messages):
    kept = [deepcopy(message) for message in messages if message.get("type") != "reasoning"]
    for message in kept:
        message.pop("reasoning_content", None)
        message.pop("id", None)
        if isinstance(message.get("content"), list):
            message["content"] = [block for block in message["content"] if block["type"] != "thinking"]
    return kept


@each_format
def test_stripped_reasoning_keeps_the_checkpoint_and_stays_stripped(format):
    provider = Provider(12_000, busy)
    with running("wrap", format, provider, **SMALL) as agent:
        agent.messages = without_reasoning(folded(agent, provider).step().messages)
        assert keeps_checkpoint(agent, provider)
    assert "Look further." not in work_of(provider)[-1].text


@each_way
@each_format
def test_a_retry_and_a_restart_send_the_same_request(way, format):
    with Provider(12_000, busy) as provider:
        with client_for(way, format, provider, **SMALL) as client:
            agent = folded(Agent(format, client), provider)
            agent.ask()
            agent.ask()
        with client_for(way, format, provider, **SMALL) as client:
            agent.fork(client=client).ask()
    first, retried, restarted = provider.requests[-3:]
    assert first.raw == retried.raw == restarted.raw
    assert CHECKPOINT in first.text


@each_format
def test_an_edit_after_the_fold_keeps_the_checkpoint(format):
    provider = Provider(12_000, busy)
    with running("wrap", format, provider, **SMALL) as agent:
        length = len(folded(agent, provider).messages)
        agent.say("Use tabs.").step()
        assert keeps_checkpoint(agent.fork(length).say("Use spaces."), provider)
        assert "Use tabs." not in provider.requests[-1].text
        assert keeps_checkpoint(agent, provider)
        assert "Use spaces." not in provider.requests[-1].text


@each_format
def test_a_rewind_to_before_what_the_summariser_saw_does_not_get_its_checkpoint(format):
    provider = Provider(12_000, busy)
    with running("wrap", format, provider, **SMALL) as agent:
        length = len(agent.work(5).messages)
        folded(agent.say(SECRET), provider).fork(length).say("Start over.").work(15)
    rewound = next(at for at, sent in enumerate(provider.requests) if "Start over." in sent.text)
    assert statuses(provider) == {200}
    assert not any("QX-7731" in sent.text for sent in provider.requests[rewound:])


@each_format
def test_a_last_message_that_is_replaced_on_every_call_does_not_cost_a_summary_each(format):
    provider = Provider(12_000, busy)
    with running("serve", format, provider, window=12_000) as agent:
        for number in range(30):
            agent.say(f"State: screen {number}.")
            length = len(agent.messages)
            del agent.step().messages[length - 1]
            assert work_of(provider)[-1].text.count("State: screen") == 1
    assert statuses(provider) == {200}
    assert 2 <= len(summaries(provider)) <= 8


def test_a_client_that_blanks_old_results_on_every_call_does_not_cost_a_summary_each():
    provider = Provider(12_000, busy)
    with running("wrap", "chat", provider, window=12_000) as agent:
        for _ in range(60):
            for message in agent.step().messages[:-8]:
                if message["role"] == "tool":
                    message["content"] = "[elided]"
    assert statuses(provider) == {200}
    assert 2 <= len(summaries(provider)) <= 12


@each_way
@each_format
def test_a_first_request_many_windows_long_is_folded(way, format):
    with Provider(200_000, busy) as provider:
        agent = Agent(format, sdk(format, provider.url), "Never touch prod.db.").work(70)
    with Provider(12_000, quiet) as provider, client_for(way, format, provider, window=12_000) as client:
        agent.fork(client=client).say("Now add tests.").ask()
    assert statuses(provider) == {200}
    assert len(summaries(provider)) > 1
    assert "Never touch prod.db." in provider.requests[-1].text
    assert provider.requests[-1].last_user_text == "Now add tests."


@each_way
@each_format
def test_concurrent_requests_on_one_session_each_get_their_own_view(way, format):
    provider = Provider(12_000, busy)
    with running(way, format, provider, window=12_000) as agent, ThreadPoolExecutor(6) as pool:
        agent.work(8)
        twins = [agent.fork().say(f"You are twin-{number // 2}.") for number in range(6)]
        list(pool.map(lambda twin: twin.work(8), twins))
    assert {sent.error for sent in provider.requests} == {None}
    assert all(sum(f"twin-{number}" in sent.text for number in range(3)) <= 1 for sent in provider.requests)


@each_way
def test_twin_first_requests_share_a_session_and_its_summary(way, tmp_path):
    with Provider(200_000, busy) as provider:
        agent = Agent("chat", sdk("chat", provider.url)).work(60)
    store = tmp_path / "s.db"
    with Provider(12_000) as provider, client_for(way, "chat", provider, store=store, **SMALL) as client:
        with ThreadPoolExecutor(6) as pool:
            list(pool.map(lambda _: agent.fork(client=client).ask(), range(6)))
    assert count_sessions(store) == 1
    assert len({sent.raw for sent in summaries(provider)}) == len(summaries(provider)) > 0


@each_format
@pytest.mark.parametrize("named", [False, True])
def test_sub_agents_run_beside_their_parent(format, named, tmp_path):
    with Provider(12_000, busy) as provider:
        with client_for("serve", format, provider, store=tmp_path / "s.db", **SMALL) as client:
            session = {"x-claude-code-session-id": "s1"}
            ids = [session | ({"x-claude-code-agent-id": f"a{n}"} if named else {}) for n in range(3)]
            team = [Agent(format, client, f"Task-{n}.", extra_headers=ids[n]) for n in range(3)]
            for _ in range(13):
                for member in team:
                    member.step()
    assert (statuses(provider), count_sessions(tmp_path / "s.db")) == ({200}, 3)
    assert len(summaries(provider)) == 3


def test_a_session_id_outlives_a_rotated_key():
    provider = Provider(12_000, busy)
    with running("serve", "chat", provider, params={"extra_headers": {"session-id": "s1"}}, **SMALL) as agent:
        folded(agent, provider).client = agent.client.with_options(api_key="rotated")
        assert keeps_checkpoint(agent, provider)


@pytest.mark.parametrize("header", ["x-foldline-tenant", "session-id", "authorization"])
def test_the_same_history_in_another_tenant_shares_nothing(header):
    provider = Provider(12_000, busy)
    with running("serve", "chat", provider, params={"extra_headers": {header: "ann"}}, **SMALL) as agent:
        folded(agent, provider).params["extra_headers"] = {header: "bob"}
        assert not keeps_checkpoint(agent, provider)


@each_way
@each_format
@pytest.mark.parametrize("other", ["session", "branch", "rewind", "tenant"])
def test_no_search_or_handle_reaches_another(way, format, other):
    probes = [Call("foldline_search", {"query": "vault code"})]
    probes += [Call("foldline_read", {"handle": f"m{number}", "pattern": "vault"}) for number in range(1, 16)]
    provider = Provider(12_000, busy)
    with running(way, format, provider, **SMALL) as owner:
        length = len(owner.work(2).messages)
        folded(owner.step(SECRET), provider)
        prober = owner.fork(length)
        if other == "session":
            prober.messages = [user("Something else.")]
        elif other == "branch":
            prober.step("Nothing here.")
        elif other == "tenant":
            prober.params["extra_headers"] = {"x-foldline-tenant": "bob"}
        found = []
        for agent in (prober, owner):
            provider.script = says(Reply(calls=probes), Reply("Done."))
            agent.ask()
            found.append([r.text for r in work_of(provider)[-1].results if r.name.startswith("foldline")])
    assert len(found[0]) == len(probes)
    assert "QX-7731" not in "".join(found[0])
    assert "QX-7731" in found[1][0]


@each_way
@each_format
def test_credentials_reach_neither_the_store_nor_the_logs(way, format, tmp_path, caplog):
    caplog.set_level(logging.DEBUG, "foldline")
    key = "sk-dummy-4471"
    provider = Provider(12_000, busy, says(Reply(f"Incorrect API key provided: {key}", status=401)))
    servers = {"mcp_servers": [{"type": "url", "name": "m", "authorization_token": key}]}
    servers |= {"aws_secret_access_key": key, "data_sources": [{"parameters": {"authentication": [key]}}]}
    params = {"extra_body": servers, "extra_query": {"key": key}}
    with running(way, format, provider, params=params, store=tmp_path / "s.db", **SMALL) as agent:
        agent.client = agent.client.with_options(api_key=key)
        agent.work(14)
        stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    stored += repr(logged(tmp_path / "s.db", object)).encode()  # Events may be compressed on disk.
    assert b"Fix the login bug." in stored and key.encode() not in stored
    assert "no summary" in caplog.text and key not in caplog.text
    assert all(key.encode() in sent.raw for sent in work_of(provider))


def test_an_evicted_session_comes_back_from_the_store():
    provider = Provider(12_000, busy)
    with running("serve", "chat", provider, max_sessions=1, **SMALL) as agent:
        folded(agent, provider)
        before = work_of(provider)[-1]
        Agent("chat", agent.client, "Something else.").step()
        agent.step()
    assert extends(provider.requests[-1], before)
