"""Takes the picture of the viewer for the docs, from the sample: python -m scripts.make_screenshot"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.report.browser import chromium

PICTURE = Path(__file__).parent.parent / "docs" / "images" / "viewer.png"

with tempfile.TemporaryDirectory() as folder, chromium() as browser:
    report = Path(folder, "report.html")
    subprocess.run([sys.executable, "-m", "foldline", "replay", "--html", report], check=True)
    page = browser.new_page(viewport={"width": 1280, "height": 1060})
    page.goto(f"{report.as_uri()}#call=110&tab=folds&fold=3")
    page.wait_for_selector(".message")
    page.screenshot(path=PICTURE)
