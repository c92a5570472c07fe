"""What to say of an estimate that is a ratio of two, if the lower one is near 0."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from tmleformula.arrays import Array
from tmleformula.inference.intervals import Inference

_WEAK_F = 10


def squared_divisors(inference: Inference) -> Array:
    """The squared t of each ratio's divisor. For one instrument, that is the first stage's F."""
    pair = inference.pair
    assert pair is not None
    with np.errstate(divide="ignore"):
        return np.asarray((pair.values[1] / pair.errors[1]) ** 2)


def weakness_notes(inference: Inference, strengths: Array, alpha: float) -> Iterator[str]:
    (lows, highs), is_bounded = inference.anderson_rubin_set(alpha)
    lows, highs = lows + inference.allowance, highs - inference.allowance  # The rays' ends.
    for j, strength in enumerate(strengths):
        weak = f"The instrument is weak for {inference.names[j]} (F = {strength:.3g})"
        if not is_bounded[j]:
            rays = f"(-inf, {lows[j]:.4g}] and [{highs[j]:.4g}, inf)"
            exact = rays if lows[j] < highs[j] else "the whole line"
            yield f"{weak}, and the {100 * (1 - alpha):g}% confidence set is {exact}."
        elif strength < _WEAK_F:
            yield f"{weak}. Trust the interval and the p-value, not the standard error."
