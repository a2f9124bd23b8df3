"""Writing to a terminal. Whatever comes from a transcript goes through `plain`, so it stays text."""

import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.table import Table
from rich.text import Text

from foldline.codec import encode
from foldline.errors import InputError

# Control characters, and the marks that reorder what follows them.
_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_PIPE_WIDTH = 240
_NARROWEST_LAST_COLUMN = 12


def plain(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(plain(text), flush=True)


def note(text: str) -> None:
    """For the person at the terminal, and not for a pipe."""
    print(plain(text), file=sys.stderr, flush=True)


def quote(heading: str, text: str) -> None:
    """The text is indented, so that none of it can pass for a heading."""
    say("\n".join((" ".join(heading.split()), *(f"  {line}" for line in text.rstrip("\n").split("\n")), "")))


def json_text(value: object) -> str:
    import msgspec

    text = msgspec.json.format(encode(value), indent=2).decode()
    return _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text) + "\n"


def print_json(value: object) -> None:
    sys.stdout.buffer.write(json_text(value).encode())
    sys.stdout.flush()


def write_private(path: Path, text: str) -> None:
    """Readable by its owner alone, whatever the mode of a file that it replaces."""
    target = path.resolve()
    if target.exists() and not target.is_file():
        raise InputError(f"cannot write {path}: it is not a regular file")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".foldline-") as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            draft.write_bytes(text.encode())
            os.replace(draft, target)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def print_listing(
    headers: Sequence[str], rows: Iterable[Sequence[str]], left: Collection[int] = (0,)
) -> None:
    """One line for each row, however many there are. The last column is clipped to the terminal."""
    lines = [[plain(" ".join(cell.split())) for cell in row] for row in (headers, *rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(headers) - 1)]
    room = max(shutil.get_terminal_size().columns - sum(widths) - 2 * len(widths), _NARROWEST_LAST_COLUMN)
    for *cells, last in lines:
        for column, width in enumerate(widths):
            padding = " " * (width - cell_len(cells[column]))
            cells[column] = cells[column] + padding if column in left else padding + cells[column]
        clipped = last if cell_len(last) <= room else set_cell_size(last, room - 1).rstrip() + "…"
        print("  ".join((*cells, clipped)).rstrip())
    sys.stdout.flush()


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]], left: Collection[int] = (0,)) -> None:
    """Columns are right-aligned, except those numbered in `left`."""
    table = Table(box=None, pad_edge=False, header_style="bold")
    for position, header in enumerate(headers):
        table.add_column(
            Text(plain(header)), justify="left" if position in left else "right", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(plain(cell)) for cell in row))
    Console(width=None if sys.stdout.isatty() else _PIPE_WIDTH).print(table)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call for each unit done. Off a terminal, the label alone is shown."""
    if not sys.stderr.isatty():
        note(label)
        yield lambda: None
        return
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(escape(plain(label)), total=total)
        yield lambda: bar.advance(task)


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        note(f"foldline: {record.getMessage()}")


_NOTES = _Notes(logging.WARNING)


def show_warnings() -> None:
    logging.getLogger("foldline").addHandler(_NOTES)


def short(number: float) -> str:
    """1,234, 56.7k or 8.90M."""
    if abs(number) >= 999_950:
        return f"{number / 1e6:.2f}M"
    return f"{number / 1e3:.1f}k" if abs(number) >= 10_000 else f"{number:,.0f}"


def money(dollars: float | None) -> str:
    return (
        "unknown"
        if dollars is None
        else f"{'-' * (dollars < 0)}${abs(dollars):,.{2 if abs(dollars) >= 0.1 else 4}f}"
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
