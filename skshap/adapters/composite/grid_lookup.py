"""Evaluates a function that is tabulated on a grid of equal cells."""

from __future__ import annotations

import numpy as np

from skshap.jit import kernel
from skshap.utils.arrays import AnyArray, Array, get_array_module


def look_up_cells(x: AnyArray, start: float, cells_per_unit: float, cell_values: Array) -> AnyArray:
    """Return the value of the cell that holds each entry of `x`. The first and the last cell are unbounded."""
    xp = get_array_module(x)
    if xp is not np:
        cells = ((x - start) * cells_per_unit).clip(0, len(cell_values) - 1)
        return xp.asarray(cell_values).take(cells.astype(np.intp))
    y = np.empty(x.shape)
    entries = np.ascontiguousarray(x, np.float64).reshape(-1)
    cell_values = cell_values.view()
    # Numba would compile separate kernels for read-only and writable input.
    entries.flags.writeable = cell_values.flags.writeable = False
    _look_up_cells(entries, start, cells_per_unit, cell_values, y.reshape(-1))
    return y


@kernel
def _look_up_cells(x: Array, start: float, cells_per_unit: float, cell_values: Array, y: Array) -> None:
    """y[i] = cell_values[the clipped cell of x[i]]. NumPy needs five passes for this, which take four times as long."""
    last_cell = len(cell_values) - 1.0
    for index in range(len(x)):
        cell = (x[index] - start) * cells_per_unit
        cell = cell if cell > 0.0 else 0.0  # This also replaces NaN.
        y[index] = cell_values[np.uint64(np.int64(cell if cell < last_cell else last_cell))]
