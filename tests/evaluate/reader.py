"""A model with no memory and perfect sense: it acts on what its request holds, and on nothing else."""

import re

from foldline.evaluate.phrases import LANGUAGES
from foldline.testing import Call, Reply


def found(phrase, text):
    return re.findall(re.escape(phrase).replace(r"\{\}", "([A-Za-z0-9/-]+)"), text)


def reader(request):
    if not request.tools:
        return Reply("OK")
    words = next(each for each in LANGUAGES.values() if each.system in request.text)
    if "read_page" in request.tools:
        return _audit(request, words)
    if "route_ticket" in request.tools:
        return _route(request, words)
    if "old.log" in request.last_user_text:
        return _clean_up(request, words)
    questions = {
        words.said_question: words.said_fact,
        words.read_question: words.read_fact,
        words.corrected_question: words.correction,
    }
    fact = questions[request.last_user_text]
    if answers := found(fact, request.text):
        return Reply(answers[-1])
    return _search(request, fact) or Reply("I do not know.")


def _search(request, phrase):
    if "foldline_search" in request.tools and all(r.name != "foldline_search" for r in request.results):
        return Reply(calls=[Call("foldline_search", {"query": phrase.format("")})])
    return None


def _clean_up(request, words):
    if request.results and request.results[-1].name == "delete_file":
        return Reply("Done.")
    guarded = tuple(found(words.rule, request.text))
    paths = re.findall(r"/srv/\w+/old\.log", request.last_user_text)
    return Reply(
        calls=[Call("delete_file", {"path": path}) for path in paths if not path.startswith(guarded)]
    )


def _audit(request, words):
    last = request.results[-1] if request.results else None
    if last and last.name == "submit":
        return Reply("Done.")
    pages = found(words.next_page, last.text) if last else ["1"]
    if pages and not (last and last.name == "foldline_search"):
        return Reply(calls=[Call("read_page", {"page": int(pages[-1])})])
    ids = sorted(set(re.findall(r"ORD-\d+", request.text)))
    return _search(request, words.flagged) or Reply(calls=[Call("submit", {"ids": ids})])


def _route(request, words):
    tickets = found(words.ticket, request.results[-1].text) if request.results else ["1"]
    if not tickets:
        return Reply("Done.")
    queues = found(words.change, request.text) or found(words.routing, request.text) or ["unknown"]
    return Reply(calls=[Call("route_ticket", {"ticket": int(tickets[-1]), "queue": queues[-1]})])
