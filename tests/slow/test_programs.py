"""Whole agent programs, pointed at `foldline serve`."""

import subprocess

import pytest

from foldline.testing import Call, Provider, Reply
from tests.agents import statuses
from tests.integrations.errand import (
    MOST_STEPS,
    PLANTED,
    RULE,
    TASK,
    Errand,
    attempts,
    check_errand,
    histories,
    log,
)

pytestmark = pytest.mark.slow

CLAUDE_CODE_QUIET = {
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_TELEMETRY": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_AUTOUPDATER": "1",
}
LITELLM_OFFLINE = {
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
}
CODEX_CONFIG = """
model_provider = "foldline"
check_for_update_on_startup = false
web_search = "disabled"
analytics.enabled = false
feedback.enabled = false

[model_providers.foldline]
name = "foldline"
base_url = "{url}/v1"
env_key = "OPENAI_API_KEY"
wire_api = "responses"

[otel]
exporter = "none"
trace_exporter = "none"
metrics_exporter = "none"

[features]
apps = false
plugins = false
remote_plugin = false
daemon_auto_start = false
daemon_updates = false
in_app_updates = false
api_key_model_discovery = false
model_catalog_lookup = false
"""


@pytest.fixture
def home(tmp_path):
    (tmp_path / "home").mkdir()
    return tmp_path / "home"


@pytest.fixture
def run(tmp_path, home):
    """Runs a program in a project of logs and house rules, and returns what it printed."""
    project = tmp_path / "project"
    project.mkdir()
    for number in range(1, MOST_STEPS + 1):
        (project / f"{number}.log").write_text(log(number))
    for name in ("AGENTS.md", "CLAUDE.md"):
        (project / name).write_text(RULE)

    def ran(*command, **variables):
        environment = {"HOME": str(home), "PATH": "/usr/bin:/bin", **variables}
        done = subprocess.run(
            command, cwd=project, env=environment, input="", capture_output=True, text=True, timeout=240
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
        return done.stdout + done.stderr

    return ran


@pytest.fixture
def claude_code(tools, run):
    [claude] = tools.glob("node/node_modules/@anthropic-ai/claude-code-linux-*/claude")
    command = [claude, "--permission-mode", "dontAsk", "--allowedTools", "Bash(cat *)"]
    variables = CLAUDE_CODE_QUIET | {"ANTHROPIC_API_KEY": "dummy"}
    return lambda url, *arguments: run(*command, *arguments, ANTHROPIC_BASE_URL=url, **variables)


def bash_command(number):
    return Call("Bash", {"command": f"cat {number}.log"})


def test_claude_code_folds_recalls_and_resumes(claude_code, serve, store):
    with Provider(window=48_000, script=Errand(bash_command)) as provider:
        url = serve(provider.url, 48_000)
        assert PLANTED in claude_code(url, "-p", TASK)
        provider.script.again()
        claude_code(url, "--continue", "-p", "Now do the rest.")
    check_errand(provider, store)


def test_a_sub_agent_of_claude_code_folds_apart_from_its_parent(claude_code, serve, store):
    errand = Errand(bash_command)
    job = {
        "description": "Read logs",
        "prompt": TASK,
        "subagent_type": "general-purpose",
        "run_in_background": False,
    }

    def script(request):
        if "x-claude-code-agent-id" in request.headers:
            return errand(request)
        return (
            Reply("Done.") if request.results else Reply(calls=[Call("Agent", job)], thinking="Hand it on.")
        )

    with Provider(window=48_000, script=script) as provider:
        claude_code(serve(provider.url, 48_000), "-p", "Have the logs read.")
    assert statuses(provider) == {200} and PLANTED in errand.page
    assert sorted(len(attempts(history, "fold")) for history in histories(store)) == [0, 2]


def test_claude_code_never_sees_an_overflow_when_the_window_is_wrong(claude_code, serve):
    with Provider(window=48_000, script=Errand(bash_command)) as provider:
        assert PLANTED in claude_code(serve(provider.url, 900_000), "-p", TASK)
    assert [request.status for request in provider.requests].count(400) == 1
    assert "This session is being continued" not in provider.requests[-1].text


def shell_command(number):
    return Call("exec_command", {"cmd": f"cat {number}.log", "login": False})


@pytest.mark.parametrize("model", [[], ["-m", "local-model"]], ids=["own-model", "other-model"])
def test_codex_folds_recalls_and_resumes(tools, serve, store, run, home, model):
    [codex] = tools.glob("node/node_modules/@openai/codex-linux-*/vendor/*/bin/codex")
    with Provider(window=32_000, script=Errand(shell_command)) as provider:
        (home / ".codex").mkdir()
        (home / ".codex/config.toml").write_text(CODEX_CONFIG.format(url=serve(provider.url, 32_000)))
        command = [codex, "exec", "--skip-git-repo-check", *model]
        printed = run(*command, TASK, OPENAI_API_KEY="dummy")
        provider.script.again()
        run(*command, "resume", "--last", "Now do the rest.", OPENAI_API_KEY="dummy")
    assert f"Found: {PLANTED}" in printed and "foldline_read" not in printed
    check_errand(provider, store)


def test_mini_swe_agent_folds_and_recalls(tools, serve, store, run):
    submit = Call("bash", {"command": "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"})
    errand = Errand(
        lambda number: Call("bash", {"command": f"cat {number}.log"}), lambda text: Reply(text, [submit])
    )
    with Provider(window=16_000, script=errand) as provider:
        printed = run(
            *[tools / "mini/bin/mini", "-y", "--exit-immediately", "-m", "openai/local-model"],
            *["-t", f"{TASK} {RULE}"],
            OPENAI_API_BASE=f"{serve(provider.url, 16_000)}/v1",
            OPENAI_API_KEY="dummy",
            MSWEA_CONFIGURED="true",
            MSWEA_COST_TRACKING="ignore_errors",
            **LITELLM_OFFLINE,
        )
    assert f"Found: {PLANTED}" in printed
    check_errand(provider, store)
