"""Formulas as other packages write them, and the call that says the same here.

These work on text, and only once a formula has been refused. The caller checks that a rewritten
formula can be read before it offers it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tmleformula.formula.expression import STRING, Scope
from tmleformula.formula.quoting import formula_of, literal

_NAME = r"(?:`[^`]*`|[^\W\d][\w.]*)"
_PIECES = re.compile(rf"`[^`]*`|{STRING}|.", re.S)
LIKE_A_PERIOD = re.compile(r"(post|after)(_.*|\d*)|time|period|year|wave|[dy]\d\d+", re.I)


@dataclass(frozen=True)
class Rewrite:
    formula: str
    reasons: tuple[str, ...] = ()
    options: str = ""  # What the call needs besides, such as ', weights="t"'.
    data: str = "data"  # The code for the table.
    new_columns: tuple[str, ...] = ()  # What that code adds to it.

    def then(self, formula: str, reason: str, options: str = "") -> Rewrite:
        reasons = (*self.reasons, reason)
        return replace(self, formula=formula, reasons=reasons, options=self.options + options)

    def advice(self) -> str:
        call = f"tmle({literal(self.formula)}, {self.data}{self.options})"
        return f"{' '.join(self.reasons)} Write {call}."


def rewritten(formula: str, scope: Scope) -> Rewrite:
    """The formula in our terms. It has no reasons if no habit was found."""
    rewrite = with_our_terms(Rewrite(formula), scope)
    if len(_split(rewrite.formula, "~")) < 2:
        return rewrite
    return _with_one_treatment(_without_cbind(_without_offset(rewrite, scope), scope))


def with_our_terms(rewrite: Rewrite, scope: Scope) -> Rewrite:
    """Replace terms that have another name here. The text may be a right-hand side alone."""
    for call, (values, *options) in _calls(rewrite.formula, "ns", scope):
        size = [f"df={option}" if "=" not in option else option for option in options]
        knots = [re.sub(r"\bc\((.*)\)", r"[\1]", option) for option in size]
        ours = f"cr({', '.join([values, *knots])}, constraints='center')"
        rewrite = rewrite.then(rewrite.formula.replace(call, ours), "A natural spline is cr().")
    for name in ("as.factor", "i"):
        for call, (values, *options) in _calls(rewrite.formula, name, scope):
            if not options:
                changed = rewrite.formula.replace(call, f"C({values})")
                rewrite = rewrite.then(changed, "Categories are marked with C().")
    for call, (values, *options) in _calls(rewrite.formula, "relevel", scope):
        if len(options) == 1:
            level = re.sub(r"^ref\s*=\s*", "", options[0])
            changed = rewrite.formula.replace(call, f"C({values}, Treatment({level}))")
            rewrite = rewrite.then(changed, "A reference level is chosen with Treatment().")
    for term in _split(rewrite.formula, "~|+"):
        if re.fullmatch(rf"{_NAME}(\s*\^\s*{_NAME})+", term):
            crossed = ":".join(f"C({name})" for name in _split(term, "^"))
            reason = f"Fixed effects for each combination, fixest's {term}, are {crossed}."
            rewrite = rewrite.then(rewrite.formula.replace(term, crossed), reason)
    return replace(rewrite, reasons=tuple(dict.fromkeys(rewrite.reasons)))


def interaction_advice(formula: str) -> str | None:
    """For `y ~ a * m + x`, where m may be a period, a covariate or a mediator."""
    outcome, *right = _split(formula, "~")
    if len(right) != 1:
        return None
    treatment, *rest = _split(right[0], "|")
    first_part = _split(treatment, "+")
    terms = [*first_part, *(term for part in rest for term in _split(part, "+"))]
    for term in first_part:
        written = _split(_unwrapped(term, "I"), "*:")
        pair = [_unwrapped(part, "C") for part in written]
        if len(pair) != 2 or not all(re.fullmatch(_NAME, name) for name in pair):
            continue
        others = [other for other in terms if other != term and _unwrapped(other, "C") not in pair]
        has_main_effects = len(others) == len(terms) - 3 or len(_split(term, "*")) == 2
        if has_main_effects and any(map(LIKE_A_PERIOD.fullmatch, pair)):
            return did_advice(outcome, pair, others)
        if has_main_effects:
            (a, m), plain = written, formula_of(outcome, written[0], others)
            adjusted = literal(formula_of(outcome, a, [m, *others]))
            return (
                f"If {a} can change {m}, leave that out: tmle({literal(plain)}, data). If it "
                f"cannot, tmle({adjusted}, data) gives the average effect, and its "
                f"heterogeneity({literal(m)}) how that varies. If {m} tells before from after, "
                f"it is neither. {did_advice(outcome, pair, others)}"
            )
    return None


def did_advice(outcome: str, pair: Sequence[str], covariates: Sequence[str]) -> str:
    """Offer `tmle_did`, where `pair` names the group and the period in either order."""
    group, period = sorted(pair, key=lambda name: bool(LIKE_A_PERIOD.fullmatch(name)))
    formula = literal(formula_of(outcome, group, covariates))
    return (
        f"For a difference in differences, write tmle_did({formula}, data, "
        f"time={literal(period.strip('`'))}). Swap the two if {group} marks the period and "
        f"{period} the treated group."
    )


def _without_offset(rewrite: Rewrite, scope: Scope) -> Rewrite:
    for call, (offset, *_) in _calls(rewrite.formula, "offset", scope):
        term = re.escape(call)
        formula = re.sub(rf"\s*\+\s*{term}|{term}\s*\+\s*|\s*\|\s*{term}\s*$", "", rewrite.formula)
        outcome, right = (side.strip() for side in formula.split("~", 1))
        exposure = _unwrapped(_unwrapped(offset, "np.log"), "log")
        if exposure == offset:
            reason = "There is no offset(): subtract it from the outcome."
            return rewrite.then(f"I({outcome} - {_grouped(offset)}) ~ {right}", reason)
        return rewrite.then(
            f"I({outcome} / {_grouped(exposure)}) ~ {right}",
            "There is no offset(): model the rate, and weight each row by its exposure.",
            f', weights={_as_python(exposure)}, family="poisson", estimand="rr"',
        )
    return rewrite


def _without_cbind(rewrite: Rewrite, scope: Scope) -> Rewrite:
    outcome, right = (side.strip() for side in rewrite.formula.split("~", 1))
    for call, columns in _calls(outcome, "cbind", scope):
        several = f"Several outcomes are joined with '+', as in '{' + '.join(columns)} ~ ...'."
        if len(columns) != 2:
            return rewrite.then(f"{' + '.join(columns)} ~ {right}", several)
        counts = f"[(1, {_as_python(columns[0])}), (0, {_as_python(columns[1])})]"
        rows = "data.take(pd.RangeIndex(len(data)).repeat(n)).assign(success=k)"
        reason = f"{several} If {call} counts successes and failures, each needs its own row."
        rewrite = rewrite.then(f"success ~ {right}", reason)
        data = f"pd.concat({rows} for k, n in {counts})"
        return replace(rewrite, data=data, new_columns=("success",))
    return rewrite


def _with_one_treatment(rewrite: Rewrite) -> Rewrite:
    """Put one treatment before the bar, and everything else after it."""
    outcome, right, *instrument = _split(rewrite.formula, "~")
    parts = [[term for term in _split(part, "+") if term != "1"] for part in _split(right, "|")]
    first, *others = parts
    with_instrument = "An instrument goes in brackets with its treatment, as in [a ~ z]."
    if instrument and others:  # fixest's y ~ x | fixed effects | a ~ z
        treatment = f"[{' + '.join(others[-1])} ~ {instrument[0]}]"
        covariates = [*first, *(_as_levels(term) for part in others[:-1] for term in part)]
        return rewrite.then(formula_of(outcome, treatment, covariates), with_instrument)
    if not instrument and len(others) == 2:
        treatment = f"[{' ~ '.join(map(' + '.join, others))}]"
        reason = (
            "It has more than one '|'. A fixed effect is a covariate, inside C(). Here the three "
            f"parts are taken as ivreg's covariates, treatment and instrument. {with_instrument}"
        )
        return rewrite.then(formula_of(outcome, treatment, first), reason)
    if instrument or len(first) < 2 or len(others) > 1:
        return rewrite
    after = others[0] if others else []
    if shared := [term for term in first if term in after]:  # ivreg's y ~ a + x | z + x
        stages = (" + ".join(term for term in part if term not in shared) for part in parts)
        return rewrite.then(formula_of(outcome, f"[{' ~ '.join(stages)}]", shared), with_instrument)
    treatment = next((term for term in first if term.startswith("[")), first[0])
    covariates = [term for term in (*first, *after) if term != treatment]
    reason = (
        f"The treatment is one term, taken here to be {treatment}, and the covariates go after "
        "the bar, as in 'outcome ~ treatment | covariates'."
    )
    if (levels := list(map(_as_levels, after))) != after:
        reason += f" A number is a slope there: fixest's fixed effects are {' + '.join(levels)}."
    return rewrite.then(formula_of(outcome, treatment, covariates), reason)


def _as_levels(term: str) -> str:
    return f"C({term})" if re.fullmatch(_NAME, term) else term


def _as_python(arithmetic: str) -> str:
    """The code that gives a column, or arithmetic on columns."""
    column = rf"(?<![\w.]){_NAME}(?![\w.(])"
    return re.sub(column, lambda name: f"data[{literal(name[0].strip('`'))}]", arithmetic)


def _grouped(arithmetic: str) -> str:
    return arithmetic if re.fullmatch(_NAME, arithmetic) else f"({arithmetic})"


def _unwrapped(term: str, function: str) -> str:
    is_call = term.startswith(f"{function}(") and len(_split(term, "+-*/:")) == 1
    return term[len(function) + 1 : -1].strip() if is_call else term


def _calls(text: str, function: str, scope: Scope) -> Iterator[tuple[str, list[str]]]:
    """Each factor that calls a function which the caller does not have, and its arguments."""
    if scope.is_callers(function):
        return
    for factor in _split(text, "~|+*:"):
        if factor.startswith("(") and factor.endswith(")"):
            yield from _calls(factor[1:-1], function, scope)
        elif (arguments := _unwrapped(factor, function)) not in (factor, ""):
            yield factor, _split(arguments, ",")


def _split(text: str, separators: str) -> list[str]:
    """Cut text at the separators that are outside all brackets and quotes."""
    parts, depth = [""], 0
    for piece in _PIECES.findall(text):
        depth += (piece in "([{") - (piece in ")]}")
        if depth == 0 and piece in separators:
            parts.append("")
        else:
            parts[-1] += piece
    return [part.strip() for part in parts]
