import os
from array import array

import pytest

from foldline.errors import SettingsError, StoreError
from foldline.recall.passages import Document
from foldline.recall.search import Index
from foldline.recall.semantic import DEFAULT_MODEL, load_embedder

pytest.importorskip("onnxruntime")
real_model = pytest.mark.skipif(os.environ.get("FOLDLINE_TEST_MODELS") != "1", reason="downloads a model")


class Topics:
    """An embedder that knows three subjects."""

    name, floor = "topics", 0.0

    def __init__(self):
        self.read = []

    def embed(self, text):
        self.read.append(text)
        pets, cars = "puppy" in text or "dog" in text, "car" in text
        return array("f", [pets, cars, not (pets or cars)]).tobytes() if text.isascii() else b""


class Saved(dict):
    def get(self, model, keys):
        return {key: self[model, key] for key in keys if (model, key) in self}

    def put(self, model, vectors):
        self.update({(model, key): vector for key, vector in vectors.items()})


class FullDisk(Saved):
    def put(self, model, vectors):
        raise StoreError("the disk is full")


def index_of(texts, embedder=None, vectors=None):
    index = Index(embedder, vectors)
    index.add(Document(f"m{step}", "user", 0, step, text) for step, text in enumerate(texts))
    return index


def test_meaning_finds_what_words_do_not():
    index = index_of(["Lunch is at noon.", "We adopted a puppy.", "你好"], Topics())
    assert [hit.step for hit in index.search("dog")] == [1]
    assert index.search("car") == index.search("dog", before_step=1) == []


def test_saved_vectors_are_not_computed_again():
    texts, saved, second = ["We adopted a puppy.", "你好"], Saved(), Topics()
    index_of(texts, Topics(), saved)
    assert index_of(texts, second, saved).search("dog")[0].step == 0
    assert second.read == ["dog"]


def test_a_backlog_is_searched_by_words_and_embedded_a_little_at_a_time():
    embedder = Topics()
    index = index_of(["We adopted a puppy.", *(f"note {n}" for n in range(1000))], embedder)
    assert index.search("adopted puppy")[0].step == 0
    assert len(embedder.read) < 50
    while index.embed_more():
        pass
    assert index.search("dog")[0].step == 0


def test_a_failing_cache_is_reported_and_search_goes_on(caplog):
    assert index_of(["We adopted a puppy."], Topics(), FullDisk()).search("dog")
    assert "the disk is full" in caplog.text


def test_a_folder_without_a_model_is_a_settings_error(tmp_path):
    with pytest.raises(SettingsError, match=r"tokenizer\.json"):
        load_embedder(str(tmp_path))
    (tmp_path / "tokenizer.json").write_text("{}")
    (tmp_path / "model.onnx").write_text("not a model")
    with pytest.raises(SettingsError, match="cannot be run"):
        load_embedder(str(tmp_path))


@real_model
def test_the_default_model_finds_a_paraphrase_and_nothing_else():
    texts = ["The build takes ten minutes.", "My automobile broke down on the motorway.", "\ud83d\0"]
    index = index_of(texts, load_embedder(DEFAULT_MODEL))
    assert [hit.step for hit in index.search("car trouble")] == [1]
    assert index.search("passport expiry") == []


@real_model
@pytest.mark.parametrize("query", ["北京大学", "数据库在哪里", "我的血型", "nginx 配置", "где база"])
def test_an_english_model_leaves_other_scripts_to_the_words(query):
    texts = [
        "我在北京大学读书。",
        "数据库迁移到杭州了。",
        "今天天气很好。",
        "nginx 的配置在这里",
        "база в Казани",
    ]
    assert index_of(texts, load_embedder(DEFAULT_MODEL)).search(query) == index_of(texts).search(query)
