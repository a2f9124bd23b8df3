"""Writing to a terminal. Whatever comes from a transcript goes through `plain`, so it stays text."""

import logging
import re
import shutil
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich.cells import cell_len, set_cell_size

from foldline.codec import encode

# Control characters, and the marks that reorder what follows them.
_CONTROLS = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_GAP = "  "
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


def print_listing(
    headers: Sequence[str], rows: Iterable[Sequence[str]], left: Collection[int] = (0,)
) -> None:
    """One line for each row, however many there are. The last column is clipped to the terminal."""
    *columns, last = zip(
        *([plain(" ".join(c.split())) for c in row] for row in (headers, *rows)), strict=True
    )
    padded = [_padded(column, left=position in left) for position, column in enumerate(columns)]
    room = max(shutil.get_terminal_size().columns - _width(padded) - len(_GAP), _NARROWEST_LAST_COLUMN)
    clipped = [
        cell if cell_len(cell) <= room else set_cell_size(cell, room - 1).rstrip() + "…" for cell in last
    ]
    _print_columns([*padded, clipped])


def print_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """A label and its figures in each row. Columns that the terminal has no room for go on below."""
    columns = zip(*(map(plain, row) for row in (headers, *rows)), strict=True)
    labels, first, *others = (_padded(column, left=not position) for position, column in enumerate(columns))
    shown = [labels, first]
    for column in others:
        if sys.stdout.isatty() and _width([*shown, column]) > shutil.get_terminal_size().columns:
            _print_columns(shown)
            say()
            shown = [labels]
        shown.append(column)
    _print_columns(shown)


def _padded(column: Sequence[str], *, left: bool) -> list[str]:
    width = max(map(cell_len, column))
    paddings = ((cell, " " * (width - cell_len(cell))) for cell in column)
    return [cell + padding if left else padding + cell for cell, padding in paddings]


def _width(columns: Sequence[Sequence[str]]) -> int:
    return cell_len(_GAP.join(column[0] for column in columns))


def _print_columns(columns: Sequence[Sequence[str]]) -> None:
    print("\n".join(_GAP.join(cells).rstrip() for cells in zip(*columns, strict=True)), flush=True)


@contextmanager
def progress(label: str, total: int) -> Iterator[Callable[[], None]]:
    """Yields a function to call for each unit done. Off a terminal, the label alone is shown."""
    if not sys.stderr.isatty():
        note(label)
        yield lambda: None
        return
    from rich.console import Console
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
