"""A term's name as a reader of the picture would say it, without the formula's syntax."""

from __future__ import annotations

import re
from collections.abc import Sequence

_COLUMN = r"(`[^`]*`|[\w.]+)"
# A level runs to the bracket that ends its factor, so that "g[T.(0, 10]]" is read whole.
_LEVEL = re.compile(r"\[(.*?)\](?=:|$| [-+/] )")
_REWRITES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rf"\b(?:C|impute)\({_COLUMN}(?:,(?:[^()]|\([^()]*\))*)?\)", r"\1"),
        (rf"\b(?:bs|cr|cs|cc)\({_COLUMN}[^()]*\)", r"spline of \1"),
        (rf"\bpoly\({_COLUMN}[^()]*\)", r"polynomial of \1"),
        (r"\bI\(((?:[^()]|\([^()]*\))*)\)", r"\1"),
        (r"\b(?:np|numpy)\.", ""),
        (r" ?\*\* ?2(?![\w.])", "\N{SUPERSCRIPT TWO}"),
        (r" ?\*\* ?3(?![\w.])", "\N{SUPERSCRIPT THREE}"),
        (r" == ", " = "),
        (r"`", ""),
    )
]


def estimate_labels(names: Sequence[str], outcomes: Sequence[str] = ()) -> list[str]:
    """For a result's rows, whose names start with their outcome if there are several."""
    if outcomes:
        return [_with_outcomes(name, outcomes) for name in names]
    labels = [readable(name, marks_differences=True) for name in names]
    differences = [n for n, label in zip(names, labels, strict=True) if label != readable(n)]
    return [
        f"{label}, intercept" if _is_intercept(name, differences) else label
        for name, label in zip(names, labels, strict=True)
    ]


def _is_intercept(name: str, differences: Sequence[str]) -> bool:
    return name not in differences and any(other.startswith(f"{name}:") for other in differences)


def _with_outcomes(name: str, outcomes: Sequence[str]) -> str:
    """Such as "y: a" for "y:a", also within a combination of rows."""
    first, *pieces = re.split(rf"(?<![^ -])({'|'.join(map(re.escape, outcomes))}):", name)
    return first + "".join(
        f"{readable(outcome)}: {readable(effect)}"
        for outcome, effect in zip(pieces[::2], pieces[1::2], strict=True)
    )


def readable(name: str, *, marks_differences: bool = False) -> str:
    """Such as "educ = 2" for "C(educ)[T.2]", or "a, sex = F" for "a:sex[F]".

    Among estimates, that is a subgroup's effect, and "a:sex[T.F]" its difference from another's.
    """
    *pieces, last = _LEVEL.split(name)
    text = ""
    for factors, level in zip(pieces[::2], pieces[1::2], strict=True):
        before, colon, own = factors.rpartition(":")
        own = _rewritten(own)
        is_part = own.startswith(("spline of ", "polynomial of ")) or level == "missing"
        is_difference = marks_differences and colon and level.startswith("T.")
        text += _rewritten(before) + (", " if colon else "")
        text += f"difference for {own}" if is_difference else own
        text += f" ({level})" if is_part else f" = {level.removeprefix('T.')}"
    return text + _rewritten(last)


def is_only_levels(name: str) -> bool:
    """Whether a column is a level, or a product of levels, as "C(g)[T.2]:sex[F]" is."""
    *pieces, last = _LEVEL.split(name)
    factors = (re.fullmatch(rf":?(C\(.*\)|{_COLUMN})", piece) for piece in pieces[::2])
    return bool(pieces) and not last and all(factors)


def _rewritten(text: str) -> str:
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return re.sub(r":(?! )", " \N{MULTIPLICATION SIGN} ", text)
