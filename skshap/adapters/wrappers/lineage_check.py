"""Tests a traced lineage on the user's rows, and reports where tracing stops.

A row that takes some columns from one row and the others from a second must give each traced feature the value that it
has in the row that supplied its column. Mixing by each bit of the column index separates every pair of columns, so the
number of mixed rows is logarithmic in the column count.
"""

from __future__ import annotations

import os
import reprlib
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np

from skshap.adapters.wrappers.preprocessing import Player, Preprocessing
from skshap.errors import SelfCheckError
from skshap.inputs import RowReader, is_frame
from skshap.utils.arrays import Array
from skshap.utils.tables import is_sparse

_MAX_SAMPLE_ROWS = 16
# A float32 matrix product may round differently at another row index. The tolerance is relative to a feature's range.
_TOLERANCE = 1e-4
_PACKAGE_DIRECTORY = f"{Path(__file__).parents[2]}{os.sep}"


def warn_if_untraced(preprocessing: Preprocessing, players: Sequence[Player]) -> None:
    """Warn, once for each `preprocessing`, if some of `players` are the outputs of a step instead of input columns."""
    untraced = [player for player in players if player.untraced_step]
    if not untraced or preprocessing.has_warned:
        return
    class_names = " and ".join(dict.fromkeys(str(player.untraced_step) for player in untraced))
    warnings.warn(
        f"Tracing to the input columns stops at {class_names}, so {reprlib.repr([each.name for each in untraced])} "
        "are explained as columns of their own. If each output of the step comes from one input column, declare that "
        "with skshap.register_transformer. If it mixes columns, apply it to one column at a time, or pass "
        "feature_groups=None to explain the final model's columns without this warning.",
        skip_file_prefixes=(_PACKAGE_DIRECTORY,),
    )
    preprocessing.has_warned = True


def is_check_due(preprocessing: Preprocessing, reader: RowReader) -> bool:
    """Return whether `reader` has at least twice as many sample rows as any earlier check, and several columns."""
    return reader.column_count > 1 and min(reader.row_count, _MAX_SAMPLE_ROWS) >= 2 * preprocessing.checked_row_count


def check_lineage(
    preprocessing: Preprocessing,
    players: Sequence[Player],
    reader: RowReader,
    create_reader: Callable[[Any], RowReader],
) -> None:
    """Raise `SelfCheckError` if a feature of `players` changes with a column of `reader` other than its own."""
    player_by_feature = {
        feature: player
        for player in players
        if player.input_index is not None and not player.untraced_step
        for feature in player.feature_indices
    }
    matrix_columns = np.flatnonzero(np.isin(reader.columns, list(player_by_feature)))
    owners = [player_by_feature[feature] for feature in reader.columns[matrix_columns].tolist()]
    sample_count = min(reader.row_count, _MAX_SAMPLE_ROWS)
    sample = reader.take_native_rows(np.linspace(0, reader.row_count - 1, sample_count).astype(np.intp))
    # Block 0 is the sample, block 1 the sample shifted by one row, and each other block is a mixture of those two.
    bits = np.arange((reader.column_count - 1).bit_length())[:, None]
    shifts = np.arange(reader.column_count) >> bits & 1
    shifts = np.vstack([np.zeros_like(shifts[0]), np.ones_like(shifts[0]), shifts])
    blocks = (np.arange(sample_count)[:, None] + shifts[:, None]) % sample_count
    is_shifted = shifts[:, None, np.array([player.input_index for player in owners], np.intp)] == 1

    def find_mismatches(tables: Sequence[Array]) -> Array:
        matrices = [create_reader(_gather_cells(sample, row_indices)).read_host_matrix() for row_indices in tables]
        actual = np.concatenate(matrices)[:, matrix_columns].reshape(len(blocks), sample_count, len(owners))
        tolerance = _TOLERANCE * abs(np.nan_to_num(actual[0], posinf=0, neginf=0)).max(axis=0)
        is_equal = np.isclose(actual, np.where(is_shifted, actual[1], actual[0]), 0, tolerance, equal_nan=True)
        return np.flatnonzero(~is_equal.all(axis=(0, 1)))

    try:
        mismatches = find_mismatches([np.concatenate(blocks)])
        if len(mismatches):  # A step that reads other rows of its own column needs each block as a table of its own.
            mismatches = find_mismatches(list(blocks))
    except Exception:  # A step may reject mixed rows with any exception. Invalid rows raise when they are explained.
        return
    if len(mismatches):
        raise SelfCheckError(
            f"A feature that is traced to the column {owners[mismatches[0]].name!r} changes with another column of "
            f"{reader.parameter}, so the explanation would be wrong. Declare the right lineage of "
            f"{' or '.join(preprocessing.checked_classes)} with skshap.register_transformer, or pass "
            "feature_groups=None to explain the final model's columns."
        )
    preprocessing.checked_row_count = sample_count


def _gather_cells(table: Any, row_indices: Array) -> Any:
    """Return the table whose cell (i, j) is the cell (`row_indices[i, j]`, j) of `table`, with the same dtypes."""
    if is_sparse(table):
        return type(table)(_gather_cells(table.toarray(), row_indices))
    if not is_frame(table):
        return np.take_along_axis(table, row_indices, axis=0)
    if nw.dependencies.is_pandas_dataframe(table):
        import pandas

        columns = [
            column.iloc[rows].reset_index(drop=True)
            for (_, column), rows in zip(table.items(), row_indices.T, strict=True)
        ]
        return pandas.concat(columns, axis=1).set_axis(table.columns, axis=1)
    frame = nw.from_native(table, eager_only=True)
    series = [column[rows.tolist()] for column, rows in zip(frame.iter_columns(), row_indices.T, strict=True)]
    return nw.from_dict({column.name: column for column in series}).to_native()
