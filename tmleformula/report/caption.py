"""What a table of estimates says about itself, besides its numbers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tmleformula.report.layout import Fact


@dataclass(frozen=True)
class Origin:
    """The analysis that some estimates came from, as values that code can read."""

    call: Mapping[str, str]  # Each setting that bears on the question or the variance.
    fixed_effects: tuple[str, ...]
    clusters: tuple[tuple[str, int], ...]  # For each way, its column and how many it has.
    first_stages: tuple[float, ...] = ()  # An instrument's F, in each subgroup.


@dataclass(frozen=True)
class Reading:
    """An estimate in a sentence."""

    words: str  # All but its size, as in "a is estimated to change the mean of y by".
    is_in_points: bool  # Whether it is a difference of chances.


@dataclass(frozen=True)
class Caption:
    outcome: str
    nobs: int
    cov_type: str
    estimand: str  # Such as "ATE". It also labels a plot's axis.
    heading: tuple[tuple[Fact, Fact], ...] = ()  # The summary's top, in two columns.
    facts: tuple[Fact, ...] = ()
    notes: tuple[str, ...] = ()
    is_contrast: bool = True  # Whether the null is worth a line in a plot.
    title: str = "Targeted Maximum Likelihood Estimation"
    outcomes: tuple[str, ...] = ()  # If there are several, with which the rows' names start.
    counts: Mapping[str, Sequence[int]] = field(default_factory=dict)  # More columns of the table.
    reading: Reading | None = None  # Used only if there is one row.
    origin: Origin = field(kw_only=True)

    def derived(self, estimand: str, *facts: Fact, notes: tuple[str, ...] = ()) -> Caption:
        """For other estimates from the same analysis."""
        return Caption(
            self.outcome,
            self.nobs,
            self.cov_type,
            estimand,
            (),
            facts,
            notes,
            outcomes=self.outcomes,
            origin=self.origin,
        )


def joined_caption(captions: Mapping[str, Caption], nobs: int) -> Caption:
    """For several outcomes or subgroups, whose rows together number `nobs`.

    What holds for them all is said once, and anything else with those that it is for.
    """
    first = next(iter(captions.values()))
    outcomes = tuple(dict.fromkeys(caption.outcome for caption in captions.values()))
    facts = {name: [*_top_facts(caption), *caption.facts] for name, caption in captions.items()}
    texts = {
        label: attributed({name: [t for k, t in own if k == label] for name, own in facts.items()})
        for label in dict.fromkeys(label for own in facts.values() for label, _ in own)
    }

    def entry(label: str, text: str) -> Fact:
        """An entry of the heading that differs between the outcomes is left among the facts."""
        if texts[label] == [text]:
            del texts[label]
            return label, text
        if label == "Outcome":
            del texts[label]
            return "Outcomes", ", ".join(dict(own)[label] for own in facts.values())
        return label, f"{nobs} in all" if label == "No. observations" else "see below"

    heading = tuple((entry(*left), entry(*right)) for left, right in first.heading)
    return replace(
        first,
        outcome=", ".join(outcomes),
        outcomes=outcomes if len(outcomes) > 1 else (),
        nobs=nobs,
        estimand=" or ".join(dict.fromkeys(caption.estimand for caption in captions.values())),
        heading=heading,
        facts=tuple((label, text) for label, own in texts.items() for text in own),
        notes=tuple(attributed({name: caption.notes for name, caption in captions.items()})),
        origin=joined_origin([caption.origin for caption in captions.values()]),
    )


def joined_origin(origins: Sequence[Origin]) -> Origin:
    """For several outcomes. Where they have different clusters, it gives the fewest."""
    first = origins[0]
    return replace(
        first,
        call={key: "; ".join(dict.fromkeys(o.call[key] for o in origins)) for key in first.call},
        clusters=min(origin.clusters for origin in origins),
        first_stages=tuple(strength for origin in origins for strength in origin.first_stages),
    )


def _top_facts(caption: Caption) -> Iterator[Fact]:
    return (fact for line in caption.heading for fact in line)


def attributed(by_outcome: Mapping[str, Iterable[str]]) -> list[str]:
    """Each text once, after the names of its outcomes unless it is true of them all."""
    owners: dict[str, dict[str, None]] = {}
    for name, texts in by_outcome.items():
        for text in texts:
            owners.setdefault(text, {})[name] = None
    return [
        text if len(names) == len(by_outcome) else f"For {', '.join(names)}: {text}"
        for text, names in owners.items()
    ]
