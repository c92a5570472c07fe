"""The terms that the checks added: in words for the summary, and as right-hand sides."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tmleformula.report.layout import Fact
from tmleformula.sample.record import Labels

ADDED = "Added terms"
_MODELS = {"outcome": "outcome", "treatment": "treatment", "missing": "missingness"}
_MAX_GROUPS = 6


def described_additions(by_group: Sequence[Labels], names: Mapping[str, str]) -> Iterator[Fact]:
    """A fact for each subgroup that has any. `names` are a design's own, or empty for none."""
    with_terms = [labels for labels in by_group if any(labels.added.values())]
    if not with_terms:
        yield ADDED, "none, after checks for curves and products"
    for labels in with_terms[:_MAX_GROUPS]:
        yield ADDED, _in_words(labels, {**_MODELS, **names})
    if len(with_terms) > _MAX_GROUPS:
        yield ADDED, f"others in {len(with_terms) - _MAX_GROUPS} more groups: see formulas"


def _in_words(labels: Labels, names: Mapping[str, str]) -> str:
    models_of: dict[str, list[str]] = {}
    for model, name in names.items():
        for term in labels.added.get(model, ()) if name else ():
            models_of.setdefault(term.words, []).append(name)
    terms_of: dict[tuple[str, ...], list[str]] = {}
    for words, models in sorted(models_of.items(), key=lambda item: -len(item[1])):
        terms_of.setdefault(tuple(models), []).append(words)
    return "; ".join(
        f"to the {_named(models)}{labels.within}: {', '.join(terms)}"
        for models, terms in terms_of.items()
    )


def _named(models: Sequence[str]) -> str:
    *others, last = models
    return f"{', '.join(others)} and {last} models" if others else f"{last} model"


def formulas(by_group: Sequence[Labels]) -> dict[str, str]:
    """Each model's right-hand side, under its option's name.

    A subgroup's own terms are 0 in the others, so one formula serves them all.
    """
    wording, found = by_group[0].wording, {}
    for model, written in wording.terms.items():
        added = [term.code for labels in by_group for term in labels.added.get(model, ())]
        found[f"{model}_model"] = " + ".join([*written, *added]) or "1"
    if wording.missing_by:
        found["missing_model"] += f" | {wording.missing_by}"
    return found
