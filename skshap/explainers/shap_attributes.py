"""The attributes that shap derives from the background rows. They are computed when they are read."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from skshap.inputs.missing import is_missing
from skshap.utils.arrays import Array
from skshap.utils.tables import is_sparse


class BackgroundAttributesMixin:
    """Provides `masker` and `data_missing` for an explainer that has `data`."""

    data: Any

    @cached_property
    def masker(self) -> Any:
        """The masker that was passed, or else a `shap.maskers.Independent` of `data`; None without `data`."""
        if self.data is None:
            return None
        try:
            from shap.maskers import Independent
        except ImportError as error:
            raise AttributeError("masker is one of shap's objects, but shap is not installed. Use data.") from error
        masker = Independent(self.data, max_samples=max(self.data.shape[0], 100))
        if hasattr(self, "data_feature_names"):
            masker.feature_names = self.data_feature_names
        return masker

    @cached_property
    def data_missing(self) -> Array | None:
        """Whether each entry of `data` is missing; None without `data`."""
        if self.data is None:
            return None
        cells = self.data.toarray() if is_sparse(self.data) else self.data
        if cells.dtype.kind == "f":
            return np.isnan(cells)
        # `data` has the text "nan" for a missing value in a column of text.
        return np.vectorize(lambda cell: is_missing(cell) or cell == "nan", otypes=[bool])(cells)
