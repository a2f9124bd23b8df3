import httpx
import pytest

from foldline.errors import SettingsError
from foldline.gateway.proxy import Proxy
from foldline.settings import load_settings
from foldline.testing import Provider
from tests.agents import Agent, sdk, serving
from tests.operations.rig import post
from tests.testing.clients import each_format

TOKEN = "open-sesame"


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider


def test_listening_beyond_loopback_needs_a_token(provider):
    with pytest.raises(SettingsError, match="needs a token"):
        Proxy(load_settings(host="0.0.0.0", upstream=provider.url))


def test_without_the_token_only_health_answers(provider):
    wrong = [{}, {"x-foldline-token": "open"}, {"authorization": f"Bearer {TOKEN}x"}, {"x-api-key": ":"}]
    with serving(provider.url, token=TOKEN) as proxy:
        assert {post(proxy.url, **headers).status_code for headers in wrong} == {401}
        paths = ("/v1/models", "/foldline/metrics", "/foldline/health")
        assert [httpx.get(proxy.url + path).status_code for path in paths] == [401, 401, 200]
        bearer = {"authorization": f"Bearer {TOKEN}"}
        assert httpx.get(f"{proxy.url}/foldline/metrics", headers=bearer).status_code == 200
    assert not provider.requests


@each_format
@pytest.mark.parametrize(
    "options",
    [{"api_key": "sk-a:b", "default_headers": {"x-foldline-token": TOKEN}}, {"api_key": f"{TOKEN}:sk-a:b"}],
    ids=["header", "key"],
)
def test_the_token_admits_a_client_and_never_reaches_the_provider(provider, format, options):
    with serving(provider.url, token=TOKEN) as proxy, sdk(format, proxy.url, **options) as client:
        assert Agent(format, client).step().text == "Done."
    headers = provider.requests[0].headers
    assert headers.get("x-api-key", headers.get("authorization")) in ("sk-a:b", "Bearer sk-a:b")
    assert TOKEN not in str(headers)


def test_the_token_is_taken_out_of_what_passes_through(provider):
    with serving(provider.url, token=TOKEN) as proxy:
        httpx.post(f"{proxy.url}/v1/embeddings", json={}, headers={"authorization": f"Bearer {TOKEN}"})
    assert "authorization" not in provider.requests[0].headers


@pytest.mark.parametrize("headers", [{"origin": "https://site.example"}, {"host": "rebound.example"}])
def test_a_web_page_cannot_use_a_proxy_without_a_token(provider, headers):
    with serving(provider.url) as proxy:
        assert post(proxy.url, **headers).status_code == 403
    assert not provider.requests


@each_format
@pytest.mark.parametrize("ending", ["/", "/v1", "/v1/"])
def test_an_upstream_may_end_as_providers_document_it(provider, format, ending):
    with serving(provider.url + ending) as proxy:
        assert post(proxy.url, format).status_code == 200
    assert provider.requests[0].path.count("/v1") == 1 and "//" not in provider.requests[0].path


@pytest.mark.parametrize("upstream", ["127.0.0.1:8080", "http://127.0.0.1/?key=1", "http://me:pw@127.0.0.1"])
def test_an_unusable_upstream_is_refused_at_the_start(upstream):
    with pytest.raises(SettingsError, match="setting upstream"):
        Proxy(load_settings(upstream=upstream))
