"""`DerivedFeatures`: features that a model library computes from the input columns before it applies its trees."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from skshap.utils.arrays import Array


class DerivedFeatures(ABC):
    """The features that follow the input columns in a model's splits.

    Attributes:
        column_sets: For each derived feature, the input columns among which its contribution is divided.
        input_sets: For each derived feature, all input columns that its value depends on.
        description: The features and the library that computes them, as error messages name them.
    """

    column_sets: tuple[tuple[int, ...], ...]
    input_sets: tuple[tuple[int, ...], ...]
    description: str

    @abstractmethod
    def create_reader(self, X: Any, rules: Any, columns: Array, parameter: str, names: Sequence[str] | None) -> Any:
        """Return the `RowReader` of the input and derived features `columns`. See `skshap.inputs.create_reader`."""
