"""How CatBoost identifies columns and category labels."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

import numpy as np

from skshap.adapters.catboost.cityhash import hash_label
from skshap.inputs import CategoryEncoder, NameMatcher
from skshap.inputs.categories import Labels
from skshap.inputs.missing import is_missing
from skshap.inputs.names import is_numbered


@dataclass(frozen=True)
class StrMatcher(NameMatcher):
    """CatBoost stores `str(label)`, also for the tuples of a MultiIndex.

    After `drop_unused_features` only some columns have names. `known_names` then has their (column, name) pairs.
    """

    known_names: tuple[tuple[int, str], ...] = ()

    def normalize_name(self, label: Hashable) -> str:
        return str(label)

    def check_labels(self, labels: Sequence[Hashable], feature_names: Sequence[str] | None, parameter: str) -> None:
        if self.known_names and not is_numbered(labels):
            name_by_column = {**dict(enumerate(map(str, labels))), **dict(self.known_names)}
            feature_names = [name_by_column[column] for column in sorted(name_by_column)]
        super().check_labels(labels, feature_names, parameter)


@dataclass(frozen=True)
class HashEncoder(CategoryEncoder):
    """`labels` holds the hash of each label's text, which is all that CatBoost stores."""

    def encode_label(self, label: Any, column_name: str) -> float:
        return self.code_by_label.get(hash_label(convert_to_bytes(label, column_name)), np.nan)

    def list_probe_labels(self) -> Labels:
        """The labels cannot be recovered from their hashes, so the most common ones are tried."""
        return tuple("0123456789")


def convert_to_bytes(label: Any, column_name: str) -> bytes:
    """Return the text that CatBoost hashes. For an integer of any type, booleans included, that is its digits."""
    if isinstance(label, str):
        return str.encode(label)
    if isinstance(label, Integral | np.bool_):
        return b"%d" % int(label)
    if isinstance(label, bytes):
        return bytes(label)
    if is_missing(label):
        raise ValueError(f"Found a missing value in {column_name}; this model needs a label in every row.")
    description = "the real number" if isinstance(label, Real) else "the value"
    raise ValueError(f"Found {description} {label!r} in {column_name}; this model's labels are text or integers.")
