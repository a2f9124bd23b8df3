import signal
import subprocess
from urllib.parse import urlsplit

import httpx2
import pytest

from tests.cli.commands import PROGRAM, foldline, record, stored_events


def get(url, **options):
    return httpx2.get(url, trust_env=False, **options)


def test_ui_prints_a_loopback_address_and_stops_quietly_on_ctrl_c():
    record()
    before = stored_events()
    process = subprocess.Popen(
        [*PROGRAM, "ui"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        url = process.stdout.readline().strip()
        assert urlsplit(url).hostname == "127.0.0.1" and len(urlsplit(url).path) > 30
        assert len(get(f"{url}session?id=fix-login", timeout=60).json()["calls"]) == 24
    finally:
        process.send_signal(signal.SIGINT)
        error = process.communicate()[1]
    assert process.returncode == 0 and "Traceback" not in error and urlsplit(url).path not in error
    assert stored_events() == before


@pytest.mark.parametrize("path", ["/", "/sessions", "//sessions", "/wrong/sessions", "/é/sessions"])
def test_nothing_is_shown_without_the_secret(url, path):
    record(steps=1)
    response = get(f"http://{urlsplit(url).netloc}{path}")
    assert response.status_code == 403 and "login" not in response.text


@pytest.mark.parametrize(
    ("host", "status"), [("localhost:9", 200), ("other.test", 403), ("localhost.other.test", 403)]
)
def test_a_request_under_another_name_is_refused(url, host, status):
    assert get(f"{url}sessions", headers={"Host": host}).status_code == status


@pytest.mark.parametrize("route", ["session", "session?id=nope", "sessions?skip=-1", "viewer.css"])
def test_what_does_not_exist_is_a_404_in_plain_text(url, route):
    response = get(url + route)
    assert response.status_code == 404 and response.headers["content-type"].startswith("text/plain")


def test_a_port_in_use_is_named(url):
    outcome = foldline("ui", "--port", urlsplit(url).port)
    assert outcome.code == 2 and "cannot listen on 127.0.0.1" in outcome.err
