"""Real transcripts and recordings, found through FOLDLINE_CORPUS. Tests that need them skip without it."""

import gzip
import json
import os
from pathlib import Path

import pytest

ROOT = Path(os.environ["FOLDLINE_CORPUS"]) if os.environ.get("FOLDLINE_CORPUS") else None

needed = pytest.mark.skipif(ROOT is None, reason="FOLDLINE_CORPUS is not set")


def files(pattern):
    return sorted(ROOT.glob(pattern)) if ROOT else []


def each(pattern):
    """Runs a test once for each matching file, given as `path`."""
    return pytest.mark.parametrize("path", files(pattern), ids=lambda path: getattr(path, "name", ""))


def load(path):
    data = path.read_bytes()
    return json.loads(gzip.decompress(data) if path.suffix == ".gz" else data)
