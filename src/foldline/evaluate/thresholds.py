"""Limits on the measures, for use in CI."""

import math
from collections.abc import Mapping

from foldline.errors import SettingsError


def share_from(option: str, text: str) -> float:
    """99% or 0.99. A bare 99 is refused: as a ceiling it would let everything pass."""
    is_percent = text.strip().endswith("%")
    try:
        share = float(text.strip().removesuffix("%")) / (100 if is_percent else 1)
    except ValueError:
        share = math.nan
    if not 0 <= share <= (10 if is_percent and option == "max-cost" else 1):
        raise SettingsError(f"--{option} takes a share such as 95% or 0.95, not {text!r}")
    return share


def failures(limits: Mapping[str, float], measured: Mapping[str, float]) -> list[str]:
    """Both are keyed by option, whose name starts with `min-` or `max-`."""
    failed = []
    for option, limit in limits.items():
        value = measured[option]
        excess = limit - value if option.startswith("min-") else value - limit
        if excess > 1e-9:
            style = ",.0f" if option == "max-invalid" else ".2%"
            failed.append(f"--{option} is {limit:{style}}, and foldline scored {value:{style}}")
    return failed
