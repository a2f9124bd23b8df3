import os

import pytest


@pytest.fixture(autouse=True)
def own_home(tmp_path_factory, monkeypatch):
    """No test reads the user's settings or writes to their store."""
    home = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("XDG_DATA_HOME", str(home / "data"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(home / "config"))
    for name in list(os.environ):
        if name.startswith("FOLDLINE_") and not name.startswith(("FOLDLINE_CORPUS", "FOLDLINE_TEST_")):
            monkeypatch.delenv(name)
    (home / "foldline.toml").touch()
    monkeypatch.setenv("FOLDLINE_CONFIG", str(home / "foldline.toml"))
    monkeypatch.setenv("FOLDLINE_STORE", str(home / "log.db"))
