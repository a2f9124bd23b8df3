"""The command line. Each command imports the engine when it runs, so that help and completion are instant."""

import io
import sys
from collections.abc import Callable

import typer

from foldline.cli import changing, compact, evaluate, listing, mcp, reading, replay, serve, stats, ui
from foldline.errors import FoldlineError, InputError, SettingsError

_COMMANDS: dict[str, Callable[..., None]] = {
    "replay": replay.replay,
    "eval": evaluate.evaluate,
    "serve": serve.serve,
    "mcp": mcp.mcp,
    "ui": ui.ui,
    "sessions": listing.sessions,
    "log": listing.log,
    "show": reading.show,
    "search": reading.search,
    "read": reading.read,
    "stats": stats.stats,
    "export": reading.export,
    "compact": compact.compact,
    "undo": changing.undo,
    "pin": changing.pin,
    "forget": changing.forget,
}

app = typer.Typer(
    help="Keeps long-running LLM agents inside their context window.",
    epilog="To see it work on a sample, offline: foldline replay",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for _name, _command in _COMMANDS.items():
    # A short help that is given is wrapped; one that is derived is cut off.
    app.command(_name, short_help=(_command.__doc__ or "").partition("\n\n")[0])(_command)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"foldline {version('foldline')}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version and exit."
    ),
) -> None:
    pass


def main() -> None:
    """Exits with 1 for a negative answer, 2 for bad input or settings, and 3 for any other failure."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="foldline")
    except (FoldlineError, OSError) as error:
        from foldline.cli.output import note

        note(f"foldline: {error}")
        sys.exit(2 if isinstance(error, InputError | SettingsError) else 3)
