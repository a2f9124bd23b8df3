"""The files that commands write."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from foldline.errors import InputError


def check_target(path: Path, sources: Iterable[Path] = ()) -> None:
    """Before the work, which may be long or paid for. No command replaces what it reads."""
    target = path.resolve()
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if path.exists() and not path.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    if target in map(Path.resolve, sources):
        raise InputError(f"cannot write {path}: this command reads from it")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {path}: its folder is read-only")


def write_file(path: Path, text: str, *, private: bool) -> None:
    """Whole or not at all. A private file is its owner's alone, whatever the mode of one that it replaces."""
    target = path.resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".foldline-") as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600 if private else 0o666)
            draft.write_bytes(text.encode())
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
