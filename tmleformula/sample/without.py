"""A sample as it would be if its models lacked some terms."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Design
from tmleformula.design_parts import Part, Sparse
from tmleformula.sample.record import Sample


def without_terms(sample: Sample, terms: Collection[str]) -> Sample:
    missing, loses_levels = sample.missing_design, {*sample.labels.terms_as_means[:1]} & {*terms}
    return replace(
        sample,
        tiny_levels=None if loses_levels else sample.tiny_levels,
        outcome_design=design_without(sample.outcome_design, terms),
        treatment_design=design_without(sample.treatment_design, terms),
        missing_design=None if missing is None else design_without(missing, terms),
    )


def design_without(design: Design, terms: Collection[str]) -> Design:
    is_kept = [{column.term, *column.sources}.isdisjoint(terms) for column in design.columns]
    return with_columns(design, np.array(is_kept))


def with_columns(design: Design, is_kept: Array) -> Design:
    """A sparse part is kept or dropped whole."""
    n_shared = design.without_arms().width
    return Design(
        tuple(compress(design.columns, is_kept)),
        _kept(design.shared, is_kept),
        _kept(design.varying, is_kept[n_shared:]),
        tuple(_kept(parts, is_kept[n_shared:]) for parts in design.arms),
    )


def _kept(parts: Sequence[Part], is_kept: Array) -> tuple[Part, ...]:
    kept: list[Part] = []
    for part in parts:
        own, is_kept = np.split(is_kept, [part.width if isinstance(part, Sparse) else len(part)])
        if own.any():
            kept.append(part if isinstance(part, Sparse) else part[own])
    return tuple(kept)
