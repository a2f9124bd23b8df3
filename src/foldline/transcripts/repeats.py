"""In a log of requests each repeats the one before, so replaying them all would count a call many times."""

from collections import Counter
from dataclasses import replace

from foldline.codec import decode, encode
from foldline.transcripts.blocks import text_block
from foldline.transcripts.transcript import Notes, Transcript
from foldline.wire.marks import take_marks


def last_requests(transcripts: list[Transcript]) -> list[Transcript]:
    """Those that no other extends."""
    if len(transcripts) == 1:
        return transcripts
    prefixes = [_prefix_ids(transcript) for transcript in transcripts]
    ends, extended = Counter(ids[-1] for ids in prefixes), {each for ids in prefixes for each in ids[:-1]}
    last = []
    for transcript, ids in zip(transcripts, prefixes, strict=True):
        if ids[-1] not in extended:
            notes = Notes({"earlier requests of the session left out": sum(ends[each] for each in ids[:-1])})
            last.append(replace(transcript, notes=transcript.notes + notes.lines()))
    return last


def _prefix_ids(transcript: Transcript) -> list[int]:
    messages = decode(encode(transcript.messages))
    take_marks(messages)
    ids = [0]
    for message in messages:
        # A client turns a string into a block to put a cache marker on it.
        if isinstance(content := message.get("content"), str):
            message["content"] = [text_block(content)]
        ids.append(hash((ids[-1], encode(message, sort=True))))
    return ids[1:]
