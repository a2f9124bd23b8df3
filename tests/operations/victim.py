"""Processes to be killed. The fork server imports this once, so each of them starts warm."""

import logging

import foldline
from foldline.gateway import server
from foldline.gateway.gateway import Gateway
from foldline.settings import Settings
from foldline.testing.summaries import scripted_summary

WINDOW = 6_000

Gateway(Settings(store=":memory:")).warm_up()


def note(number):
    return {
        "role": ("user", "assistant")[number % 2],
        "content": f"Note {number}. " + "So it goes on. " * 150,
    }


def proxy(pipe, location, upstream):
    logging.disable()
    server.serve(Settings(store=location, upstream=upstream, port=0, window=WINDOW), pipe.send)


def loop(pipe, location, name):
    """Appends and folds without a pause, and reports the length of the log after each acknowledged step."""

    def summarise(messages, **_):
        return scripted_summary(messages[-1]["content"], 150)

    logging.disable()
    session = foldline.Session(name, store=location, window=WINDOW, summariser=summarise)
    pipe.send(0)
    for number in range(100_000):
        session.append(note(number))
        session.view()
        pipe.send(len(session.events))
