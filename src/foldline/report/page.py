"""The viewer as one HTML page that loads nothing. Its script builds text nodes and never parses markup."""

import base64
import hashlib
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from string import Template

from foldline.codec import Json, encode

_SCRIPTS = ("dom", "session", "chart", "messages", "panels", "viewer", "app")


def file_page(datasets: Sequence[Json]) -> str:
    """With its sessions inside it."""
    listing = {"sessions": [dataset["overview"] for dataset in datasets], "total": len(datasets)}
    blocks = [_data("sessions", listing), *(_data(f"session-{n}", d) for n, d in enumerate(datasets))]
    return _page("\n".join(blocks), "'none'")


def served_page() -> str:
    """It asks the server that it came from for sessions."""
    return _page("", "'self'")


def _page(data: str, connect: str) -> str:
    style = _static("viewer.css")
    script = "\n".join(_static(f"{name}.js") for name in _SCRIPTS)
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; connect-src {connect}; "
        "img-src data:; base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    return Template(_static("viewer.html")).substitute(policy=policy, style=style, data=data, script=script)


def _data(name: str, value: object) -> str:
    # With no "<" in it, no text can end the element or open a comment.
    text = encode(value).replace(b"<", rb"\u003c").decode()
    return f'<script type="application/json" id="{name}">{text}</script>'


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


@cache
def _static(name: str) -> str:
    return (files("foldline.report") / "static" / name).read_text(encoding="utf-8")
