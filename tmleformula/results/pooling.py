"""`pool`: one result from the results of multiply imputed tables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tmleformula.errors import TMLEError, shortened
from tmleformula.inference.estimate import Rule
from tmleformula.inference.simultaneous import Simultaneous, simultaneous
from tmleformula.inference.sources import from_imputations
from tmleformula.keywords import checking_keywords
from tmleformula.parallel import computing
from tmleformula.report.added import ADDED
from tmleformula.report.caption import Caption
from tmleformula.report.ratios import squared_divisors, weakness_notes
from tmleformula.results.estimates import Estimates

_IMPUTATIONS_PER_SHARE = 100  # One for each percent (after White, Royston and Wood 2011).


@checking_keywords
def pool(results: Iterable[Estimates]) -> Estimates:
    """Combine the results of one analysis on multiply imputed tables, by Rubin's rules.

    Parameters
    ----------
    results : iterable of Estimates
        At least two, from the same call on each completed table. The rows used may differ.

    Returns
    -------
    Estimates
        With the degrees of freedom of Barnard and Rubin. Ratios are pooled as logarithms. For
        ``Surv()`` it has `curves` and `plot_curves` too.

    Examples
    --------
    >>> import numpy as np
    >>> from tmleformula import datasets, pool, tmle
    >>> df = datasets.exercise_depression()
    >>> def completed(seed):  # As if the first 100 values of therapy were missing at random.
    ...     drawn = np.random.default_rng(seed).choice(df.therapy[100:], len(df))
    ...     return df.assign(therapy=df.therapy.mask(df.index < 100, drawn))
    >>> pooled = pool(tmle("depression ~ exercise | .", completed(seed)) for seed in range(5))
    >>> list(pooled.params.index)
    ['exercise']
    """
    members = list(results) if isinstance(results, Iterable) else [results]
    if len(members) < 2 or not all(isinstance(member, Estimates) for member in members):
        raise TMLEError("pool takes a list of at least two results, one from each imputed table.")
    with computing():
        captions = [member._full_caption() for member in members]
        _check_alike(members, captions)
        pooled = from_imputations([member._inference for member in members])
    share, first = float(pooled.missing_information.max()), captions[0]
    notes = [note for note in first.notes if all(note in other.notes for other in captions)]
    fullest = max(range(len(captions)), key=lambda table: len(captions[table].notes))
    notes += [f"In table {fullest + 1}: {n}" for n in captions[fullest].notes if n not in notes]
    first_stages = np.mean([caption.origin.first_stages for caption in captions], axis=0)
    if len(first_stages) and Rule.ANDERSON_RUBIN in pooled.rules:
        # The spread between the tables weakens F as it does the ratio's divisor.
        apart = np.mean([squared_divisors(own) for own in pooled.members], axis=0)
        with np.errstate(invalid="ignore"):  # Under full compliance both are infinite.
            kept = np.nan_to_num(squared_divisors(pooled) / apart, nan=1.0)
        if len(kept) == len(first_stages):
            first_stages = first_stages * kept
            notes += weakness_notes(pooled, first_stages, 0.05)
    if share == 0:
        notes.append("All the results are equal. Were the gaps filled with random draws?")
    elif len(members) < (needed := int(_IMPUTATIONS_PER_SHARE * share)):
        notes.append(f"About {needed} imputations would make the standard error reproducible.")
    up_to = "up to " if len(pooled.names) > 1 else ""
    imputations = f"{len(members)}, whose spread is {up_to}{share:.0%} of the variance"
    facts = [fact for fact in first.facts if all(fact in other.facts for other in captions)]
    if any(fact[0] == ADDED for own in captions for fact in own.facts if fact not in facts):
        facts.append((ADDED, "not the same in each table: see each result's summary"))
    sizes = [member.nobs for member in members]
    if min(sizes) < max(sizes):
        facts.append(("Rows used", f"{min(sizes):,} to {max(sizes):,} in each table"))
    same_heading = all(caption.heading == first.heading for caption in captions)
    is_joint = all(isinstance(member._inference, Simultaneous) for member in members)
    found = Estimates(
        simultaneous(pooled) if is_joint else pooled,
        replace(
            first,
            nobs=round(float(np.mean(sizes))),
            heading=first.heading if same_heading else (),
            facts=(*facts, ("Imputations", imputations)),
            notes=tuple(notes),
            origin=replace(first.origin, first_stages=tuple(first_stages.tolist())),
        ),
    )
    return members[0]._pooled(found, members)


def _check_alike(members: list[Estimates], captions: list[Caption]) -> None:
    """The number of rows may differ, since imputed values may choose the rows."""
    first, *others = map(_traits, members, captions)
    for number, other in enumerate(others, 2):
        for trait in first | other:
            ours, theirs = first.get(trait, "None"), other.get(trait, "None")
            if ours != theirs:
                raise TMLEError(
                    f"Results 1 and {number} differ in their {trait}: {shortened(ours)} against "
                    f"{shortened(theirs)}. pool needs the same call on each completed table."
                    + " Give at= or times=, if their defaults differ."
                    * (trait == "rows")
                )


def _traits(member: Estimates, caption: Caption) -> dict[str, str]:
    """The call, and then what has been made of its result."""
    inference = member._inference
    return {
        "outcome": caption.outcome,
        **caption.origin.call,
        "kind of estimate": caption.estimand,
        "rows": ", ".join(inference.names),
        "null": ", ".join(map(str, inference.natural(inference.null))),
        "covariance type": caption.cov_type,
        "kind of interval": "simultaneous" if isinstance(inference, Simultaneous) else "pointwise",
    }
