"""The subclass of `shap.Explanation` that explainers return. Importing this module imports shap."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import shap

from skshap.explainers.explanation_metadata import ExplanationMetadata, slice_row_index
from skshap.utils.fixes import replace_explanation_data

_FIELD_NAMES = tuple(inspect.signature(shap.Explanation).parameters)


class Explanation(shap.Explanation):
    """A `shap.Explanation` that keeps its `index` and `metadata` when it is sliced or copied.

    The index is not stored as `instance_names`, because shap would then read `explanation[0]` as the label 0.
    """

    def __init__(
        self,
        values: Any,
        base_values: Any = None,
        data: Any = None,
        *args: Any,
        index: Any = None,
        metadata: ExplanationMetadata | None = None,
        **kwargs: Any,
    ) -> None:
        # shap inspects each cell of an array of objects, which takes several times as long as explaining its row.
        has_objects = isinstance(data, np.ndarray) and data.dtype == object and data.ndim == 2
        super().__init__(values, base_values, np.broadcast_to(0, data.shape) if has_objects else data, *args, **kwargs)
        if has_objects:
            replace_explanation_data(self, data)
        self._index = index
        self._metadata = metadata
        self._has_row_axis = index is not None and data.ndim == 2 and self.shape[:2] == data.shape

    @property
    def index(self) -> Any:
        """The pandas index of the rows, or else their positions in X; None after a reduction over the rows."""
        if self._index is None or any(operation.collapsed_instances for operation in self.op_history):
            return None
        # `values` may have been assigned an array with other rows.
        return None if self._has_row_axis and self.shape[:1] != (len(self._index),) else self._index

    @property
    def metadata(self) -> ExplanationMetadata | None:
        """The meaning of the values; None after any operation on them other than slicing."""
        is_unchanged = all(operation.name in ("__getitem__", "sample") for operation in self.op_history)
        return self._metadata if is_unchanged else None

    def __copy__(self) -> Explanation:
        duplicate = type(self)(**{name: getattr(self, name) for name in _FIELD_NAMES})
        duplicate.op_history = list(self.op_history)
        duplicate._index = self._index
        duplicate._metadata = self._metadata
        duplicate._has_row_axis = self._has_row_axis
        return duplicate

    def __getitem__(self, item: Any) -> Explanation:
        result = super().__getitem__(item)
        result._index = self.index
        if self._has_row_axis and result._index is not None:
            # shap records the keys after it has resolved operation chains and names.
            (keys,) = result.op_history[-1].args
            if keys[0] is Ellipsis and len(keys) > len(self.shape):
                keys = keys[1:]
            result._index = slice_row_index(self._index, slice(None) if keys[0] is Ellipsis else keys[0])
            result._has_row_axis = not isinstance(keys[0], int)
        return result
