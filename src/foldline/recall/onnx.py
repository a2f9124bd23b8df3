"""A sentence embedding model on ONNX Runtime. Importing this needs the `semantic` extra."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tokenizers
import xxhash
from huggingface_hub import hf_hub_download

from foldline.codec import decode, encode
from foldline.errors import SettingsError

# The 8-bit weights come first: they run about twice as fast.
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model_quantized.onnx", "model.onnx")
_MOST_TOKENS = 256
# An English vocabulary has a few hundred Chinese or Cyrillic entries, and a multilingual one many thousands.
_ENTRIES_OF_A_KNOWN_SCRIPT = 1000
_UNRELATED = (
    "The ferry leaves at noon.",
    "Add two eggs and stir.",
    "def main(): return 0",
    "Who won the cup?",
)


class OnnxEmbedder:
    def __init__(self, model: str) -> None:
        onnxruntime.disable_telemetry_events()
        vocabulary, weights = _find(model, ["tokenizer.json"]).read_bytes(), _find(model, _WEIGHTS)
        self.name = f"{Path(model).name}@{xxhash.xxh3_64_hexdigest(weights.read_bytes())}"
        options = onnxruntime.SessionOptions()
        # Embedding is background work, and must leave the other cores to requests.
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        try:
            self._tokenizer = _tokenizer(vocabulary)
            self._session = onnxruntime.InferenceSession(str(weights), options, ["CPUExecutionProvider"])
            self._inputs = [field.name for field in self._session.get_inputs()]
            probes = [self._vector(text) for text in _UNRELATED]
        except Exception as error:  # Neither library's errors have a narrower base.
            raise SettingsError(f"{model!r} cannot be run as an embedding model: {error}") from None
        self.floor = float(np.mean([a @ b for a, b in itertools.combinations(probes, 2)]))
        entries = Counter(_script(entry[-1:]) for entry in self._tokenizer.get_vocab())
        self._scripts = {"", "LATIN"} | {s for s, n in entries.items() if n >= _ENTRIES_OF_A_KNOWN_SCRIPT}

    def embed(self, text: str) -> bytes:
        foreign = 0 if text.isascii() else sum(_script(letter) not in self._scripts for letter in text)
        return b"" if foreign * 10 > len(text) else bytes(self._vector(text).tobytes())

    def _vector(self, text: str) -> Any:
        # One text at a time: 8-bit models scale a batch as a whole, so its texts would affect each other.
        ids = list(self._tokenizer.encode(text.encode(errors="replace").decode()).ids)
        row = np.array([ids[:-1][: _MOST_TOKENS - 1] + ids[-1:]], dtype=np.int64)
        feed = {"input_ids": row, "attention_mask": np.ones_like(row), "token_type_ids": np.zeros_like(row)}
        outputs = self._session.run(None, {name: feed[name] for name in self._inputs})
        names = [field.name for field in self._session.get_outputs()]
        pooled = dict(zip(names, outputs, strict=True)).get("sentence_embedding")
        vector = (outputs[0][0].mean(axis=0) if pooled is None else pooled[0]).astype(np.float32)
        return vector / (np.linalg.norm(vector) or 1)


def _tokenizer(vocabulary: bytes) -> Any:
    plain = decode(vocabulary) | {"padding": None, "truncation": None}
    tokenizer = tokenizers.Tokenizer.from_str(encode(plain).decode())
    # From version 1 a tokenizer is compiled before use. Many environments still pin an earlier one.
    return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer


@lru_cache(maxsize=8192)
def _script(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0] if letter.isalpha() else ""


def _find(model: str, names: Sequence[str]) -> Path:
    folder = Path(model).expanduser()
    places: list[Callable[[str], Path | str]] = [folder.joinpath]
    if not folder.is_dir():
        # What was downloaded before is used without asking the hub.
        places = [
            lambda name: hf_hub_download(model, name, local_files_only=True),
            lambda name: hf_hub_download(model, name),
        ]
    cause = "the folder has none"
    for place, name in itertools.product(places, names):
        try:
            if (path := Path(place(name))).is_file():
                return path
        except (OSError, ValueError) as error:
            cause = str(error).strip().partition("\n")[0]
    wanted = f"a folder or a Hugging Face model with {' or '.join(names)}"
    raise SettingsError(f"the embedding model {model!r} must be {wanted}: {cause}")
