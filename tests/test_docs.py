"""Runs the manual's examples: each page as one program, in an empty folder, against the scripted provider."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from foldline.testing import Provider

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^(<!-- not run -->\n)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^(?:uv run --no-dev )?(foldline (?!serve|ui|mcp).*)", re.MULTILINE)


def program_of(page):
    steps = []
    for skipped, language, code in BLOCK.findall(page.read_text(encoding="utf-8")):
        if language == "python" and not skipped:
            steps.append(code)
        elif language == "toml" and code.startswith("# foldline.toml"):
            steps.append(f"open('foldline.toml', 'w', encoding='utf-8').write({code!r})")
        elif language == "sh" and not skipped:
            commands = COMMAND.findall(code.replace("\\\n", " "))
            steps += [f"__import__('subprocess').run({line!r}, shell=True, check=True)" for line in commands]
    return "\n".join(steps)


@pytest.mark.parametrize("page", [page for page in PAGES if program_of(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path):
    (tmp_path / "example.py").write_text(program_of(page), encoding="utf-8")
    with Provider(window=200_000) as provider:
        environment = os.environ | {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(tmp_path),
            "OPENAI_BASE_URL": f"{provider.url}/v1",
            "ANTHROPIC_BASE_URL": provider.url,
            "OPENAI_API_KEY": "dummy",
            "ANTHROPIC_API_KEY": "dummy",
        }
        done = subprocess.run(
            [sys.executable, "example.py"], cwd=tmp_path, env=environment, capture_output=True, text=True
        )
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = BLOCK.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
