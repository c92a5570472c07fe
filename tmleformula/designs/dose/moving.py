"""The mean outcome once some rows' doses have moved. See docs/method/doses.md."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tmleformula.arrays import Array
from tmleformula.design_matrix import Column, Design
from tmleformula.designs.dose.spread import Spread
from tmleformula.engine.equations import predicted
from tmleformula.engine.pooled import Period, Pooled
from tmleformula.engine.rows import Operand, at_least, estimated
from tmleformula.engine.sequence import Stage, most_weight, sequence
from tmleformula.errors import DataError, counted
from tmleformula.formula.shapes import Shapes
from tmleformula.inference.estimate import Estimate
from tmleformula.nuisance.families import Binomial
from tmleformula.nuisance.fit import Fit, Fits
from tmleformula.nuisance.glm import fit_glm
from tmleformula.nuisance.task import Predicts, Task
from tmleformula.nuisance.tasks import model_outcome
from tmleformula.sample.cells import MIN_ARM_ROWS
from tmleformula.sample.record import Sample
from tmleformula.study.checking import demanded_columns
from tmleformula.study.contract import Options
from tmleformula.study.further import LEAST_CHANCE, are_chances, fit_more, lost_beyond, mean_of
from tmleformula.study.run import Run
from tmleformula.targeting.extrapolation import ALMOST_NO_CHANCE, MAX_SHARE


@dataclass(frozen=True)
class Flow:
    """Some rows whose doses move, and the rows that stand for them where they arrive."""

    moved: Array
    hosts: Array
    is_to_one_dose: bool

    def take(self, rows: Array) -> Flow:
        return Flow(self.moved[rows], self.hosts[rows], self.is_to_one_dose)


@dataclass(frozen=True)
class Move:
    name: str
    doses: Array  # Each row's new one, or one for all.
    flows: tuple[Flow, ...]

    def take(self, rows: Array) -> Move:
        doses = self.doses if len(self.doses) == 1 else self.doses[rows]
        return Move(self.name, doses, tuple(flow.take(rows) for flow in self.flows))


def checked_spread(run: Run) -> Spread:
    """With any kinks and jumps that the data demand. Weights cannot repair a wrong shape."""
    sample = run.sample
    assert sample.dose is not None
    spread = Spread.of(sample.dose)
    if run.options.learning.is_plain or not (shapes := spread.candidates()):
        return spread
    design = _design(spread, sample, run.nuisances.averaged(), [])
    task = replace(model_outcome(sample, None), design=design, predicts=Predicts.AS_OBSERVED)
    wanted = demanded_columns(fit_glm(task), spread.shapes(shapes, sample.dose), sample)
    return replace(spread, more=tuple(shapes[place] for place in wanted))


def means_after(
    moves: Sequence[Move], spread: Spread, sample: Sample, fits: Fits, options: Options
) -> Iterator[Estimate]:
    """One outcome model serves all the moves. Each has its own weights and its own step."""
    design = _design(spread, sample, fits, [move.doses for move in moves])
    task = replace(
        model_outcome(sample, None), design=design, supplies=np.ones(len(design.arms), bool)
    )
    fit = fit_more(task, sample, options)
    everyone, is_risk = np.ones(sample.n_rows, bool), are_chances(sample, fit)
    for place, move in enumerate(moves, 1):
        _check_hosts(move, sample)
        # A row that keeps its dose, or is near enough its new one, stands for itself.
        stays = ~np.any([~everyone, *(_arrivals(flow) for flow in move.flows)], axis=0)
        cap = most_weight(sample.n_rows, np.any([stays, *(f.hosts for f in move.flows)], 0).mean())
        omega: Operand = 1.0 * stays
        unseen = spread.lacks(move.doses) * np.maximum(spread.excess(move.doses), 1)
        lost = np.average(unseen * everyone, weights=sample.weights)
        for flow in (flow for flow in move.flows if _arrivals(flow).any()):
            odds, at_arrival = _odds(flow, design, place, sample, options)
            masses = sample.weights[_arrivals(flow)] / sample.weights.sum()
            omega = omega + odds * flow.hosts
            lost += lost_beyond(max(cap, 1 / ALMOST_NO_CHANCE), at_arrival, masses)
        stage = Stage(predicted(fit.in_arms([0, place])), everyone, omega)
        found = sequence([stage], sample.outcome, sample.weights, is_risk=is_risk, cap=cap)
        estimate = mean_of(found, move.name, sample, options.vcov)
        is_allowed_for = options.vcov == "hc3" and lost > MAX_SHARE
        yield estimate.allowing(is_allowed_for * lost * np.sqrt(found.variances))


def _arrivals(flow: Flow) -> Array:
    """The rows that others must stand for."""
    return np.asarray(flow.moved & ~flow.hosts) if flow.is_to_one_dose else flow.moved


def _check_hosts(move: Move, sample: Sample) -> None:
    for flow in move.flows:
        count = int(np.count_nonzero(flow.hosts))
        clusters = [len(np.unique(codes[flow.hosts])) for codes in sample.units.clusters]
        if count < MIN_ARM_ROWS or min(clusters, default=2) < 2:
            where = f", in {counted(min(clusters), 'cluster')}" if clusters else ""
            raise DataError(
                f"For {move.name}{sample.labels.within}, the rows whose dose is set have "
                f"{counted(count, 'row')} to go by that had such a dose{where}. A standard error "
                f"needs {MIN_ARM_ROWS}{', in 2' * bool(clusters)}."
            )


def _design(spread: Spread, sample: Sample, fits: Fits, doses: Sequence[Array]) -> Design:
    """The covariates and a spline in the dose, as observed and at each of some doses.

    An effect that varies can bias a curve only so far as it varies with the dose that the
    covariates predict. So that dose's square and its product with the real one are terms too.
    """
    assert sample.dose is not None
    name, covariates = sample.labels.exposure.name, sample.outcome_design
    centre, scale = sample.dose.mean(), sample.dose.std()
    expected = Shapes(fits["treatment"].predictions).winsorised if covariates.width > 1 else None

    def made(word: str) -> Column:
        return Column(word, word, sources=(name,))

    def parts(dose: Array) -> tuple[Array, ...]:
        spline = np.broadcast_to(own := spread.columns(dose), (len(own), sample.n_rows))
        return (spline,) if expected is None else (spline, expected * ((dose - centre) / scale))

    observed = parts(sample.dose)
    columns = [made(f"the spline in {name}")] * len(observed[0])
    if expected is not None:
        covariates = covariates.with_shared(expected**2, [made(f"the square of expected {name}")])
        columns.append(made(f"{name} times its expected value"))
    return Design(
        (*covariates.columns, *columns), covariates.shared, observed, (observed, *map(parts, doses))
    )


def _odds(
    flow: Flow, design: Design, place: int, sample: Sample, options: Options
) -> tuple[Operand, Array]:
    """Of a moved row against a real one: where each real one is, and where each arrives."""
    if flow.is_to_one_dose:
        fitted = sample.weights * (flow.moved | flow.hosts)
        fit = fit_more(_task(design.without_arms(), flow.hosts, fitted), sample, options)
        chances, arrived = predicted(fit), fit.predictions[0, _arrivals(flow)]
    else:
        hosts, moved = np.flatnonzero(flow.hosts), np.flatnonzero(flow.moved)
        rows = np.concatenate([hosts, moved])
        sides = zip(design.varying, design.arms[place], strict=True)
        doses = [np.hstack([np.take(old, hosts, 1), np.take(new, moved, 1)]) for old, new in sides]  # type: ignore[arg-type]
        stacked = Design(design.columns, (*design.without_arms().take(rows).shared, *doses))
        is_real = np.arange(len(rows)) < len(hosts)
        fit = fit_more(_task(stacked, is_real, sample.weights[rows]), sample, options, rows)
        chances, arrived = _of_hosts(fit, rows, hosts, sample.n_rows), fit.predictions[0, ~is_real]
    return 1 / at_least(chances, LEAST_CHANCE) - 1, 1 / np.maximum(arrived, LEAST_CHANCE) - 1


def _task(design: Design, is_real: Array, weights: Array) -> Task:
    return Task(
        name="dose's weight",
        model="treatment",
        learner="treatment",
        design=design,
        family=Binomial(),
        response=1.0 * is_real,
        weights=weights,
        arm=np.zeros(len(weights), np.int8),
        predicts=Predicts.AS_OBSERVED,
        supplies=np.ones(1, bool),
        is_class=True,
        is_inverted=True,
        shrinks=True,
    )


def _of_hosts(fit: Fit, rows: Array, hosts: Array, n_rows: int) -> Operand:
    """From a fit whose first rows are the hosts, its predictions on the sample's rows."""
    places, values = np.full(n_rows, -1), np.ones((1, n_rows))
    places[hosts], values[0, hosts] = np.arange(len(hosts)), fit.predictions[0, : len(hosts)]
    models = [Pooled(glm, rows, n_rows) for glm in fit.glms + fit.stand_ins]
    sources = [Period(model, places, np.zeros(1, int), 1) for model in models]
    return estimated(lambda own: values[:, own], 1, *sources)
