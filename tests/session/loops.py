"""A hand-written agent loop on `Session`, checked by the strict provider without a socket."""

import base64
import json
import struct
import zlib

from foldline import Session
from foldline.log.events import Attempt
from foldline.testing import Call, Provider, Reply
from foldline.testing.summaries import scripted_summary
from tests.agents import output
from tests.testing.clients import PATHS, calls, request, step, user


class Refused(Exception):
    def __init__(self, status_code, body):
        super().__init__(body)
        self.status_code, self.body = status_code, body


def brief(request):
    return Reply(scripted_summary(request.last_user_text, 150))


def saying(text):
    """A summariser whose first section says `text`."""
    return lambda request: Reply(brief(request).text.replace("\n", f"\n{text}\n", 1))


def image(format, padding=0):
    header = b"IHDR" + struct.pack(">IIBBBBB", 512, 512, 8, 2, 0, 0, 0)
    png = b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    data = base64.b64encode(png + bytes(padding)).decode()
    if format == "anthropic":
        return {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    url = f"data:image/png;base64,{data}"
    if format == "chat":
        return {"type": "image_url", "image_url": {"url": url}}
    return {"type": "input_image", "image_url": url}


class Loop:
    def __init__(self, format, window=8000, *, task="Fix the login bug.", provider=None, **settings):
        self.format = format
        self.provider = Provider(
            **{"window": window, "script": lambda _: self._reply, "summariser": brief} | (provider or {})
        )
        self._settings = {"window": window, "background": False} | settings
        self.reopen()
        if task:
            self.say(task)

    def reopen(self):
        params = request(self.format, [], tools=("ls", "read", "skill", "foldline_read"))
        params.pop("messages", params.pop("input", None))
        params |= {
            "chat": {"max_tokens": 1000},
            "responses": {"store": False, "include": ["reasoning.encrypted_content"]},
            "anthropic": {"max_tokens": 1000, "system": "Be exact.", "cache_control": {"type": "ephemeral"}},
        }[self.format]
        options = {"format": self.format, "params": params, "summariser": self.create} | self._settings
        self.session = Session("work", **options)
        return self

    def create(self, **body):
        status, reply = self.provider.answer(PATHS[self.format], body)
        if status != 200:
            raise Refused(status, reply)
        return reply

    def say(self, content):
        self.session.append(user(content))
        return self

    def ask(self, reply):
        self._reply = reply
        self.response = self.session.send(self.create)
        return self

    def answer(self, text="Done."):
        return self.ask(Reply(text, thinking="That is all."))

    def results(self, text):
        count = 1 if self.format == "anthropic" else len(calls(self.format, self.response))
        return step(self.format, self.response, text)[-count:]

    def use(self, tool="ls", arguments=None, result=None, parallel=1):
        seed = len(self.provider.requests)
        wanted = [Call(tool, arguments or {"path": f"src/part_{seed}"})] * parallel
        self.ask(Reply(output(-seed, 100), wanted, "Look further."))
        self.session.append(self.results(result or output(seed, 180)))
        return self

    def work(self, steps):
        for _ in range(steps):
            self.use()
        return self

    def fold(self, **options):
        attempt = self.session.compact(**options)
        assert attempt.outcome == "fold", attempt
        return self

    @property
    def sent(self):
        """The last request that was not for a summary."""
        return next(each for each in reversed(self.provider.requests) if not each.is_summary)

    @property
    def shown(self):
        """What the model would read now, once the provider has accepted it."""
        self._reply = Reply("Done.")
        self.create(**self.session.request())
        return self.sent.text

    @property
    def checkpoint(self):
        texts = (message.get("content") for message in self.session.view())
        return next(text for text in texts if isinstance(text, str) and text.startswith("<foldline-check"))

    @property
    def attempts(self):
        return [event for event in self.session.events if isinstance(event, Attempt)]

    @property
    def outcomes(self):
        return [attempt.outcome for attempt in self.attempts]

    @property
    def summary_requests(self):
        return [each for each in self.provider.requests if each.is_summary]


def dumped(value):
    return json.dumps(value, ensure_ascii=False)
