"""Columns that group the rows, where other packages would give them another role."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from tmleformula.errors import DataError, listed
from tmleformula.formula.expression import Expression, quoted
from tmleformula.formula.factors import categories
from tmleformula.formula.quoting import literal
from tmleformula.formula.roles import ARM, Roles
from tmleformula.formula.table import Table, Values
from tmleformula.formula.terms import columns_of
from tmleformula.sample.columns import ID_SHARE, level_name

Options: TypeAlias = Mapping[str, tuple[str, Values]]  # Each option's column name and values.

_GROUPINGS = {"cluster": "the cluster", "cluster 2": "a cluster", "strata": "the stratum"}
# An initial and "id", as in sid, but for words such as "aid" and "bid".
_ID_WORD = re.compile(
    r"id(?:code|no|nr|num)?|[cefhipstu]id|\w*fips?|gvkey|permno|seqn"
    r"|(?:case|child|class|county|fam|firm|hh|pat|patient|pers|person|sch|school|state|subj|subject"
    r"|unit|user|worker)id"
)
_WORDS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_LONGEST_SCALE = 11  # A party "id" is a scale, and a scale runs from 0 to 10 at most.
_GLANCE = 100


def check_no_id_as_slope(roles: Roles, table: Table, options: Options) -> None:
    """Refuse a bare number that names groups. After fixest's bar it would be a fixed effect."""
    alone = [term[0] for _, term in roles.terms() if len(term) == 1]
    as_levels = {factor.core().column for factor in alone if factor.code.startswith("C(")}
    of_panel = {options[option][0] for option in ("unit", "time") if option in options}
    for name in dict.fromkeys(factor.column for factor in alone):
        if name is None or name in (ARM, *as_levels, *of_panel):  # A panel has its own error.
            continue
        values = table.columns[name]
        if not isinstance(values, np.ndarray) or values.dtype.kind not in "iuf":
            continue
        given = (option for option in _GROUPINGS if option in options)
        role = next((_GROUPINGS[o] for o in given if _are_same(options[o][1], values)), None)
        if role is None and not (is_named_as_id(name) and (values == np.rint(values)).all()):
            continue
        levels = pd.unique(values)
        if len(levels) > (2 if role else _LONGEST_SCALE):
            instead = f"Write C({quoted(name)}) for a fixed effect of each"
            if len(levels) > ID_SHARE * table.n_rows:
                instead = "Most have one row, so leave the term out"
            raise DataError(
                f"The covariate {name} is {role or 'named like an id'}, with the {len(levels):,} "
                f"values {listed(map(level_name, levels), 3)}, but a bare number is one slope. "
                f"{instead}, or write I({quoted(name)}) if a slope is meant."
            )


def check_strata_are_not_blocks(
    roles: Roles, table: Table, by: Collection[str], options: Options
) -> None:
    """Refuse strata that may be a trial's blocks, which the estimate must adjust for."""
    if set(options) != {"strata"}:  # Weights and clusters mark a survey, and time a panel.
        return
    name, strata = options["strata"]
    used = (*columns_of((*roles.factors(), *roles.variables().values())), *by)
    if any(_are_same(strata, table.columns[column]) for column in used if column != ARM):
        return
    if not _varies_within(roles.exposure, table, strata):
        return
    is_column = name in table.scope.columns
    as_blocks = f"randomized={literal(name)}" if is_column else "their column as randomized="
    term = f"C({quoted(name)})" if is_column else "that column inside C()"
    raise DataError(
        f"strata= gives a survey's strata, which change only the standard error, but {name} comes "
        f"with no weights and no clusters. If {roles.exposure.label} was assigned at random within "
        f"those {len(pd.unique(strata)):,} groups, pass {as_blocks} in place of strata=. If they "
        f"may confound it, add {term} to the covariates instead. If they are the strata of a "
        "sample with equal weights, pass weights=[1] * len(data) as well."
    )


def is_named_as_id(name: str) -> bool:
    words = [name, *_WORDS.findall(name)]
    return name.lower() == "nr" or any(_ID_WORD.fullmatch(word.lower()) for word in words)


def _are_same(first: Values, second: Values) -> bool:
    """By value, since an option may hold a column's values in place of its name."""
    return first is second or all(
        np.array_equal(np.asarray(first[rows], object), np.asarray(second[rows], object))
        for rows in (slice(_GLANCE), slice(None))
    )


def _varies_within(variable: Expression, table: Table, groups: Values) -> bool:
    columns = pd.DataFrame({name: table.columns[name] for name in variable.columns})
    return bool((columns.groupby(categories(groups).codes).nunique() > 1).any(axis=None))
