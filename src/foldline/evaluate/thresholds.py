"""Limits on the measures, for use in CI."""

import math
from collections.abc import Mapping

from foldline.errors import SettingsError
from foldline.evaluate.comparison import FOLDLINE, UNCOMPACTED
from foldline.evaluate.scorer import Score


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


def failures(
    limits: Mapping[str, float], scores: Mapping[str, Score], trials: Mapping[str, float]
) -> list[str]:
    """`limits` are keyed by option, and `trials` has the share passed of each kind."""
    own = scores[FOLDLINE]
    measured = {
        "max-cost": own.cost / scores[UNCOMPACTED].cost,
        "min-identifiers": own.identifiers_in_view,
        "max-refetches": own.refetch_rate,
        "min-words": own.users_words,
        "max-invalid": own.invalid,
    } | {f"min-{kind}": share for kind, share in trials.items()}
    failed = []
    for option, limit in limits.items():
        value = measured[option]
        excess = limit - value if option.startswith("min-") else value - limit
        if excess > 1e-9:
            style = ",.0f" if option == "max-invalid" else ".2%"
            failed.append(f"--{option} is {limit:{style}}, and foldline scored {value:{style}}")
    if own.refused and "max-cost" in limits:
        failed.append(
            f"--max-cost is not met by failing: {own.refused:,} of the calls could not be made to fit"
        )
    return failed
