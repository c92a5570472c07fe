"""The errors and the warning that the package raises."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import SupportsIndex


class TMLEError(ValueError):
    """A request that has no answer. Raised as itself for a bad option."""


class FormulaError(TMLEError):
    """The formula cannot be read, or names something that it may not."""


class DataError(TMLEError):
    """The data cannot answer the question, or could be read in two ways."""


class EstimationError(TMLEError):
    """A model could not be fitted, or the estimand is undefined at the fit."""


class OverlapWarning(UserWarning):
    """Part of the target population has almost no chance of being in an arm."""


@contextmanager
def naming(where: str, preface: str) -> Iterator[None]:
    """Start an error with `preface`, unless it says `where` already, or that is empty."""
    try:
        yield
    except TMLEError as error:
        if where in str(error):
            raise
        raise type(error)(f"{preface} {error}") from None


def listed(items: Iterable[object], most: int = 6) -> str:
    """Join the first few items for a message."""
    shown = [shortened(str(item)) for item in islice(items, most + 1)]
    return ", ".join(shown[:most]) + (" and more" if len(shown) > most else "")


def shortened(text: str, most: int = 120) -> str:
    """Cut a user's text down to what a message can quote."""
    return text if len(text) <= most else text[: most - 3] + "..."


def counted(count: SupportsIndex, noun: str) -> str:
    """Write "1 row" or "2,000 rows"."""
    return f"{int(count):,} {noun}{'' if int(count) == 1 else 's'}"


def missing_extra(package: str, extra: str) -> ImportError:
    """The error for an optional dependency that is not installed."""
    return ImportError(
        f"This needs {package}. Install tmleformula with the extra '{extra}': "
        f'pip install ".[{extra}]" in its source folder, or pip install {package}.'
    )
