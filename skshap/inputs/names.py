"""Matches the column labels of a table with the feature names that a model stores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

_MAX_LISTED_NAMES = 10


def format_label(label: Hashable) -> str:
    """Return a column label as text. The levels of a MultiIndex label are joined by spaces."""
    return " ".join(map(str, label)) if isinstance(label, tuple) else str(label)


def is_numbered(labels: Sequence[Hashable]) -> bool:
    """Return whether `labels` are the integers 0, 1, ..., which is how a frame says that it has no names."""
    return not labels or (not isinstance(labels[0], str) and tuple(labels) == tuple(range(len(labels))))


@dataclass(frozen=True)
class NameMatcher:
    """How a model library spells column labels. An adapter subclasses it to override `normalize_name`.

    Parameters
    ----------
    ignored_names : tuple of str, default=()
        Columns that the library drops from a frame before it predicts.

    Examples
    --------
    >>> from skshap import NameMatcher
    >>> NameMatcher().normalize_name(("price", "max"))
    'price max'
    """

    ignored_names: tuple[str, ...] = ()

    def normalize_name(self, label: Hashable) -> str:
        """Return the name that the library stores for a column label."""
        return format_label(label)

    def check_labels(self, labels: Sequence[Hashable], feature_names: Sequence[str] | None, parameter: str) -> None:
        """Raise ValueError unless the column `labels` of the table `parameter` are `feature_names`, in order."""
        if labels == feature_names:
            return
        # Numbered columns are read by position, unless the model's own names are numbers too.
        if is_numbered(labels) and not all(name.isdigit() for name in feature_names or "x"):
            return
        check_names([self.normalize_name(label) for label in labels], feature_names, parameter)


def check_names(actual: Sequence[str], expected: Sequence[str] | None, parameter: str = "X") -> None:
    """Raise ValueError if `actual` has duplicates or differs from `expected`, naming the offending columns."""
    if expected is not None and tuple(actual) == tuple(expected):
        return
    actual_set = set(actual)
    if len(actual_set) < len(actual):
        duplicates = [name for name, count in Counter(actual).items() if count > 1]
        raise ValueError(
            f"Duplicated columns: {_format_names(duplicates)}. Give each column of {parameter} its own name."
        )
    if expected is None:
        return
    expected_set = set(expected)
    mismatches = {
        "Missing columns": [name for name in expected if name not in actual_set],
        "Unexpected columns": [name for name in actual if name not in expected_set],
    }
    if not any(mismatches.values()):
        misplaced = [name for name, other in zip(actual, expected, strict=False) if name != other]
        mismatches = {"Columns out of order": misplaced}
    description = " ".join(f"{kind}: {_format_names(names)}." for kind, names in mismatches.items() if names)
    raise ValueError(
        f"{description} {parameter} must have exactly these columns, in this order: {_format_names(expected)}."
    )


def _format_names(names: Sequence[str]) -> str:
    listed = ", ".join(map(repr, names[:_MAX_LISTED_NAMES]))
    return listed if len(names) <= _MAX_LISTED_NAMES else f"{listed} and {len(names) - _MAX_LISTED_NAMES} more"
