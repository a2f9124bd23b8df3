"""The command line. Each command imports the engine when it runs, so that help and completion are instant."""

import sys

import typer

from foldline.cli import replay, serve
from foldline.errors import FoldlineError, InputError, SettingsError

app = typer.Typer(
    help="Keeps long-running LLM agents inside their context window.",
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(replay.replay)
app.command()(serve.serve)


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
    try:
        app(prog_name="foldline")
    except (FoldlineError, OSError) as error:
        from foldline.cli.output import plain

        print(f"foldline: {plain(str(error))}", file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError | SettingsError) else 3)
