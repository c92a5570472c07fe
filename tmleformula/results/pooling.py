"""`pool`: one result from the results of multiply imputed tables."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tmleformula.errors import TMLEError, listed
from tmleformula.inference.estimate import Rule
from tmleformula.inference.simultaneous import Simultaneous, simultaneous
from tmleformula.inference.sources import from_imputations
from tmleformula.parallel import computing
from tmleformula.report.caption import Caption
from tmleformula.report.parts.instrument import weakness_notes
from tmleformula.results.estimates import Estimates

_IMPUTATIONS_PER_SHARE = 100  # One for each percent (after White, Royston and Wood 2011).


def pool(results: Iterable[Estimates]) -> Estimates:
    """Combine the results of one analysis on multiply imputed tables, by Rubin's rules.

    Parameters
    ----------
    results : iterable of Estimates
        At least two, from the same call on each completed table.

    Returns
    -------
    Estimates
        With the degrees of freedom of Barnard and Rubin. Ratios are pooled as logarithms.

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
    if Rule.ANDERSON_RUBIN in pooled.rules:
        notes += weakness_notes(pooled, 0.05)
    if share == 0:
        notes.append("All the results are equal. Were the gaps filled with random draws?")
    elif len(members) < (needed := int(_IMPUTATIONS_PER_SHARE * share)):
        notes.append(f"About {needed} imputations would make the standard error reproducible.")
    up_to = "up to " if len(pooled.names) > 1 else ""
    imputations = f"{len(members)}, whose spread is {up_to}{share:.0%} of the variance"
    facts = [fact for fact in first.facts if all(fact in other.facts for other in captions)]
    same_heading = all(caption.heading == first.heading for caption in captions)
    is_joint = all(isinstance(member._inference, Simultaneous) for member in members)
    return Estimates(
        simultaneous(pooled) if is_joint else pooled,
        replace(
            first,
            nobs=round(float(np.mean([member.nobs for member in members]))),
            heading=first.heading if same_heading else (),
            facts=(*facts, ("Imputations", imputations)),
            notes=tuple(notes),
        ),
    )


def _check_alike(members: list[Estimates], captions: list[Caption]) -> None:
    """Rows may differ only where trimming chose them, as it does anew in each table."""

    def traits(member: Estimates, caption: Caption) -> dict[str, str]:
        facts = dict(caption.facts)
        models = {
            label.lower(): text.partition(": ")[2]
            for label, text in facts.items()
            if label.endswith("model")
        }
        is_trimmed = "trimming" in facts.get("Population", "")
        return {
            "outcome": caption.outcome,
            "rows": listed(member.params.index, len(member.params)),
            "estimand": caption.estimand,
            "covariance type": caption.cov_type,
            "number of observations": "" if is_trimmed else str(caption.nobs),
            "kind of interval": "simultaneous"
            if isinstance(member._inference, Simultaneous)
            else "pointwise",
            "population": facts.get("Population", ""),
            **models,
        }

    first, *others = map(traits, members, captions)
    for number, other in enumerate(others, 2):
        for trait, value in first.items():
            if other.get(trait) != value:
                raise TMLEError(
                    f"Results 1 and {number} differ in their {trait}: {value} against "
                    f"{other.get(trait)}. pool needs the same call on each completed table."
                )
