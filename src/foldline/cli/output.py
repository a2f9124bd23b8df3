"""Writing to a terminal. Whatever comes from a transcript goes through `plain`, so it stays text."""

import logging
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.table import Table
from rich.text import Text

from foldline.codec import encode

# Control characters, and the marks that reorder what follows them.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_PIPE_WIDTH = 240


def plain(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    print(plain(text), flush=True)


def note(text: str) -> None:
    """For the person at the terminal, and not for a pipe."""
    print(plain(text), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    import msgspec

    text = msgspec.json.format(encode(value), indent=2).decode()
    escaped = _CONTROLS.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    sys.stdout.buffer.write(f"{escaped}\n".encode())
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


def show_warnings() -> None:
    class Notes(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            note(f"foldline: {record.getMessage()}")

    logging.getLogger("foldline").addHandler(Notes(logging.WARNING))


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
