"""`strategies` for a dose: from each rule to where the rows' doses go."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tmleformula.arrays import Array
from tmleformula.designs.dose.describe import describe_moves
from tmleformula.designs.dose.moving import Flow, Move, checked_spread, means_after
from tmleformula.designs.dose.spread import FEW_VALUES, Spread
from tmleformula.errors import DataError, FormulaError
from tmleformula.formula.evaluate import Evaluator
from tmleformula.formula.expression import Expression
from tmleformula.formula.factors import Numbers
from tmleformula.formula.quoting import code_of
from tmleformula.formula.roles import ARM
from tmleformula.formula.table import Table
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.fit import Fits
from tmleformula.report.overlap import extrapolation_warning
from tmleformula.report.phrases import observed_facts
from tmleformula.sample.columns import level_name
from tmleformula.sample.record import Sample
from tmleformula.study.analysis import Analysis
from tmleformula.study.contract import Answer, Names, Options
from tmleformula.study.further import check_can_fit_more
from tmleformula.study.strategies import (
    against_observed,
    check_changes,
    described,
    read_rules,
    table_for,
)
from tmleformula.targeting.extrapolation import MAX_SHARE


@dataclass(frozen=True)
class _Rule:
    """On all of a study's rows."""

    name: str
    written: str
    doses: Array  # Each row's new one.
    tried: Array  # Some doses that a row might have had,
    instead: Array  # and its new one for each: (tried, rows)


def strategies(analysis: Analysis, given: Mapping[str, Any], caller: Names) -> Answer:
    check_can_fit_more(analysis, "strategies()")
    study, estimand = analysis.study, analysis.options.estimand
    given = {name: _number_or_rule(own) for name, own in given.items()}
    expressions = read_rules(study, given, caller)
    table = table_for(study, expressions.values(), _doses(study.sample), caller)
    rules = [_rule(n, own, expressions.get(n), table, study.sample) for n, own in given.items()]
    by_group, advice = [], dict[str, None]()
    for run in analysis.runs:
        dose, rows = _doses(run.sample), run.sample.units.places_in(study.sample.units)
        spread = checked_spread(run)
        moves = [_move(rule, rows, dose, spread) for rule in rules]
        for rule, move in zip(rules, moves, strict=True):
            advice |= dict.fromkeys(_beyond(rule, move, spread, run.sample, study.roles.treatment))
        by_group.append((spread, [*moves, Move("observed", dose, ())], run.sample.units))

    def statistic(sample: Sample, fits: Fits, options: Options) -> Estimate:
        spread, moves, units = by_group[sample.labels.group or 0]
        if sample.n_rows < units.n_rows:
            moves = [move.take(sample.units.places_in(units)) for move in moves]
        *means, observed = means_after(moves, spread, sample, fits, options)
        return against_observed(means, observed, estimand, sample)

    inference, (title, effect) = analysis.apply(statistic), described(estimand)
    facts = (
        *(("Strategies", _described(r, study.sample)) for r in rules),
        *observed_facts(analysis),
    )
    part = describe_moves(analysis, [own[0] for own in by_group], "tells moved rows from real ones")
    part = replace(part, estimand=title, effect=effect, facts=(*facts, *part.facts))
    warnings = [extrapolation_warning(inference, "a dose"), *advice]
    return Answer(analysis, inference, part, warning=" ".join(filter(None, warnings)) or None)


def _number_or_rule(given: Any) -> Any:
    with suppress(ValueError):
        return float(given) if isinstance(given, str) else given
    return given


def _doses(sample: Sample) -> Array:
    assert sample.dose is not None
    return sample.dose


def _rule(name: str, given: Any, rule: Expression | None, table: Table, sample: Sample) -> _Rule:
    dose, treatment = _doses(sample), sample.labels.exposure.name
    evaluator = rule and Evaluator(rule)

    def new_doses(old: Array) -> Array:
        values: Any = evaluator.factor(table.with_column(ARM, old)) if evaluator else given
        if isinstance(values, Numbers) and len(values.columns) == 1:
            (values,) = values.columns.values()
        if np.asarray(values).dtype.kind not in "iuf" or not np.isfinite(values).all():
            raise FormulaError(
                f"The strategy {name!r} must give a number for each row, since {treatment} is a "
                f'dose. To move only some rows, write such as "where(x > 0, 1, 0) + {treatment}".'
            )
        return np.broadcast_to(np.asarray(values, float), len(old))

    doses = new_doses(dose)
    check_changes(name, rule, doses != dose, treatment)
    tried = np.unique(np.quantile(dose, np.linspace(0, 1, 2 * FEW_VALUES), method="nearest"))
    instead = np.array([new_doses(np.full(len(dose), own)) for own in tried])
    written = given.strip() if isinstance(given, str) else level_name(given)
    return _Rule(name, written, doses, tried, instead)


def _move(rule: _Rule, rows: Array, dose: Array, spread: Spread) -> Move:
    """Only a row that the rule could have moved can stand for one that it moves."""
    doses, instead = spread.snapped(rule.doses[rows]), rule.instead[:, rows]
    moved = doses != dose
    may_move = moved | (instead != rule.tried[:, None]).any(axis=0)
    ends, counts = np.unique(doses[moved], return_counts=True)
    is_crowded = 2 * counts >= spread.n_near
    is_single = is_crowded | (np.count_nonzero(~is_crowded) <= FEW_VALUES)
    flows = []
    for end in ends[is_single]:
        arrives, may_arrive = moved & (doses == end), np.isclose(instead, end, 1e-9, 0).any(axis=0)
        is_open = arrives | may_arrive if may_arrive.any() else may_move
        hosts = spread.near(end, dose, arrives.mean())
        flows.append(Flow(arrives, hosts & is_open, is_to_one_dose=True))
    if len(others := ends[~is_single]):
        hosts = ((dose >= others[0]) & (dose <= others[-1])) | spread.near(np.median(others), dose)
        rest = moved & ~np.isin(doses, ends[is_single])
        flows.append(Flow(rest, hosts & may_move, is_to_one_dose=False))
    return Move(rule.name, doses, tuple(flows))


def _beyond(
    rule: _Rule, move: Move, spread: Spread, sample: Sample, treatment: Expression
) -> Iterator[str]:
    """Refuse doses that lie far from all in the data, and say how to do without nearer ones."""
    (low, high), labels = spread.values[[0, -1]], sample.labels
    excess = spread.excess(move.doses)
    capped = rule.written
    capped = f"minimum({capped}, {_exactly(high)})" if move.doses.max() > high else capped
    capped = f"maximum({capped}, {_exactly(low)})" if move.doses.min() < low else capped
    share = np.average(spread.lacks(move.doses) & (excess > 0), weights=sample.weights)
    said = (
        f"The strategy {rule.name!r} takes {share:.1%} of the rows{labels.within} beyond the range "
        f"of {code_of(treatment)}, {low:.4g} to {high:.4g}"
    )
    if np.average(excess > 1, weights=sample.weights) > MAX_SHARE:
        advice = f" Keep within it, as {capped!r} does." if excess.min() <= 0 else ""
        raise DataError(
            f"{said}, and many by more than its standard deviation. No row says what happens "
            f"there.{advice}"
        )
    if spread.has_few and (is_between := spread.lacks(move.doses) & (excess < 0)).any():
        raise DataError(
            f"The strategy {rule.name!r} gives doses such as {move.doses[is_between][0]:g}, and "
            f"{labels.exposure.name}{labels.within} has only the values "
            f"{', '.join(map(level_name, spread.values))}. Keep to those."
        )
    if share > MAX_SHARE:
        yield f"{said}. {capped!r} keeps within it."


def _exactly(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _described(rule: _Rule, sample: Sample) -> str:
    changes = rule.doses - _doses(sample)
    named = "" if rule.name == rule.written else f"{rule.name}: "
    return (
        f"{named}{rule.written}, which moves {np.mean(changes != 0):.1%} of the rows, and the "
        f"mean dose by {np.average(changes, weights=sample.weights):+.3g}"
    )
