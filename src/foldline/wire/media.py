"""Token estimates for images and files. Providers differ; reported usage corrects the rest."""

import binascii
import io
import re
import struct
from base64 import b64decode
from math import ceil
from typing import Any

import imagesize

from foldline import tokens
from foldline.codec import Json

_PATCH_PIXELS = 28
_LEAST_IMAGE_TOKENS = 85
_MOST_IMAGE_TOKENS = 1600
_PDF_PAGE_TOKENS = 2500
_PDF_PAGE = re.compile(rb"/Type\s*/Page\b")
_PDF_PAGE_BYTES = 100_000


def media_tokens(block: Json) -> int:
    source = block.get("source")
    if isinstance(source, dict) and source.get("type") in ("text", "content"):
        return tokens.count(str(source.get("data") or source.get("content")))
    payload = max(_strings(block), key=len, default="")
    try:
        data = b64decode(payload.rpartition(",")[2])
        if data.startswith(b"%PDF"):
            # Compressed files hide their page objects.
            return _PDF_PAGE_TOKENS * (len(_PDF_PAGE.findall(data)) or ceil(len(data) / _PDF_PAGE_BYTES))
        width, height = imagesize.get(io.BytesIO(data))
    except (binascii.Error, ValueError, struct.error):
        return _MOST_IMAGE_TOKENS
    if width <= 0 or height <= 0:
        return _MOST_IMAGE_TOKENS
    patches = ceil(width / _PATCH_PIXELS) * ceil(height / _PATCH_PIXELS)
    return max(_LEAST_IMAGE_TOKENS, min(patches, _MOST_IMAGE_TOKENS))


def _strings(value: Any) -> list[str]:
    if isinstance(value, dict):
        return [text for inner in value.values() for text in _strings(inner)]
    return [value] if isinstance(value, str) else []
