"""Reading and joining JSON from a provider, where any field may be missing or of the wrong type."""

from collections.abc import Iterable
from typing import Any

from foldline.codec import Json


def as_object(value: Any) -> Json:
    return value if isinstance(value, dict) else {}


def as_objects(value: Any) -> list[Json]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def as_index(value: Any) -> int | None:
    return value if isinstance(value, int) and 0 <= value < 1 << 53 else None


def without(value: Json, *keys: str) -> Json:
    return {key: entry for key, entry in value.items() if key not in keys}


def overlaid(layers: Iterable[Json]) -> Json:
    """The latest value of each field; a null does not replace a value."""
    result: Json = {}
    for layer in layers:
        for key, value in layer.items():
            if value is not None or key not in result:
                result[key] = value
    return result


def total_usage(bodies: list[Json], output: str) -> Json:
    """The last round's input, since clients read it as their context size, and every round's output."""
    usages = [usage for body in bodies if (usage := as_object(body.get("usage")))]
    if not usages:
        return {}
    *earlier, last = usages
    usage = last | _sums(usages, [output])
    details = [as_object(each.get(f"{output}_details")) for each in usages]
    if any(details):
        usage[f"{output}_details"] = overlaid(details) | _sums(details, overlaid(details))
    if (total := as_index(last.get("total_tokens"))) is not None:
        usage["total_tokens"] = total + _sums(earlier, [output]).get(output, 0)
    return usage


def _sums(counts: list[Json], keys: Iterable[str]) -> dict[str, int]:
    return {
        key: sum(numbers)
        for key in keys
        if (numbers := [number for each in counts if (number := as_index(each.get(key))) is not None])
    }
