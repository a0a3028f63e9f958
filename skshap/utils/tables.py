"""Operations that work alike on arrays, sparse matrices and other containers of rows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from skshap.utils.classes import is_instance


def is_sparse(table: Any) -> bool:
    """Return whether `table` is a SciPy sparse array or matrix, without importing SciPy."""
    return is_instance(table, "scipy.sparray", "scipy.spmatrix")


def count_rows(table: Any) -> int:
    """Return the number of rows of an array, a sparse matrix, a data frame or a list."""
    return table.shape[0] if hasattr(table, "shape") else len(table)


def get_column(table: Any, index: int) -> Any:
    """Return one column of an array or a sparse matrix, as a 1-D array."""
    return table[:, [index]].toarray()[:, 0] if is_sparse(table) else table[:, index]


def concatenate_rows(tables: Sequence[Any]) -> Any:
    """Stack arrays, or sparse matrices, along the first axis. A single array is returned without a copy."""
    if not is_sparse(tables[0]):
        return tables[0] if len(tables) == 1 else np.concatenate(tables)
    import scipy.sparse

    return scipy.sparse.vstack(tables, format="csr")
