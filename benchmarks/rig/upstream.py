"""An upstream that does next to nothing: it reads the body and sends a reply that it rendered once.

The header `x-pause` spaces a stream's events by that many seconds. `/sent` gives the times at which the last
such stream's events left, and `/summaries` how many summaries were asked for.
"""

import asyncio
import re
import sys
import time

import uvloop
from aiohttp import web

from foldline.codec import encode
from foldline.testing import Call, Provider, Reply
from rig.histories import PATHS, History

_INPUT_TOKENS = re.compile(rb'("(?:prompt|input)_tokens":)\d+')
_BYTES_PER_TOKEN = 4
_REPLY = Reply("The log shows a failed link step, so I will read the next one. " * 3, [Call("read")])


class Upstream:
    def __init__(self):
        self._provider = Provider(window=10**9, script=lambda request: _REPLY, record=False)
        self._rendered = {}
        self._pages = {"/sent": [], "/summaries": 0}

    async def handle(self, request):
        if request.method == "GET":
            return web.json_response(self._pages[request.path])
        body = b"".join([chunk async for chunk in request.content.iter_any()])
        is_summary = b"Write a checkpoint summary" in body
        self._pages["/summaries"] += is_summary
        stream = b'"stream":true' in body[:200] + body[-200:]
        usage = rb"\g<1>%d" % (len(body) // _BYTES_PER_TOKEN)
        chunks = [
            _INPUT_TOKENS.sub(usage, chunk) if b'_tokens"' in chunk else chunk
            for chunk in self._chunks(request.path, stream, body if is_summary else None)
        ]
        kind = "text/event-stream" if stream else "application/json"
        headers = {"content-type": kind, "x-received": str(len(body))}
        pause = float(request.headers.get("x-pause", 0))
        if is_summary or not pause:
            return web.Response(body=b"".join(chunks), headers=headers)
        response, sent = web.StreamResponse(headers=headers), []
        await response.prepare(request)
        for chunk in chunks:
            await asyncio.sleep(pause)
            sent.append(time.monotonic())
            await response.write(chunk)
        self._pages["/sent"] = sent
        return response

    def _chunks(self, path, stream, summary_request):
        key = (path, stream, summary_request is None)
        if key not in self._rendered:
            api = next(api for api in PATHS if PATHS[api] == path)
            answer = self._provider.respond(path, summary_request or History(api, "", stream).body(), {})
            assert answer.status == 200, answer.body
            self._rendered[key] = answer.events if stream else [encode(answer.body)]
        return self._rendered[key]


async def main(port):
    server = web.Server(Upstream().handle, access_log=None, handler_cancellation=True, read_bufsize=1 << 20)
    runner = web.ServerRunner(server)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", port, backlog=1024).start()
    await asyncio.Event().wait()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
