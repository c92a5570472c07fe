"""Long labels, cut so that they can still be told apart."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby, zip_longest

_GAP = "\N{HORIZONTAL ELLIPSIS}"
# A word, or a piece of a very long one, with what separates it from the next.
_WORD = re.compile(r"[^\W_]{1,12}[\W_]{0,3}|[\W_]{1,3}")


def distinct(labels: Sequence[str], most: int) -> list[str]:
    """Each in about `most` letters. Any that would still read alike are numbered."""
    words = [_WORD.findall(label) for label in labels]
    short = [
        label if len(label) <= most else _cut(own, _forks(own, words), most)
        for label, own in zip(labels, words, strict=True)
    ]
    counts, seen, numbered = Counter(short), Counter[str](), []
    for label in short:
        seen[label] += 1
        numbered.append(f"{label} ({seen[label]})" if counts[label] > 1 else label)
    return numbered


def _forks(own: list[str], labels: Sequence[list[str]]) -> set[int]:
    """The places of the first word in which a label differs from each of the others."""
    return {
        next(place for place, (ours, its) in enumerate(zip_longest(own, other)) if ours != its)
        for other in labels
        if other != own
    }


def _cut(words: list[str], forks: set[int], most: int) -> str:
    """Keep the words at the forks, and as many as fit of those nearest to them and to the ends."""
    places, anchors = range(len(words)), {0, len(words) - 1, *forks}
    kept = forks.intersection(places)
    for place in sorted(places, key=lambda place: min(abs(place - other) for other in anchors)):
        is_joined = place in anchors or not kept.isdisjoint((place - 1, place + 1))
        if is_joined and len(_written(words, kept | {place})) <= most:
            kept.add(place)
    return _written(words, kept)


def _written(words: list[str], kept: set[int]) -> str:
    runs = groupby(range(len(words)), kept.__contains__)
    return "".join("".join(words[j] for j in run) if is_kept else _GAP for is_kept, run in runs)
