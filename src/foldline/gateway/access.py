"""Who may call the proxy: those who hold its token, or without one the programs on this machine."""

import hmac
import ipaddress
from collections.abc import Mapping
from urllib.parse import urlsplit

from multidict import CIMultiDict, MultiMapping

from foldline.errors import SettingsError
from foldline.settings import Settings

_KEY_HEADERS = {"authorization": "Bearer ", "x-api-key": "", "api-key": ""}


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(settings: Settings) -> None:
    if not is_loopback(settings.host) and not settings.token:
        raise SettingsError(f"listening on {settings.host} needs a token: set FOLDLINE_TOKEN")


def admitted(headers: MultiMapping[str], token: str) -> MultiMapping[str] | None:
    """The headers with the token taken out of any API key, or None if they do not hold it.

    A client that cannot set a header gives `TOKEN:KEY` as its key. Unlike a URL, a key is kept out of logs.
    """
    cleaned, found = CIMultiDict(headers), _same(headers.get("x-foldline-token", ""), token)
    for name, scheme in _KEY_HEADERS.items():
        given, opening = f"{headers.get(name, '')}:", f"{scheme}{token}:"
        if _same(given[: len(opening)], opening):
            found = True
            del cleaned[name]
            if key := given[len(opening) : -1]:
                cleaned[name] = scheme + key
    return cleaned if found else None


def is_local(headers: Mapping[str, str]) -> bool:
    """A web page can reach loopback too, directly or through a name that it rebinds."""
    origin = headers.get("origin")
    try:
        hosts = [urlsplit(f"//{headers.get('host', 'localhost')}").hostname]
        hosts += [urlsplit(origin).hostname] if origin and origin.startswith(("http", "null")) else []
    except ValueError:
        return False
    return all(host and (is_loopback(host) or host == "host.docker.internal") for host in hosts)


def _same(given: str, secret: str) -> bool:
    return hmac.compare_digest(*(text.encode(errors="surrogateescape") for text in (given, secret)))
