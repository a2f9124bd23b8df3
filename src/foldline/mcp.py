"""foldline_search and foldline_read over MCP. A server is bound to one session, and only reads its log."""

import asyncio
import re
import threading
from importlib.metadata import version
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.stdio import stdio_server

from foldline.codec import Json, encode
from foldline.engine.journal import Journal
from foldline.engine.recaller import PAGE_TOKENS, Recaller, embedder_for
from foldline.errors import FoldlineError, InputError
from foldline.flow import run
from foldline.log.events import unpack
from foldline.recall.tools import TOOLS
from foldline.settings import Settings
from foldline.wire.format import Answer

_READ_ONLY = types.ToolAnnotations(read_only_hint=True, open_world_hint=False)
_IMAGE_TYPE = re.compile(r'"(?:data:)?(image/[\w.+-]+)[";]')
_BASE64 = re.compile(r'(?:;base64,|"data":"|"base64":")([A-Za-z0-9+/]+=*)"')


class RecallServer:
    def __init__(self, journal: Journal, settings: Settings) -> None:
        embedder_for(settings)
        self._journal = journal
        self._settings = settings
        self._lock = threading.Lock()

    async def serve(self) -> None:
        """On standard input and output, until the client closes them."""
        server = Server(
            "foldline", version=version("foldline"), on_list_tools=self._list, on_call_tool=self._call
        )
        async with stdio_server() as (incoming, outgoing):
            await server.run(incoming, outgoing, server.create_initialization_options())

    async def _list(self, *_: Any) -> types.ListToolsResult:
        tools = [
            types.Tool(
                name=t.name, description=t.description, input_schema=t.parameters, annotations=_READ_ONLY
            )
            for t in TOOLS
        ]
        return types.ListToolsResult(tools=tools)

    async def _call(self, _: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        try:
            answer = await asyncio.to_thread(self._answer, call.name, call.arguments or {})
        except FoldlineError as error:
            return types.CallToolResult(content=[types.TextContent(text=str(error))], is_error=True)
        content: list[types.ContentBlock] = [types.TextContent(text=answer.text)]
        return types.CallToolResult(
            content=[*content, _attachment(answer.media)] if answer.media else content
        )

    def _answer(self, name: str, arguments: Json) -> Answer:
        journal = self._journal
        with self._lock:
            assert journal.store is not None
            news = journal.store.events_from(journal.row, len(journal.history.events))
            if news is None:
                raise InputError("This session was forgotten, so nothing is on record.")
            journal.add(*map(unpack, news))
            recaller = Recaller(journal, self._settings)
            return run(recaller.answer(name, arguments, "", PAGE_TOKENS, journal.history.frame, None))


def _attachment(block: Json) -> types.ContentBlock:
    spelled = encode(block).decode()
    kind, data = _IMAGE_TYPE.search(spelled), _BASE64.search(spelled)
    if kind and data:
        return types.ImageContent(data=data[1], mime_type=kind[1])
    return types.TextContent(
        text="[Only an enclosed image can be shown here; `foldline read --json` prints any.]"
    )
