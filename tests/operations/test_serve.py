"""The process as an operator meets it."""

import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
from prometheus_client.parser import text_string_to_metric_families
from yarl import URL

from foldline.testing import Gate, Provider, Reply
from tests.agents import Agent, busy, sdk, serving, summaries
from tests.operations.rig import WINDOW, health, histories, outcomes, post, process
from tests.store.locations import eventually


def test_it_prints_one_line_and_logs_requests_without_text_or_keys(tmp_path):
    def failing(request):
        return Reply("Bad key sk-secret for text-secret", status=401)

    flags = ("--window", str(WINDOW), "--store", str(tmp_path / "log.db"))
    with Provider(WINDOW, busy, failing) as provider:
        with process(provider.url, *flags, FOLDLINE_TOKEN="token-secret") as proxy:
            with sdk("chat", proxy.url, api_key="token-secret:sk-secret") as client:
                Agent("chat", client, "Remember text-secret.").work(25)
            httpx.get(f"{proxy.url}/v1/path-secret?key=sk-secret")
            with socket.create_connection(("127.0.0.1", URL(proxy.url).port)) as raw:
                raw.sendall(b"GET / HTTP/1.1\r\nAuthorization : sk-secret\x00\r\n\r\n")
                assert b" 400 " in raw.recv(100)
            proxy.terminate()
            assert proxy.stdout.read() == ""
    assert proxy.line == f"export OPENAI_BASE_URL={proxy.url}/v1 ANTHROPIC_BASE_URL={proxy.url}\n"
    requests = [entry for entry in proxy.log if entry["message"] == "request"]
    assert [entry["status"] for entry in requests] == [200] * 25 + [401]
    assert len({entry["session"] for entry in requests[:25]}) == 1
    assert any(entry["level"] == "warning" and "no summary" in entry["message"] for entry in proxy.log)
    assert "-secret" not in str(proxy.log)
    stored = str(histories(flags[-1])[0].events)
    assert "text-secret" in stored and "sk-secret" not in stored and "token-secret" not in stored


def test_metrics_count_requests_and_summaries():
    with Provider(WINDOW, busy) as provider, serving(provider.url, window=WINDOW, background=False) as proxy:
        with sdk("chat", proxy.url) as client:
            Agent("chat", client).work(25)
        post(proxy.url, origin="https://site.example")
        assert health(proxy) == "ok"
        families = text_string_to_metric_families(httpx.get(f"{proxy.url}/foldline/metrics").text)
    values = {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}
    assert values["foldline_requests_total", "chat", "200"] == values[("foldline_view_tokens_count",)] == 25
    assert values["foldline_requests_total", "chat", "403"] == 1
    assert values["foldline_own_requests_total", "200"] == len(summaries(provider)) > 0
    assert values[("foldline_rewritten_requests_total",)] >= len(summaries(provider))
    assert values[("foldline_store_up",)] == values[("foldline_sessions_in_memory",)] == 1
    assert values[("foldline_requests_in_flight",)] == 0


def is_stopping(proxy):
    return any("stopping" in entry["message"] for entry in proxy.log)


def test_a_stream_in_flight_is_finished_before_it_stops():
    gate = Gate()
    with Provider(script=lambda request: Reply("All of the reply.", gate=gate, after=2)) as provider:
        with process(provider.url) as proxy, sdk("chat", proxy.url) as client, ThreadPoolExecutor() as pool:
            agent = pool.submit(Agent("chat", client, stream=True).step)
            gate.reached.wait()
            proxy.send_signal(signal.SIGTERM)
            eventually(lambda: is_stopping(proxy))
            with socket.socket() as late:
                assert late.connect_ex(("127.0.0.1", URL(proxy.url).port)) != 0
            gate.open()
            assert agent.result().text == "All of the reply."
            assert proxy.wait() == 0


def test_a_second_signal_stops_it_at_once():
    gate = Gate()
    with Provider(script=lambda request: Reply("Never.", gate=gate)) as provider:
        with process(provider.url) as proxy, ThreadPoolExecutor() as pool:
            reply = pool.submit(post, proxy.url)
            gate.reached.wait()
            proxy.send_signal(signal.SIGINT)
            eventually(lambda: is_stopping(proxy))
            proxy.send_signal(signal.SIGINT)
            assert proxy.wait() == -signal.SIGINT
            assert isinstance(reply.exception(), httpx.TransportError)


def test_a_summary_in_the_background_does_not_hold_it(location):
    gate = Gate()
    with Provider(WINDOW, busy, lambda request: Reply(gate=gate)) as provider:
        with process(provider.url, "--window", str(WINDOW), "--store", location, "--quiet") as proxy:
            with sdk("chat", proxy.url) as client:
                agent = Agent("chat", client)
                while not gate.reached.wait(0.05):
                    agent.step()
    assert proxy.returncode == 0 and proxy.log == []
    assert outcomes(histories(location)[0])[-1] == "cancelled"


def test_a_port_in_use_is_a_plain_error():
    with Provider() as provider:
        flags = ["--port", str(URL(provider.url).port), "--upstream", provider.url]
        done = subprocess.run([sys.executable, "-m", "foldline", "serve", *flags], capture_output=True)
    assert done.returncode == 2 and done.stderr.startswith(b"foldline: cannot listen on 127.0.0.1:")
