"""Quality and speed of search: `FOLDLINE_CORPUS=... python benchmarks/recall.py [--semantic]`.

docs/recall.md states the method.
"""

import argparse
import gzip
import json
import math
import os
import random
import re
import sqlite3
import statistics
import sys
import tempfile
import time
import tracemalloc
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

from foldline import tokens
from foldline.recall.passages import Document
from foldline.recall.search import Index, refers_back, render
from foldline.recall.semantic import DEFAULT_MODEL, load_embedder

# Model-written. None of these subjects comes up in the histories that they are asked of.
NEVER_SAID = (
    "What is my blood type?",
    "name of the pet iguana",
    "Which saxophone reeds did I order?",
    "kubernetes ingress certificate for the payroll cluster",
    "When does the submarine museum open?",
    "invoice INV-48213",
    "What did the orthodontist say about the retainer?",
    "parse_lunar_ephemeris",
    "the beekeeper's phone number",
    "Did we decide on a colour for the gazebo?",
    "What was the error in the Fortran compiler?",
    "我的血型是什么？",
    "上次说的潜水艇博物馆几点开门",
    "养蜂人的电话号码",
)
SMALL_TALK = ("thanks", "ok go on", "Yes please, continue.", "Great, that works!", "谢谢", "好的，继续")


@dataclass
class Question:
    text: str
    step: int
    evidence: list[int]


class PlainBm25:
    """Okapi BM25 over lower-cased words. A passage is 800 characters and the steps that they come from."""

    def __init__(self):
        self.passages, self.lengths, self.postings = [], [], defaultdict(list)

    def add(self, text, steps):
        counts = Counter(re.findall(r"\w+", text.lower()))
        for word, count in counts.items():
            self.postings[word].append((len(self.passages), count))
        self.passages.append((text, steps))
        self.lengths.append(counts.total())

    def ranked(self, query):
        scores, mean = Counter(), statistics.fmean(self.lengths)
        for word in re.findall(r"\w+", query.lower()):
            postings = self.postings[word]
            rarity = math.log(1 + (len(self.passages) - len(postings) + 0.5) / (len(postings) + 0.5))
            for number, count in postings:
                scores[number] += rarity * count / (count + 1.5 * (0.25 + 0.75 * self.lengths[number] / mean))
        return [self.passages[number] for number, _ in scores.most_common(60)]


class SavedVectors:
    def __init__(self):
        self.db = sqlite3.connect(Path(tempfile.gettempdir()) / "foldline-benchmark-vectors.db")
        self.db.execute("CREATE TABLE IF NOT EXISTS vectors (model, key, vector, PRIMARY KEY (model, key))")

    def get(self, model, keys):
        query = "SELECT key, vector FROM vectors WHERE model = ? AND key = ?"
        return dict(row for key in keys for row in self.db.execute(query, (model, key)))

    def put(self, model, vectors):
        with self.db:
            self.db.executemany(
                "REPLACE INTO vectors VALUES (?, ?, ?)", [(model, *v) for v in vectors.items()]
            )


def load(path):
    return json.loads(gzip.decompress(path.read_bytes()))


def realmem(path):
    """The messages, the sitting that each belongs to, and the questions."""
    documents, sittings, questions, sources = [], [], [], {}
    for sitting in load(path)["dialogues"]:
        first, turns, uuid = len(documents), sitting["dialogue_turns"], sitting["session_uuid"]
        day = datetime.fromisoformat(sitting["current_time"][:10]).replace(tzinfo=UTC).timestamp()
        for memory in sitting["extracted_memory"]:
            quoted = str(memory.get("source_content_snapshot") or "\0")[:200]
            places = [n for n, turn in enumerate(turns) if quoted in turn["content"]]
            if places:
                sources[uuid, str(memory["content"])] = first + places[0]
        for step, turn in enumerate(turns, first):
            documents.append(Document(f"m{step}", turn["speaker"].lower(), day, step, turn["content"]))
            sittings.append(uuid)
        for step, (turn, reply) in enumerate(pairwise(turns), first):
            used = [(m["session_uuid"], str(m["content"])) for m in reply.get("memory_used") or ()]
            evidence = sorted({sources[key] for key in used if sources.get(key, step) < step})
            if turn.get("is_query") and evidence:
                questions.append(Question(turn["content"], step, evidence))
    return documents, sittings, questions


def by_foldline(documents, questions, embedder):
    index, done = Index(embedder, SavedVectors() if embedder else None), 0
    for question in questions:
        index.add(documents[done : question.step])
        done = question.step
        while index.embed_more():
            pass
        hits = index.search(question.text)
        assert tokens.count(render(hits)) <= 1500
        yield {hit.step for hit in hits}


def by_bm25(documents, questions, *, across=False, fill=False):
    """`across` cuts the running text instead of each message; `fill` takes 1,500 tokens instead of five."""
    index, done, text, owners = PlainBm25(), 0, "", []
    for question in questions:
        for document in documents[done : question.step]:
            text += document.text + "\n"
            owners += [document.step] * (len(document.text) + 1)
            while len(text) >= (800 if across else 1):
                index.add(text[:800], set(owners[:800]))
                text, owners = text[800:], owners[800:]
        done = question.step
        ranked, steps, room = index.ranked(question.text), set(), 1500
        for passage, within in ranked if fill else ranked[:5]:
            if (room := room - tokens.count(passage)) >= 0:
                steps |= within
        yield steps


def found(questions, sittings, answers):
    """Mean percentage of a question's source messages, and of their sittings, that its answer draws on."""
    messages, places = [], []
    for question, steps in zip(questions, answers, strict=True):
        messages.append(statistics.fmean(step in steps for step in question.evidence))
        wanted = {sittings[step] for step in question.evidence}
        places.append(len(wanted & {sittings[step] for step in steps}) / len(wanted))
    return 100 * statistics.fmean(messages), 100 * statistics.fmean(places)


def quality(corpus, embedders):
    print("Evidence found, % of source messages (% of source sittings)")
    for path in sorted(corpus.glob("qa/realmem-*")):
        documents, sittings, questions = realmem(path)
        rows = {
            "BM25, top 5, cut per message": by_bm25(documents, questions),
            "BM25, top 5, cut across messages": by_bm25(documents, questions, across=True),
            "BM25, 1,500 tokens, cut per message": by_bm25(documents, questions, fill=True),
            "BM25, 1,500 tokens, cut across": by_bm25(documents, questions, across=True, fill=True),
        } | {name: by_foldline(documents, questions, embedder) for name, embedder in embedders.items()}
        print(f"  {path.name}, {len(questions)} questions")
        for name, answers in rows.items():
            print("    {:38}{:5.1f} ({:.1f})".format(name, *found(questions, sittings, answers)))


def memorybank(corpus):
    """Each person's messages, and questions about them."""
    for language in ("en", "cn"):
        people = load(corpus / f"qa/memorybank-{language}.json.gz")
        lines = gzip.decompress((corpus / f"qa/memorybank-{language}-questions.jsonl.gz").read_bytes())
        for line in lines.splitlines():
            for person, questions in json.loads(line).items():
                days = people.get(person.strip(), {}).get("history", {}).values()
                texts = [turn[side] for day in days for turn in day for side in ("query", "response")]
                sides = ("user", "assistant")
                documents = [Document(f"m{n}", sides[n % 2], 0, n, text) for n, text in enumerate(texts)]
                if documents:
                    yield f"MemoryBank {language}", documents, questions


def relevance(corpus, embedders):
    histories = list(memorybank(corpus))
    for path in sorted(corpus.glob("qa/realmem-*")):
        histories.append(("RealMem", realmem(path)[0], []))
    print("Relevance check")
    for name, embedder in embedders.items():
        outcomes = defaultdict(list)
        for kind, documents, questions in histories:
            index = Index(embedder, SavedVectors() if embedder else None)
            index.add(documents)
            while index.embed_more():
                pass
            for query in questions:
                outcomes[f"{kind}, own questions answered"].append(bool(index.search(query)))
            for query in NEVER_SAID:
                if query.isascii() != kind.endswith("cn"):
                    outcomes[f"{kind}, never said, not on record"].append(not index.search(query))
            for query in SMALL_TALK:
                outcomes["small talk that adds nothing"].append(not refers_back(index.search(query)))
        for outcome, values in sorted(outcomes.items()):
            print(f"  {name}: {outcome}: {sum(values)}/{len(values)}")


def agent_history(corpus):
    for path in sorted(corpus.glob("sessions/*")):
        for message in load(path)["messages"]:
            content = message.get("content") or ""
            parts = [content] if isinstance(content, str) else [part.get("text", "") for part in content]
            parts += [call["function"]["arguments"] for call in message.get("tool_calls") or ()]
            yield from (Document("m1", message["role"], 0, 0, part) for part in parts if part)


def needles(corpus):
    """Looks up lines and identifiers that occur in just one tool result."""
    documents = list(agent_history(corpus))
    index = Index()
    index.add(documents)
    kinds = {"lines": r"(?m)^.{40,200}$", "identifiers": r"(?<![\w./-])\w+(?:[_./-]\w+)+(?![\w./-])"}
    for kind, pattern in kinds.items():
        counts = Counter(item for d in documents for item in set(re.findall(pattern, d.text)))
        in_results = {item for d in documents if d.source == "tool" for item in re.findall(pattern, d.text)}
        sample = random.Random(0).sample(sorted(item for item in in_results if counts[item] == 1), 500)
        shown = sum(item in render(index.search(item)) for item in sample)
        print(f"Unique {kind} found and shown exactly: {shown}/{len(sample)}")


def speed(corpus):
    originals = list(agent_history(corpus))
    sizes = tokens.count_each([document.text for document in originals])
    history, size = [], 0
    while size < 10_000_000:
        lap, place = divmod(len(history), len(originals))
        # Each lap's spaces differ, or the index would skip it as a repeat.
        text = originals[place].text.replace(" ", " \t\v\f\r"[lap % 5])
        history.append(replace(originals[place], step=len(history), text=text))
        size += sizes[place]
    tracemalloc.start()
    index = Index()
    index.add(originals)
    megabytes = tracemalloc.get_traced_memory()[0] / sum(sizes)
    tracemalloc.stop()
    start = time.process_time()
    Index().add(originals)
    seconds = (time.process_time() - start) / sum(sizes) * 1e6
    print(f"Indexing, per million tokens: {seconds:.2f} CPU s, {megabytes:.1f} MB")
    index = Index()
    index.add(history)
    said = [d.text for d in originals if d.source == "user" and 20 <= len(d.text) <= 600]
    keywords = [" ".join(sorted(text.split(), key=len)[-3:]) for text in said]
    for name, queries in (("user messages", said), ("three keywords", keywords)):
        times = []
        for query in queries:
            start = time.perf_counter()
            render(index.search(query))
            times.append(1000 * (time.perf_counter() - start))
        median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        print(
            f"Search over {size:,} tokens, {len(times)} x {name}: median {median:.1f} ms, p95 {slow:.1f} ms"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--semantic", nargs="?", const=DEFAULT_MODEL, metavar="MODEL")
    model = parser.parse_args().semantic
    if not os.environ.get("FOLDLINE_CORPUS"):
        sys.exit("Set FOLDLINE_CORPUS to the folder that holds qa/ and sessions/.")
    corpus = Path(os.environ["FOLDLINE_CORPUS"])
    embedders = {"foldline": None} | ({"foldline, semantic": load_embedder(model)} if model else {})
    quality(corpus, embedders)
    relevance(corpus, embedders)
    needles(corpus)
    speed(corpus)


if __name__ == "__main__":
    main()
