"""`RowContext`: the per-row arguments of a call besides the features."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from skshap.paths import TreePaths
from skshap.utils.arrays import AnyArray, Array


class RowContext(NamedTuple):
    """Validated host arrays with one entry per row. "Outputs" are all raw outputs of the model.

    Attributes:
        targets: (rows, outputs) numbers, for the loss of a model without classes.
        class_indices: (rows,) integer indices into `OutputRules.classes`, for the loss of a classifier.
        base_margin: (rows, outputs) numbers that replace `TreePaths.offset`.
    """

    targets: Array | None = None
    class_indices: Array | None = None
    base_margin: Array | None = None

    @property
    def is_empty(self) -> bool:
        return self.targets is None and self.class_indices is None and self.base_margin is None

    def select_rows(self, rows: slice | Array) -> RowContext:
        """Return the context of some rows."""
        if self.is_empty:
            return self
        return RowContext(*(None if array is None else array[rows] for array in self))


class LinkArguments(NamedTuple):
    """A `RowContext` in the layout of `InverseLink`: each array is (margins, rows, 1).

    Attributes:
        labels: The targets, or for a classifier 1 at the margin of each row's class and 0 elsewhere.
        margin_offset: The amount added to the margins of the row, and of each background row paired with it.
    """

    labels: Array | None = None
    margin_offset: Array | None = None

    def map_arrays(self, function: Callable[[AnyArray], AnyArray]) -> LinkArguments:
        return LinkArguments(*(None if array is None else function(array) for array in self))

    def select_rows(self, rows: slice | AnyArray) -> LinkArguments:
        return self.map_arrays(lambda array: array[:, rows])


class ContextEncoder:
    """Converts the context of a batch of rows to `LinkArguments` for the raw outputs `margin_indices`."""

    def __init__(self, paths: TreePaths, margin_indices: Array) -> None:
        self._margin_indices = margin_indices
        self._offset = paths.offset
        # A meta-estimator has a label for each of its outputs, which may differ from its margins in number.
        output_count = paths.output.count_outputs(paths.n_outputs)
        self._label_indices = margin_indices if output_count == paths.n_outputs else np.arange(output_count)
        # The single output of a binary classifier belongs to its second class.
        self._margin_classes = self._label_indices + (len(paths.output.classes or ()) - output_count)

    def encode(self, context: RowContext) -> LinkArguments:
        labels = margin_offset = None
        if context.class_indices is not None:
            labels = (context.class_indices == self._margin_classes[:, None]).astype(np.float64)[:, :, None]
        elif context.targets is not None:
            labels = context.targets.T[self._label_indices, :, None]
        if context.base_margin is not None:
            margin_offset = (context.base_margin - self._offset).T[self._margin_indices, :, None]
        return LinkArguments(labels, margin_offset)
