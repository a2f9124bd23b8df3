"""Prompt caches. Entries never expire by time, so that runs repeat exactly."""

from collections.abc import Iterable

from foldline.codec import Json, encode
from foldline.testing.prompt import STANDING_ROLES, Turn, fingerprint, prefixes

_MAX_ENTRIES = 100_000
_LOOK_BACK = 20


class Cache:
    def __init__(self) -> None:
        self._entries: dict[str, None] = {}

    def automatic(self, body: Json, turns: list[Turn]) -> tuple[int, int]:
        """OpenAI: reads the longest earlier request that is a prefix, or its leading instructions."""
        read = total = 0
        instructions = key = ""
        leading = True
        for turn, block, key in prefixes(turns, str(body.get("model"))):
            total += block.tokens
            read = total if key in self._entries else read
            leading = leading and turn.role in STANDING_ROLES
            instructions = key if leading else instructions
        self._write((instructions, key))
        return read, 0

    def marked(self, body: Json, turns: list[Turn]) -> tuple[int, int]:
        """Anthropic: tokens read and written. Entries exist only where a request had a marker."""
        settings = encode(
            [body.get("tool_choice") or {"type": "auto"}, body.get("thinking")], sort=True
        ).decode()
        positions: list[tuple[str, int]] = []
        markers: list[int] = []
        total, previous = 0, None
        for turn, block, key in prefixes(turns, str(body.get("model"))):
            total += block.tokens
            # A run of calls or of results is one position.
            if (
                block.kind == previous
                and previous in ("call", "result")
                and len(positions) - 1 not in markers
            ):
                positions.pop()
            positions.append(
                (key if turn.role in ("tools", "instructions") else fingerprint(key, settings), total)
            )
            markers += [len(positions) - 1] if block.markers else []
            previous = block.kind
        markers += [len(positions) - 1] if body.get("cache_control") else []
        reachable = (entry for end in markers for entry in positions[max(end + 1 - _LOOK_BACK, 0) : end + 1])
        read = max((tokens for key, tokens in reachable if key in self._entries), default=0)
        self._write(positions[end][0] for end in markers)
        return read, positions[markers[-1]][1] - read if markers else 0

    def _write(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._entries.pop(key, None)
            self._entries[key] = None
        while len(self._entries) > _MAX_ENTRIES:
            del self._entries[next(iter(self._entries))]
