"""Terms that the checks add to a model: what each is, how it is written, and its column."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column, Design
from tmleformula.formula.shapes import Shapes
from tmleformula.sample.record import Added, Labels, Sample


@dataclass(frozen=True)
class Curve:
    """A function of one numeric covariate."""

    code: str
    words: str
    values: Callable[[Shapes], Array]


def _bend(which: int, where: str) -> Curve:
    code = f"bend({{x}}, {which}{{among}})"
    return Curve(code, f"a bend in {where} values of {{}}", lambda x: x.bends[which - 1])


def _step(percent: int) -> Curve:
    code, words = f"step({{x}}, {percent / 100}{{among}})", f"a step at the {percent}th percentile"
    return Curve(code, words + " of {}", lambda x: x.steps(percent / 100))


_RANK = Curve("rank({x}{among})", "the rank of {}", lambda x: x.ranks)
PLAIN_CURVES = (
    Curve("square({x}{among})", "the square of {}", lambda x: x.squares),
    _RANK,
    Curve(
        "square(rank({x}{among}){among})",
        "the squared rank of {}",
        lambda x: Shapes(x.ranks).squares,
    ),
)
CURVES = (
    *PLAIN_CURVES,
    *map(_bend, (1, 2, 3), ("low", "middle", "high")),
    *map(_step, range(10, 100, 10)),
)


@dataclass(frozen=True)
class Extra:
    """A curve of one covariate, the product of two, or the product of one with an arm."""

    covariates: tuple[int, ...]  # Their places among `plain_covariates`.
    curve: int | None = None  # Its place among `CURVES`.
    arm: int | None = None
    ranked: tuple[bool, ...] = ()  # For a product of two, whether each enters by its rank.


def plain_covariates(design: Design) -> tuple[list[Column], list[Array]]:
    """Each covariate that is one number, and each level of a factor that is not large."""
    found = list(design.dense_covariates())
    for first in [column for column, _ in found if column.omitted_code]:
        if len(others := [values for column, values in found if column.term == first.term]) > 1:
            reference = Column(first.omitted, first.term, code=first.omitted_code)
            found.append((reference, -np.sum(others, axis=0)))
    return [c for c, _ in found if c.code], [values for c, values in found if c.code]


def with_terms(sample: Sample, by_model: Mapping[str, Sequence[Extra]]) -> Sample:
    """The sample with more terms in its "outcome", "treatment" and "missing" models."""
    covariates, values = plain_covariates(sample.additive_design)
    extras = dict.fromkeys(extra for own in by_model.values() for extra in own)
    added = {extra: _named(extra, covariates, sample.labels) for extra in extras}
    made = {extra: _values(extra, values) for extra in extras}
    parts: dict[tuple[Extra, ...], Array] = {}  # Models with the same terms share their columns.

    def columns(own: Sequence[Extra]) -> list[Column]:
        return [Column(added[e].code, added[e].code, sources=added[e].sources) for e in own]

    def widened(design: Design, model: str) -> Design:
        own = by_model.get(model, ())
        if common := tuple(extra for extra in own if extra.arm is None):
            if common not in parts:
                parts[common] = np.array([made[extra] for extra in common])
            design = design.with_shared(parts[common], columns(common))
        if by_arm := [extra for extra in own if extra.arm is not None]:
            slopes, arms = np.array([made[e] for e in by_arm]), np.array([[e.arm] for e in by_arm])
            design = Design(
                (*design.columns, *columns(by_arm)),
                design.shared,
                (*design.varying, slopes * (sample.arm == arms)),
                tuple((*old, slopes * (arm == arms)) for arm, old in enumerate(design.arms)),
            )
        return design

    missing = sample.missing_design
    named = {model: tuple(added[extra] for extra in own) for model, own in by_model.items()}
    return replace(
        sample,
        outcome_design=widened(sample.outcome_design, "outcome"),
        treatment_design=widened(sample.treatment_design, "treatment"),
        missing_design=None if missing is None else widened(missing, "missing"),
        labels=replace(sample.labels, added=named),
    )


def _values(extra: Extra, covariates: Sequence[Array]) -> Array:
    shapes = [Shapes(covariates[place][None]) for place in extra.covariates]
    if extra.curve is not None:
        return np.asarray(CURVES[extra.curve].values(shapes[0])[0])
    if extra.arm is not None:
        return covariates[extra.covariates[0]]
    sides = zip(shapes, extra.ranked, strict=True)
    first, second = ((Shapes(x.ranks) if ranked else x).winsorised[0] for x, ranked in sides)
    return np.asarray(first * second)


def _named(extra: Extra, covariates: Sequence[Column], labels: Labels) -> Added:
    own, wording = [covariates[place] for place in extra.covariates], labels.wording
    among, sources = wording.among and f", among={wording.among}", tuple(c.term for c in own)

    def named(curve: Curve | None, column: Column) -> tuple[str, str]:
        if curve is None:
            return column.code, column.name
        return curve.code.format(x=column.code, among=among), curve.words.format(column.name)

    if extra.curve is not None:
        return Added(*named(CURVES[extra.curve], own[0]), sources)
    if extra.arm is None:
        sides = (named(_RANK if r else None, c) for c, r in zip(own, extra.ranked, strict=True))
        codes, words = zip(*sides, strict=True)
        return Added(f"product({', '.join(codes)}{among})", " times ".join(words), sources)
    factors = filter(None, (wording.arms[extra.arm], own[0].code, wording.among))
    code = " * ".join(factor if factor.isidentifier() else f"({factor})" for factor in factors)
    arm = labels.exposure.name if len(wording.arms) == 2 else f"({labels.arm(extra.arm)})"
    return Added(f"I({code})", f"{arm} times {own[0].name}", sources)
