import re
from pathlib import Path

import pytest

from foldline import SettingsError
from foldline.models import model_named
from foldline.settings import Settings, load_settings


def test_arguments_outrank_the_environment_which_outranks_the_file(tmp_path, monkeypatch):
    file = tmp_path / "settings.toml"
    file.write_text("window = 1000\nspill = 200\nrecall = false\n[tools.ls]\npin = true\n")
    monkeypatch.setenv("FOLDLINE_SPILL", "300")
    monkeypatch.setenv("FOLDLINE_WINDOW", "2000")
    monkeypatch.setenv("FOLDLINE_PAYBACK", "false")
    settings = load_settings(file, window=3000)
    assert (settings.window, settings.spill, settings.recall, settings.payback) == (3000, 300, False, False)
    assert settings.rule_for("ls").pin


def test_overrides_apply_to_matching_models():
    settings = load_settings(window=9000, models={"gpt-*": {"window": 5000}, "gpt-4o": {"spill": 500}})
    assert [settings.for_model(name).window for name in ("gpt-4o", "claude")] == [5000, 9000]
    assert settings.for_model("gpt-4o").spill == 500


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    file = tmp_path / "settings.toml"
    file.write_bytes(b"\xef\xbb\xbfwindow = 1000\r\nrecall = false\r\n")
    assert load_settings(file) == load_settings(window=1000, recall=False)


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({"keep": 0.8}, r"keep \(0.8\) must be below trigger"),
        ({"window": 10_000, "target": 9000}, r"target \(9000\) must be below trigger"),
        ({"window": 10_000, "trigger": 20_000}, "must not exceed window"),
        ({"windw": 1}, "did you mean window"),
        ({"window": "big"}, "setting window"),
        ({"window": -1}, "setting window"),
        ({"trigger": float("nan")}, "setting trigger"),
        ({"trigger": float("inf")}, "setting trigger"),
        ({"strategy": "magic"}, "setting strategy"),
        ({"tool_output": "("}, "not a regular expression"),
        ({"tools": {"ls": {"pinn": True}}}, "pinn"),
        ({"models": {"gpt-*": {"keep": 0.9}}}, r'models."gpt-\*": keep'),
        ({"models": {"gpt-*": {"store": "other.db"}}}, "store .*cannot differ by model"),
        ({"config": "missing.toml"}, "missing.toml"),
    ],
)
def test_a_bad_setting_is_named_at_load(values, cause):
    with pytest.raises(SettingsError, match=cause):
        load_settings(**values)


def test_secrets_stay_out_of_reprs():
    assert "hunter2" not in repr(load_settings(token="hunter2", store="postgresql://u:hunter2@db/x"))


def test_windows_and_prices_come_from_the_price_list():
    assert model_named("gpt-4o").window == model_named("openai/gpt-4o").window == 128_000
    assert model_named("gpt-5").window == 272_000
    assert model_named("claude-sonnet-4-5").cache_read == pytest.approx(0.1)
    assert model_named("a-model-of-my-own").input_price is None


def test_the_manual_lists_every_setting():
    page = (Path(__file__).parents[1] / "docs" / "settings.md").read_text(encoding="utf-8")
    assert set(Settings.__struct_fields__) <= set(re.findall(r"`(\w+)`", page))
