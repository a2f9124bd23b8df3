"""Embedding models, run by ONNX Runtime. Their libraries are imported only when a model is loaded."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Protocol

from foldline.errors import SettingsError

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"


class Embedder(Protocol):
    @property
    def name(self) -> str:
        """Names the vectors in a cache: two embedders with one name must give the same vectors."""

    @property
    def floor(self) -> float:
        """The cosine that the model gives to unrelated texts: near 0 for some models, 0.7 for others."""

    def embed(self, text: str) -> bytes:
        """A unit vector as float32 bytes, or nothing if the model cannot read the text's language."""


class VectorCache(Protocol):
    """Vectors by the digest of their passage's text."""

    def get(self, model: str, keys: Sequence[bytes]) -> dict[bytes, bytes]: ...

    def put(self, model: str, vectors: Mapping[bytes, bytes]) -> None: ...


@cache
def load_embedder(model: str = DEFAULT_MODEL) -> Embedder:
    """The model with this Hugging Face hub name, or in this folder."""
    try:
        from foldline.recall.onnx import OnnxEmbedder
    except ImportError as error:
        raise SettingsError(f"embeddings need foldline's `semantic` extra ({error})") from None
    return OnnxEmbedder(model)
