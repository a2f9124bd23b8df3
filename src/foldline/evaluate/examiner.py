"""Puts a model through the trials, by way of the same gateway that `wrap` and the proxy use."""

import time
from collections.abc import Callable, Sequence

import httpx2
from msgspec import Struct, structs

from foldline.codec import Json, decode
from foldline.engine.replies import reply_from
from foldline.errors import FoldlineError, InputError, SummaryError
from foldline.evaluate.endpoint import KEY_VARIABLE, Endpoint
from foldline.evaluate.trials import CHAT, Episode, Kind, Trial
from foldline.gateway.clients import http_client
from foldline.models import DEFAULT_WINDOW
from foldline.settings import Settings
from foldline.wire.format import Answer, Reply
from foldline.wire.overflow import classify
from foldline.wire.parts import Part

_BUSY = (429, 500, 502, 503, 529)
_PAUSES = (1, 4, 15)


class EndpointError(FoldlineError):
    """The endpoint failed, which says nothing about any strategy."""


class Verdict(Struct, frozen=True):
    trial: str
    kind: Kind
    passed: bool
    overflowed: bool
    calls: int


def for_trials(settings: Settings, model: str, window: int) -> Settings:
    """The same settings at the trials' scale. Simulated tools leave no time for a background summary."""
    settings = settings.for_model(model)
    sizes = {name: getattr(settings, name) for name in ("keep", "target", "trigger")}
    whole = settings.window or DEFAULT_WINDOW
    shares = {name: min(1, size / whole) for name, size in sizes.items() if size and size > 1}
    # As in a replay, the presets stand for the usual techniques, which have no recall.
    recall = settings.recall and settings.strategy == "hybrid"
    return settings.replace(window=window, store=":memory:", background=False, recall=recall, **shares)


class Examiner:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint

    def check(self) -> None:
        """One small call, so that a wrong address, key or model stops the run before anything is spent."""
        with self._endpoint.client() as client:
            self._ask(client, {"messages": [CHAT.note("Say OK.")]})

    def examine(
        self, trials: Sequence[Trial], settings: Settings | None, progress: Callable[[], object]
    ) -> list[Verdict]:
        """Without `settings`, the whole history goes to the model."""
        verdicts = []
        client = self._endpoint.client()
        with http_client(client, **structs.asdict(settings)) if settings else client as client:
            for trial in trials:
                verdicts.append(self._attempt(client, trial))
                progress()
        return verdicts

    def _attempt(self, client: httpx2.Client, trial: Trial) -> Verdict:
        episode = trial.begin()
        words, calls = "", 0
        while calls < 2 * trial.calls + 2:
            calls += 1
            reply = self._ask(client, {"messages": episode.messages, "tools": episode.definitions()})
            if reply is None:
                return Verdict(trial.name, trial.kind, False, True, calls)
            words, asked = CHAT.text_of(reply), CHAT.read(reply.items).client_calls
            if not asked:
                break
            episode.messages += CHAT.replayable(reply.items, False)
            episode.messages += CHAT.results([Answer(call.call_id, _run(episode, call)) for call in asked])
            episode.messages += map(CHAT.note, episode.interruptions)
            episode.interruptions.clear()
        return Verdict(trial.name, trial.kind, episode.passed(words), False, calls)

    def _ask(self, client: httpx2.Client, request: Json) -> Reply | None:
        """None if the request did not fit."""
        where, request = f"the endpoint {self._endpoint.shown}", {"model": "default"} | request
        try:
            response = self._endpoint.post(client, CHAT, request)
            for pause in _PAUSES:
                if response.status_code in _BUSY and not classify(response.status_code, response.content):
                    time.sleep(pause)
                    response = self._endpoint.post(client, CHAT, request)
        except httpx2.HTTPError as error:
            raise EndpointError(f"no answer from {where} ({type(error).__name__})") from error
        if response.status_code != 200:
            if classify(response.status_code, response.content):
                return None
            hint = (
                f"set {KEY_VARIABLE}" if response.status_code in (401, 403) else "check the URL and --model"
            )
            raise EndpointError(f"{where} answered {response.status_code}: {hint}")
        try:
            reply = reply_from(CHAT, decode(response.content, Json))
        except (InputError, SummaryError):
            reply = None
        if not (reply and reply.items):
            raise EndpointError(f"{where} did not answer with a chat completion")
        return reply


def _run(episode: Episode, call: Part) -> str:
    if call.name not in episode.tools:
        return f"Error: there is no tool called {call.name}."
    try:
        return episode.tools[call.name](**decode(call.text.encode() or b"{}", Json))
    except (TypeError, ValueError) as error:
        return f"Error: {error}"
