"""`foldline mcp`."""

from foldline.cli.options import Assignments, Config, StoreLocation, settings_from
from foldline.cli.stores import SessionName, opened
from foldline.errors import SettingsError


def mcp(
    session: SessionName, store: StoreLocation = None, assignments: Assignments = None, config: Config = None
) -> None:
    """Give an MCP client search and read over one session."""
    import asyncio

    from foldline.cli.output import note
    from foldline.report.catalogue import find, journal_of

    try:
        from foldline.mcp import RecallServer
    except ImportError as error:
        raise SettingsError('this command needs foldline\'s `mcp` extra: pip install ".[mcp]"') from error

    settings = settings_from(config, assignments, store=store)
    with opened(settings) as logs:
        row = find(logs, session)
        server = RecallServer(journal_of(logs, row), settings)
        note(f"Serving session {row.id} on standard input and output.")
        asyncio.run(server.serve())
