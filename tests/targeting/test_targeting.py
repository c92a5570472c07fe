"""The recipe itself: the score, double robustness, bounds, floors and trimming."""

import numpy as np
import pytest
import statsmodels.api as sm
from pytest import approx

from tests.data import as_written, assert_same, expit, simulated
from tests.studies import designs
from tmleformula import OverlapWarning, datasets

DATA = simulated(500)


@pytest.mark.parametrize("outcome", ["y", "event"])
@pytest.mark.parametrize("fluctuation", ["clever", "arms", "weighted"])
def test_the_score_is_zero_after_targeting(outcome, fluctuation):
    result = as_written(f"{outcome} ~ a | x + z", DATA, fluctuation=fluctuation, weights="w")
    p, y = result.predictions, DATA[outcome]

    def scores(stage):
        treated = DATA.a / p.propensity * (y - p[f"{stage}[1]"])
        control = (1 - DATA.a) / (1 - p.propensity) * (y - p[f"{stage}[0]"])
        both = [treated - control] if fluctuation == "clever" else [treated, control]
        return np.abs(np.average(both, axis=1, weights=DATA.w))

    assert scores("targeted").max() < 1e-12 < 1e-5 < scores("initial").min()
    effects = p["targeted[1]"] - p["targeted[0]"]
    assert result.params.item() == approx(np.average(effects, weights=DATA.w))


@pytest.mark.parametrize(
    ("outcome_model", "treatment_model", "is_biased"),
    [
        (designs.EXACT, "sex + therapy", False),
        ("exercise + sex + therapy", "sex + therapy + antidepressant", False),
        ("exercise + sex + therapy", "sex + therapy", True),
    ],
)
def test_double_robustness(outcome_model, treatment_model, is_biased):
    data = datasets.exercise_depression(400_000)
    result = as_written(
        designs.DEPRESSION, data, outcome_model=outcome_model, treatment_model=treatment_model
    )
    error = abs(result.params.item() + 3.375) / result.bse.item()
    assert error > 50 if is_biased else error < 3


def test_missing_outcomes_are_modelled_without_bias():
    data = designs.attrition(200_000, 0)(np.random.default_rng(0))
    kept, dropped = (
        as_written("y ~ a | .", data, missing=missing) for missing in ("model", "drop")
    )
    assert abs(kept.params.item() - 1) < 3 * kept.bse.item()
    assert abs(dropped.params.item() - 1) > 10 * dropped.bse.item()
    assert (kept.nobs, dropped.nobs) == (len(data), data.y.count())
    assert 'missing="model"' in dropped.notes[0]


def test_modelling_missing_outcomes_when_there_are_none():
    assert_same(as_written("y ~ a | x", DATA, missing="model"), as_written("y ~ a | x", DATA))


def test_default_bounds_do_not_clip_a_correct_model():
    data = designs.linear(20_000, 2, 0, -1.5, effect=5, noise=0.1)(np.random.default_rng(0))
    result = as_written("y ~ a | .", data)
    assert result.predictions["targeted[1]"].max() > data.y.max()
    assert abs(result.params.item() - 5) < 3 * result.bse.item()


@pytest.mark.parametrize("family", ["poisson", sm.families.Gaussian(sm.families.links.Log())])
def test_a_positive_link_keeps_targeted_predictions_positive(family):
    data = DATA.assign(count=DATA["count"] * (DATA.x > 0))
    predictions = as_written("count ~ a | x + z", data, family=family).predictions
    assert predictions.filter(like="targeted").min(axis=None) > 0


def test_a_linear_probability_model_is_clipped():
    data = DATA.assign(event=DATA.event | (DATA.x > 0.3))
    predictions = as_written("event ~ a | x", data, family="gaussian").predictions
    assert predictions["initial[1]"].max() > 1 > predictions["targeted[1]"].max() > 0.999


def poor_overlap(intercept):
    return designs.linear(1000, 3, intercept, 2.5)(np.random.default_rng(0))


def test_the_floor_and_its_note():
    with pytest.warns(OverlapWarning, match="trim=0.1"):
        result = as_written("y ~ a | .", poor_overlap(0))
    floor, g = 5 / (np.sqrt(1000) * np.log(1000)), result.predictions.propensity
    count = ((g < floor) | (1 - g < floor)).sum()
    assert f"floored at {floor:.3g} in {count} rows" in str(result)
    lacking = (1 - np.minimum(g, 1 - g) / floor).clip(0).mean()
    assert result.notes[0].startswith(f"Poor overlap: {lacking:.1%}")


def test_a_rare_treatment_is_not_floored_everywhere():
    rng = np.random.default_rng(0)
    data = simulated(2000).assign(a=lambda d: rng.binomial(1, expit(-4.5 + 0.1 * d.x)))
    result = as_written("y ~ a | x", data)
    assert result.predictions.propensity.median() < 5 / (np.sqrt(2000) * np.log(2000))
    assert result.notes == []


@pytest.mark.parametrize(
    ("formula", "trim"), [("y ~ a | x + z + g", 0.3), ("y ~ arm | x + z", 0.2)]
)
def test_trimming_is_a_refit_on_the_rows_that_remain(formula, trim):
    options = {"weights": "w", "cluster": "site"}
    g = as_written(formula, DATA, **options).predictions.filter(like="propensity")
    keep = (g.min(axis=1) >= trim) & (g.max(axis=1) <= 1 - trim)
    result = as_written(formula, DATA, trim=trim, **options)
    assert_same(result, as_written(formula, DATA[keep], **options))
    assert result.predictions.index.equals(DATA.index[keep])
    (note,) = (note for note in result.notes if note.startswith("trim="))
    assert f"dropped {(~keep).sum()} rows" in note
    assert "population has changed" in note


@pytest.mark.parametrize("estimand", ["ATT", "atc", "rr", "or", "Means"])
def test_with_estimand_refits_nothing(estimand, monkeypatch):
    options = {"weights": "w", "cluster": "site", "folds": 3}
    first, expected = (
        as_written("event ~ a | x", DATA, estimand=e, **options) for e in ("ate", estimand)
    )
    monkeypatch.delattr("tmleformula.nuisance.glm.solve")
    assert_same(first.with_estimand(estimand), expected, rtol=0)


def test_an_outcome_model_without_the_treatment_is_noted():
    assert "leaves out a" in as_written("y ~ a | x", DATA, outcome_model="x").notes[0]


def test_outcomes_that_are_never_observed_get_their_own_advice():
    with pytest.warns(OverlapWarning, match="outcome is sometimes observed"):
        as_written("y ~ a | x", DATA.assign(y=DATA.y.where(DATA.x < 0.5)), missing="model")
