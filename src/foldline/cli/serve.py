"""`foldline serve`."""

import logging
from typing import Annotated

from typer import Option

from foldline.cli.options import Assignments, Config, StoreLocation, Window, settings_from


def serve(
    port: Annotated[int | None, Option(metavar="N", help="8787 by default; 0 takes a free one.")] = None,
    upstream: Annotated[
        str | None,
        Option(
            metavar="URL", help="A base to which each request's path is added. By default, the API's maker."
        ),
    ] = None,
    window: Window = None,
    store: StoreLocation = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="127.0.0.1 by default. Any other needs FOLDLINE_TOKEN.")
    ] = None,
    quiet: Annotated[bool, Option("--quiet", help="Log only warnings and errors.")] = False,
    assignments: Assignments = None,
    config: Config = None,
) -> None:
    """Run a proxy that folds the history of any agent that calls through it."""
    from foldline.cli.output import say
    from foldline.gateway import logs, server

    settings = settings_from(
        config, assignments, port=port, upstream=upstream, window=window, store=store, host=host
    )
    with logs.json_lines(logging.WARNING if quiet else logging.INFO):
        server.serve(settings, lambda url: say(f"export OPENAI_BASE_URL={url}/v1 ANTHROPIC_BASE_URL={url}"))
