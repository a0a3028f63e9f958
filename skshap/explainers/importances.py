"""Mean absolute values, of a table in memory or of a Dask collection."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from skshap.attribution import AttributionRequest
from skshap.backends.devices import use_device
from skshap.engine import ExecutionOptions
from skshap.engine.engine import check_result_fits
from skshap.engine.reducers import unpack_entries
from skshap.explainers.core import ExplainerCore
from skshap.explainers.dask_collections import get_table_metadata
from skshap.explainers.statistics import compute_absolute_sums
from skshap.inputs import RowReader
from skshap.inputs.reader import compute_batch_rows
from skshap.utils.arrays import AnyArray, Array, to_host


def compute_mean_absolute_values(
    core: ExplainerCore, X: Any, y: Any, reader: RowReader, request: AttributionRequest, execution: ExecutionOptions
) -> AnyArray:
    """Return the means over the rows of `X`, of the shape `request.shape`. `reader` reads `get_table_metadata(X)`."""
    check_result_fits(request.shape, "float64", reader.device)
    row_count, positions, sums = compute_absolute_sums(core, X, y, reader, request, execution)
    with use_device(reader.device):
        return unpack_entries(positions, sums / row_count, request.shape)


def average_absolute_values(values: AnyArray) -> AnyArray:
    """Return the mean absolute value over the first axis, without a temporary copy of `values`."""
    batch_rows = compute_batch_rows(values[0].size)
    batches = (values[start : start + batch_rows] for start in range(0, len(values), batch_rows))
    return sum(abs(batch).sum(axis=0, dtype=np.float64) for batch in batches) / len(values)


def compute_feature_importances(core: ExplainerCore, X: Any, y: Any, execution: ExecutionOptions) -> Array:
    """Return each player's mean absolute value on `X`, averaged over the outputs in the table of `transform`."""
    reader = core.create_reader(get_table_metadata(X))
    means = compute_mean_absolute_values(core, X, y, reader, core.create_table_request(reader), execution)
    return to_host(means).mean(axis=1)


@dataclass(frozen=True, eq=False)
class FitImportances:
    """The feature importances on the rows given to `fit`, with what is needed to compute them again.

    Attributes:
        values: The (players,) importances.
        core: The core that `values` were computed with.
        X: A reference to the rows; None after unpickling.
        y: A reference to their labels.
    """

    values: Array
    core: ExplainerCore
    X: Any
    y: Any

    def recompute(self, core: ExplainerCore, execution: ExecutionOptions) -> FitImportances | None:
        """Return the importances under a new `core`, or None if the rows are gone or were modified after `fit`."""
        if self.X is None:
            return None
        # The rows were not copied. They count as unmodified if they still give the stored values.
        previous_values = compute_feature_importances(self.core, self.X, self.y, execution)
        tolerance = 1e-9 if self.core.options.dtype == "float64" else 1e-5
        if not np.allclose(previous_values, self.values, rtol=0, atol=tolerance * self.values.max(initial=0)):
            return None
        return replace(self, values=compute_feature_importances(core, self.X, self.y, execution), core=core)
