"""Which expression is the outcome, the treatment and the instrument, and each model's terms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

from tmleformula.formula.expression import Expression
from tmleformula.formula.terms import (
    Term,
    columns_of,
    label,
    ordered,
)

# In the outcome model's terms this column stands for the variable that defines the arms,
# so that a counterfactual design is the same terms on a table with this column changed.
ARM = "\0arm"


@dataclass(frozen=True)
class Surv:
    """What Surv() holds beside its event."""

    time: Expression
    entry: Expression | None = None
    competing: tuple[Expression, ...] | None = None  # None where the call does not say.
    start: float | None = None

    def variables(self) -> dict[str, Expression | None]:
        causes = {f"competing event {j}": e for j, e in enumerate(self.competing or (), 1)}
        return {"time": self.time, "entry": self.entry, **causes}

    def __str__(self) -> str:
        parts = [f"{role} {own.label}" for role, own in self.variables().items() if own]
        return ", ".join(parts + [f"start {self.start}"] * (self.start is not None))


@dataclass(frozen=True)
class Roles:
    """A parsed call. Each of the three models is None unless the user gave it."""

    outcome: Expression
    treatment: Expression
    instrument: Expression | None
    covariates: tuple[Term, ...]
    outcome_model: tuple[Term, ...] | None
    treatment_model: tuple[Term, ...] | None
    missing_model: tuple[Term, ...] | None
    surv: Surv | None = None  # The outcome is then its event.
    is_missing_by_arm: bool = True  # Whether each arm has a missing model of its own.
    instruments: tuple[Term, ...] = ()  # All their terms. `instrument` is the first's own factor.
    blocks: Expression | None = None  # Those of a trial. They are among the covariates.

    def within(self, blocks: Expression) -> Roles:
        """With a trial's blocks, in place of any covariates that they determine."""
        others = [t for t in self.covariates if not set(columns_of(t)) <= set(blocks.columns)]
        return replace(self, covariates=ordered([*others, (blocks,)]), blocks=blocks)

    def without_covariates(self) -> Roles:
        models: dict[str, Any] = dict.fromkeys(
            ("outcome_model", "treatment_model", "missing_model")
        )
        bare = replace(self, covariates=(), is_missing_by_arm=True, **models)
        return bare if self.blocks is None else bare.within(self.blocks)

    @property
    def exposure(self) -> Expression:
        """The variable that defines the arms: the instrument if there is one."""
        return self.instrument or self.treatment

    @cached_property
    def arm_terms(self) -> tuple[Term, ...]:
        """The default outcome model: treatment + covariates."""
        return ordered([(in_terms_of_arm(self.exposure, self.exposure),), *self.covariates])

    @property
    def outcome_terms(self) -> tuple[Term, ...]:
        return self.arm_terms if self.outcome_model is None else self.outcome_model

    @property
    def treatment_terms(self) -> tuple[Term, ...]:
        return self.covariates if self.treatment_model is None else self.treatment_model

    @property
    def missing_terms(self) -> tuple[Term, ...]:
        """By default the covariates, and any term of the two models that brings in a column."""
        if self.missing_model is not None:
            return self.missing_model
        known = {name for term in self.covariates for factor in term for name in factor.columns}
        without_arm = (
            tuple(factor for factor in term if ARM not in factor.columns)
            for term in (*self.outcome_terms, *self.treatment_terms)
        )
        new = (t for t in without_arm if not all(known.issuperset(f.columns) for f in t))
        return ordered([*self.covariates, *new])

    def terms(self) -> Iterator[tuple[str, Term]]:
        """Each term that the user wrote, and where."""
        yield from (("the covariates", term) for term in self.covariates)
        yield from (("outcome_model", term) for term in self.outcome_model or ())
        yield from (("treatment_model", term) for term in self.treatment_model or ())
        yield from (("missing_model", term) for term in self.missing_model or ())

    def factors(self) -> list[Expression]:
        """The distinct factors of all terms."""
        models = (self.outcome_model, self.treatment_model, self.missing_model)
        terms = chain(self.covariates, *filter(None, models))
        return list(dict.fromkeys(chain.from_iterable(terms)))

    def term_columns(self) -> dict[str, tuple[str, ...]]:
        """The table's columns that each term uses, by its label, leaving out the treatment's."""
        return {
            label(term): tuple([name for name in columns_of(term) if name != ARM])
            for _, term in self.terms()
        }

    @cached_property
    def _other_instruments(self) -> list[Expression]:
        return excluded(self.instruments, self.covariates)[1:]

    def variables(self) -> dict[str, Expression]:
        """The expressions that are not covariates, by their role."""
        named = {
            "outcome": self.outcome,
            **(self.surv.variables() if self.surv else {}),
            "treatment": self.treatment,
            "instrument": self.instrument,
            **{f"instrument {j}": own for j, own in enumerate(self._other_instruments, 2)},
        }
        return {role: expression for role, expression in named.items() if expression is not None}


def in_terms_of_arm(factor: Expression, exposure: Expression) -> Expression:
    """The factor with the column `ARM` in the place of the treatment, or of the instrument."""
    return factor.substituted(exposure.core(), Expression.of_column(ARM))


def excluded(instruments: Sequence[Term], covariates: Sequence[Term]) -> list[Expression]:
    """The instruments' factors, other than the covariates by which some are multiplied."""
    taken = {name for term in covariates for name in columns_of(term)}
    by_term = ([f for f in term if not taken.issuperset(f.columns)] or term for term in instruments)
    return list(dict.fromkeys(chain.from_iterable(by_term)))
