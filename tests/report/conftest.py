import os
import threading
from contextlib import closing

import pytest
from playwright.sync_api import expect

from foldline.cli.ui import describe
from foldline.report.server import ViewerServer
from foldline.store import open_store
from tests.report.browser import CHROMIUM, chromium


@pytest.fixture
def url():
    """Of a viewer over the test's store."""
    with (
        closing(open_store(os.environ["FOLDLINE_STORE"])) as store,
        ViewerServer(store, 0, describe) as server,
    ):
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server.url
        server.shutdown()


# Playwright runs an event loop in this thread, which must be gone before other modules start theirs.
@pytest.fixture(scope="module")
def browser():
    if CHROMIUM is None:
        pytest.skip("there is no Chromium on PATH")
    expect.set_options(timeout=30_000)
    with chromium() as launched:
        yield launched


@pytest.fixture
def page(browser):
    """A test fails if the page throws."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 1400}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        yield page
    assert not errors
