import subprocess
import sys

import httpx2
import pytest

from foldline.testing import Call, Gate, Provider, Reply
from tests.testing.clients import PATHS, SDK_ERRORS, calls, each_format, request, sdk_reply, step, text, user


def streaming(provider, format):
    body = request(format, [user("Hi")], stream=True)
    return httpx2.stream("POST", provider.url + PATHS[format], json=body, trust_env=False)


@each_format
@pytest.mark.parametrize("stream", [False, True])
def test_the_real_sdks_finish_a_tool_loop(format, stream):
    def script(seen):
        return Reply("完成了。") if seen.results else Reply("Looking.", [Call("ls", {"path": "é"})], "Hmm.")

    with Provider(script=script) as provider:
        first = sdk_reply(format, provider.url, request(format, [user("Hi")]), stream)
        second = sdk_reply(format, provider.url, request(format, [user("Hi"), *step(format, first)]), stream)
    assert [call[1:] for call in calls(format, first)] == [("ls", {"path": "é"})]
    assert text(format, second) == "完成了。"
    assert provider.requests[1].dropped_reasoning == 0


@each_format
def test_a_streamed_overflow_is_reported_as_the_api_does(format):
    with Provider(1) as provider, streaming(provider, format) as response:
        assert response.status_code == (200 if format == "responses" else 400)
        assert (b"response.failed" in response.read()) == (format == "responses")


@each_format
@pytest.mark.parametrize("reply", [Reply("Slow down", status=429), Reply("Hi", error="Slow down", after=2)])
def test_scripted_errors_reach_the_sdk(format, reply):
    with Provider(script=lambda _: reply) as provider, pytest.raises(SDK_ERRORS, match="Slow down"):
        sdk_reply(format, provider.url, request(format, [user("Hi")]), stream=True)


def test_a_gate_releases_one_event_at_a_time_and_a_disconnect_is_recorded():
    gate = Gate()
    with Provider(script=lambda _: Reply("abcd", gate=gate, after=1)) as provider:
        with streaming(provider, "chat") as response:
            chunks = response.iter_bytes()
            assert b'"role"' in next(chunks)
            gate.step()
            assert b'"content":"a"' in next(chunks)
        assert provider.requests[0].disconnected.wait(30)


@pytest.mark.parametrize("after", [0, 3])
def test_a_dropped_connection_is_not_a_clean_end(after):
    with (
        Provider(script=lambda _: Reply("Hello", drop=True, after=after)) as provider,
        pytest.raises(httpx2.TransportError),
        streaming(provider, "anthropic") as response,
    ):
        response.read()


def test_an_error_in_the_script_fails_the_with_block():
    with pytest.raises(ZeroDivisionError), Provider(script=lambda _: 1 / 0) as provider:
        with streaming(provider, "chat") as response:
            assert response.status_code == 500


def test_the_command_serves_other_processes():
    command = [sys.executable, "-m", "foldline.testing", "--window", "77"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            models = httpx2.get(process.stdout.readline().strip() + "/v1/models", trust_env=False).json()
        finally:
            process.terminate()
    assert models["data"][0]["max_input_tokens"] == 77


def test_importing_does_not_load_the_server():
    code = "import sys, foldline.testing; sys.exit('aiohttp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
