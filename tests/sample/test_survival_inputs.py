"""What Surv() reads, its default horizons, and what it refuses."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.data import assert_same
from tests.survival_data import censored, from_r, gammopathy, prisoners, retirees
from tmleformula import TMLEError, tmle

DAYS = censored().assign(time=lambda d: np.ceil(3 * d.time))
DATA = DAYS.assign(
    status=DAYS.died + 1,
    cause=DAYS.died * (1 + DAYS.b),
    fate=np.where(DAYS.died, "dead", "alive"),
    start=pd.Timestamp("2020-01-01"),
    end=pd.Timestamp("2020-01-01") + pd.to_timedelta(DAYS.time, "D"),
)


def fit(outcome="Surv(time, died)", data=DATA, right="a | x", **options):
    return tmle(f"{outcome} ~ {right}", data, **{"times": 3, "vcov": "eif"} | options)


@pytest.mark.parametrize(
    ("outcome", "data", "options"),
    [
        ("Surv(time, died)", DATA.astype({"died": bool, "time": "Int64"}), {}),
        ("Surv(time, died)", DATA.assign(died=DATA.died.map({0: "no", 1: "yes"})), {}),
        ("Surv(end - start, died)", DATA, {}),
        (
            "Surv(time, died)",
            DATA.assign(time=DATA.end - DATA.start),
            {"times": pd.Timedelta("3D")},
        ),
        ("Surv(time - 1, died)", DATA, {"times": 2}),  # Some times are 0.
    ],
)
def test_ordinary_columns_just_work(outcome, data, options):
    assert_same(fit(outcome, data, **options), fit())


def test_a_row_without_its_time_is_dropped():
    assert_same(fit(data=DATA.assign(time=DATA.time.mask(DATA.index < 9))), fit(data=DATA[9:]))


@pytest.mark.parametrize(
    ("outcome", "says"),
    [
        ("Surv(time, status)", "takes the values 1, 2"),
        ("Surv(time, cause)", "competing events"),
        ("Surv(time, fate)", "labels"),
        ("Surv(died, time)", "the time only 0 and 1"),
        ("Surv(end, died)", "holds dates"),
    ],
)
def test_the_advice_for_a_misread_column_works(outcome, says):
    with pytest.raises(TMLEError, match=says) as caught:
        fit(outcome)
    advice = re.findall(r"Surv\([^()]+\)", str(caught.value))[-1]
    assert_same(fit(advice, DATA.assign(stop=DATA.end, event=DATA.died)), fit())


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"outcome": "Surv(time - 2, died)"}, "negative in"),
        ({"outcome": "Surv(g, died)"}, "numbers or durations"),
        ({"outcome": "Surv(time, age)"}, "must be 1 where"),
        ({"outcome": "Surv(time, 0 * died)"}, "no events"),
        ({"outcome": "Surv(time, died * b * (site > 14))", "right": "b"}, "b = 0 has no events"),
        ({"outcome": "died + Surv(time, died)"}, "both be named died"),
        ({"times": 365}, "follow-up of the arm a = 0 ends at time = "),
        ({"times": 0.5}, "first event at time = 1"),
        ({"right": "age | x"}, "compares arms"),
        ({"right": "[took ~ offer] | x"}, "instrument"),
        ({"outcome_model": "a + copy", "data": DATA.assign(copy=DATA.a)}, "determine the arm"),
        (
            {
                "outcome_model": "a + last + ended",
                "data": DATA.assign(last=DATA.time, ended=DATA.died),
            },
            "reproduces",
        ),
        ({"estimand": "slope"}, "compares arms"),
        ({"missing": "model"}, "always modelled"),
        ({"family": "poisson"}, "logistic"),
        ({"fluctuation": "clever"}, "fluctuation= cannot apply"),
        ({"outcome_bounds": (0, 1)}, "outcome_bounds= cannot apply"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_their_cause(options, says):
    with pytest.raises(TMLEError, match=says):
        fit(**options)


def horizons(data, **options):
    res = tmle("Surv(time, event) ~ arm", data, vcov="eif", **options)
    return sorted({float(re.search(r"time\[(.*?)\]", name)[1]) for name in res.params.index})


def test_default_horizons_are_round_and_within_every_arms_follow_up():
    data = prisoners()
    assert horizons(data) == [20, 40, 60]
    assert_allclose(horizons(data.assign(time=data.time / 100)), [0.2, 0.4, 0.6])

    def ended_at(end, is_cut=True):
        is_cut = is_cut & (data.time > end)
        return data.assign(time=data.time.mask(is_cut, end), event=data.event.mask(is_cut, 0))

    assert horizons(ended_at(5)) == [2, 3, 4, 5]  # One arm has under five events by 1.
    short = data.index % 2 == 0
    assert horizons(ended_at(35, short).assign(short=short), by="short") == [10, 20, 30]


def test_default_horizons_stop_before_half_are_censored():
    data = prisoners()
    lost = 1.0 + data.index % 70  # Half are lost by 35, and a tenth are still at risk at 55.
    data = data.assign(time=np.minimum(data.time, lost), event=data.event * (data.time <= lost))
    assert horizons(data) == [10, 20, 30]


def test_default_horizons_where_events_come_late():
    data = prisoners()
    assert horizons(data.assign(time=1000 + data.time)) == [1070]
    with pytest.raises(TMLEError, match="no time at which every arm"):
        horizons(data.assign(time=data.time + 100 * data.arm))
    slip = data.arm.map({0: "placebo", 1: "drug"}).mask(data.index == data.time.idxmin(), "drug.")
    with pytest.raises(TMLEError, match=r"arm = drug\. has 1 row"):
        horizons(data.assign(arm=slip), times=12)


@pytest.mark.parametrize("blank", ["time", "died"])
def test_follow_up_that_is_blank_for_survivors(blank):
    with pytest.raises(TMLEError, match="dropping them would overstate every risk"):
        fit(data=DATA.assign(**{blank: DATA[blank].where(DATA.died == 1)}))
    stray = DATA.assign(**{blank: DATA[blank].mask(DATA.index < 5)})
    assert_same(fit(data=stray), fit(data=DATA[5:]))


def test_a_row_for_each_person_and_period():
    long = DATA.loc[DATA.index.repeat(DATA.time)].rename_axis("id").reset_index()
    period = long.groupby("id").cumcount() + 1
    long = long.assign(died=long.died * (period == long.time), time=period)
    with pytest.raises(TMLEError, match="a row for each person and period"):
        fit(data=long, cluster="id")
    assert fit(data=long.groupby("id").tail(1), cluster="id").params.item() == fit().params.item()


def test_ids_tell_people_whose_rounded_times_meet_from_one_persons_periods():
    row = np.arange(630)
    entry = np.maximum(row // 21 - 5, 0)
    data = pd.DataFrame({"id": row, "entry": entry, "time": entry + 1 + row % 3, "a": row % 2})
    data["died"] = row % 5 == 0
    formula = "Surv(entry, time, died) ~ a"
    with pytest.raises(TMLEError, match="give the people's ids as cluster="):
        tmle(formula, data, times=10)
    res = tmle(formula, data, times=10, cluster="id", estimand="means")
    for arm, own in data.groupby("a"):
        at_risk = [own[(own.entry < t) & (t <= own.time)].assign(t=t) for t in range(1, 11)]
        survival = np.prod([1 - (r.died & (r.time == r.t)).mean() for r in at_risk])
        assert res.params.iloc[arm] == pytest.approx(1 - survival)


def test_a_duration_is_no_horizon_for_a_plain_number():
    with pytest.raises(TMLEError, match="unit is not known"):
        fit(times=pd.Timedelta(days=3))


def test_a_restricted_mean_needs_an_event_before_its_horizon():
    yearly = DATA.assign(time=DATA.time.clip(upper=5), died=DATA.died * (DATA.time <= 5))
    assert fit(data=yearly, times=None).params.index[0] == "a:time[1]"
    assert fit(data=yearly, times=None, estimand="rmst").params.index[0] == "a:time[2]"
    with pytest.raises(TMLEError, match="no event before 1"):
        fit(data=yearly, times=[1, 3]).with_estimand("rmst")


@pytest.mark.parametrize("name", ["CNSR", "censor_flag", "os_cens", "isCensored", "alive"])
@pytest.mark.parametrize("labels", [[0, 1], [False, True], ["no", "yes"]], ids=str)
def test_an_event_that_is_named_like_censoring(name, labels):
    data = DATA.assign(**{name: np.array(labels)[1 - DATA.died]})
    with pytest.raises(TMLEError, match="marks the rows without one") as caught:
        fit(f"Surv(time, {name})", data)
    without, with_event = re.findall(r"Surv\(time, [^()]+\)", str(caught.value))
    assert_same(fit(without, data), fit())
    assert_same(fit(with_event, data), fit("Surv(time, 1 - died)"))


@pytest.mark.parametrize("name", ["licensed", "census_death", "uncensored", "incense"])
def test_other_names_are_events(name):
    assert_same(fit(f"Surv(time, {name})", DATA.rename(columns={"died": name})), fit())


def test_a_treatment_over_time_gets_no_advice_that_makes_time_immortal():
    long = DATA.loc[DATA.index.repeat(DATA.time)].rename_axis("id").reset_index()
    period = long.groupby("id").cumcount() + 1
    long = long.assign(died=long.died * (period == long.time), time=period, start=period - 1)
    long["a"] *= period > 1
    changing = ((DATA.a == 1) & (DATA.time > 1)).sum()
    for outcome, says in [
        ("Surv(time, died)", f"a changes within {changing} of them. That is a treatment over time"),
        ("Surv(start, time, died)", "That is a treatment over time"),
    ]:
        with pytest.raises(TMLEError, match=says) as caught:
            fit(outcome, long, cluster="id")
        assert not re.search("keep|reduce|of the last", str(caught.value))


def kaplan_meier_difference(horizon):
    def risk(arm):
        own = DAYS[DAYS.a == arm]
        deaths = (own.died[own.time == day].sum() for day in range(1, horizon + 1))
        at_risk = ((own.time >= day).sum() for day in range(1, horizon + 1))
        return 1 - np.prod([1 - d / n for d, n in zip(deaths, at_risk, strict=True)])

    return risk(1) - risk(0)


@pytest.mark.parametrize("step", [1 / 10, 1 / 12, 0.7])
@pytest.mark.parametrize("origin", [None, 40, 1995])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("time", ["time", "stop - start"])
def test_times_that_differ_by_rounding_are_tied(step, origin, dtype, time):
    start = 0 if origin is None else origin + DAYS.site * step
    data = DAYS.assign(start=start, stop=start + DAYS.time * step)
    data = data.astype({"start": dtype, "stop": dtype}).assign(time=lambda d: d.stop - d.start)
    result = fit(f"Surv({time}, died)", data, "a", times=[round(3 * step, 12), 6 * step])
    assert_allclose(result.params, [kaplan_meier_difference(3), kaplan_meier_difference(6)], 1e-9)


def test_default_horizons_hold_their_events():
    months = prisoners().assign(time=lambda d: np.ceil(d.time / 12))
    expected = tmle("Surv(time, event) ~ arm", months)
    assert_same(tmle("Surv(time * 0.1, event) ~ arm", months), expected)
    assert_same(tmle("Surv(time * 0.1 + 0.7 - 0.7, event) ~ arm", months), expected)


def test_a_time_of_zero_that_rounding_made_negative():
    data = DATA.assign(start=0.1 * 3, stop=(DATA.time + 2) / 10)
    assert_same(fit("Surv(stop - start, died)", data, times=0.2), fit())


@pytest.mark.parametrize(("dtype", "delay"), [("float64", 1e-5), ("float32", 1e-3)])
def test_times_that_truly_differ_stay_apart(dtype, delay):
    """Here the events come just after the censoring of their day."""
    data = DAYS.assign(time=(DAYS.time + delay * DAYS.died).astype(dtype))
    assert_same(fit(data=data), fit(data=DAYS.assign(time=DAYS.time + DAYS.died / 2)))


def test_a_status_with_other_values_must_say_whether_they_compete():
    data = gammopathy()
    with pytest.raises(TMLEError, match="cause takes the values 0, 2") as caught:
        tmle("Surv(time, cause == 1) ~ sex", data)
    competing, as_censored = (
        tmle(f"{advice} ~ sex", data, times=240, estimand="means").params
        for advice in re.findall(r"Surv\([^()]+\)", str(caught.value))
    )
    assert_allclose(competing, [0.104941, 0.095651], atol=1e-6)
    assert_allclose(as_censored, [0.190, 0.230], atol=1e-3)


def test_causes_in_words_and_in_two_columns():
    data = gammopathy().assign(
        fate=lambda d: d.cause.map(dict(enumerate(["alive", "cancer", "died"])))
    )
    expected = tmle("Surv(time, cause == 1, competing=cause == 2) ~ sex", data)
    with pytest.raises(TMLEError, match="competing events") as caught:
        tmle("Surv(time, fate) ~ sex", data)
    advice = re.search(r"Surv\([^()]+\)", str(caught.value))[0]
    assert_same(tmle(f"{advice} ~ sex", data), expected)
    with pytest.raises(TMLEError, match="Both pstat and death hold in 103 rows") as caught:
        tmle("Surv(time, pstat, competing=death) ~ sex", data)
    advice = str(caught.value).split("the latter as ")[1][:-1]
    assert_same(tmle(f"Surv(time, pstat, competing={advice}) ~ sex", data), expected)


def test_an_early_risk_set_that_dies_out():
    with pytest.raises(TMLEError, match="arm = 1 has nobody left at risk at exit = 781") as caught:
        tmle("Surv(entry, exit, event) ~ arm", retirees(), times=960)
    start = int(re.search(r"start=(\d+)", str(caught.value))[1])
    res = tmle("Surv(entry, exit, event, start=start) ~ arm", retirees())
    assert res.nobs == len(retirees().query("exit > @start and exit > entry")) < start
    assert res.curves().groupby("term").at_risk.first().min() >= 10
    assert res.notes[0].startswith("5 rows, with 1 event, dropped as never at risk")


@pytest.mark.parametrize(
    ("outcome", "says"),
    [
        ("Surv(exit, entry, event)", "is before the entry"),
        ("Surv(entry, exit, event, start=entry)", "start= takes one number"),
        ("Surv(entry, exit, event, start=1000)", "horizon 960 is not after"),
        ("Surv(entry, exit, event, start=5000)", "No row is ever at risk"),
        ("Surv(entry, exit, event, competing=True)", "does not say which rows"),
        ("Surv(entry, exit, event, competing=time)", "Say which of them"),
        ("Surv(entry, exit, event, type='interval')", "not supported"),
    ],
)
def test_refusals_of_entries_and_causes(outcome, says):
    with pytest.raises(TMLEError, match=says):
        tmle(f"{outcome} ~ arm", retirees(), times=960)


@pytest.mark.parametrize(
    ("name", "formula", "cluster", "says"),
    [
        ("pbcseq", "Surv(futime, status == 2, competing=status == 1) ~ trt | bili", "id", "visit"),
        ("cgd", "Surv(tstop, status) ~ treat | age", "id", "one person's events"),
        ("cgd", "Surv(tstart, tstop, status) ~ treat | age", None, "person and period"),
        ("colon", "Surv(time, status) ~ rx", "id", "kinds of event"),
        ("heart", "Surv(stop - start, event) ~ transplant | age", "id", "treatment over time"),
        ("heart", "Surv(start, stop, event) ~ transplant | age", None, "treatment over time"),
    ],
)
def test_several_rows_for_one_person(name, formula, cluster, says):
    for data in (table := from_r("survival", name), table.sample(frac=1, random_state=0)):
        with pytest.raises(TMLEError, match=says):
            tmle(formula, data, cluster=cluster)


def test_a_patients_eyes_are_a_cluster():
    eyes = from_r("survival", "retinopathy")
    assert tmle("Surv(futime, status) ~ trt | age", eyes, cluster="id").nobs == len(eyes)
    with pytest.raises(TMLEError, match="such as pair"):
        tmle("Surv(futime, status) ~ laser | age", eyes, cluster="id")
    assert tmle("Surv(futime, status) ~ laser", eyes.eval("pair = id"), cluster="pair").nobs == 394
