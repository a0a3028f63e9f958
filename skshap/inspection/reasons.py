"""Reason codes: the features that contribute most to each row."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, Literal

import numpy as np

from skshap.explainers.options import check_choice, check_positive_integer
from skshap.explainers.players import find_feature_indices
from skshap.explainers.tables import Table, create_table
from skshap.inspection.cells import find_missing_cells, holds_numbers
from skshap.inspection.output_selection import select_output
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance

_SCORE_FUNCTIONS = {"both": np.abs, "positive": np.positive, "negative": np.negative}
# Up to this many ranks, one scan for each is faster than sorting.
_MAX_SCANNED_RANKS = 5
_MIN_SPURIOUS_LENGTH = 15
_MISSING_TEXTS = frozenset(["nan", "NaN", "NaT", "None", "<NA>"])
_COLUMN_NAMES = ("row", "index", "output", "rank", "feature", "value", "contribution", "base_value", "prediction")


def top_reasons(
    explanation: Any,
    k: int = 3,
    *,
    direction: Literal["both", "positive", "negative"] = "both",
    exclude: str | int | Iterable[Hashable] | None = None,
    output: Any = None,
) -> Table:
    """List the `k` features that contribute most to each row, in a table that can be stored and joined.

    A feature whose contribution is zero is not a reason, so a row may have fewer than `k`.

    Parameters
    ----------
    explanation : shap.Explanation
        The result of calling an explainer, or a slice of it.
    k : int, default=3
        The maximum number of reasons per row.
    direction : {"both", "positive", "negative"}, default="both"
        "both" ranks by absolute value. The others keep only the contributions of that sign.
    exclude : feature or list of features, optional
        Features that are never a reason, by name or else by index. They still count in `prediction`.
    output : class label, int, "predicted" or array-like of shape (n,), optional
        The output to give reasons for: a label or else an index, one label per row, or "predicted" for each row's
        class with the largest output. The default is the only output, or the second of two classes.

    Returns
    -------
    pandas.DataFrame
        One row per reason. If pandas is not installed, a NumPy record array. The columns are:

        - `row`: the row's position in `explanation`.
        - `index`: its label in the index of a pandas frame, or else its position in the explained table. Labels of
          mixed types are text. So are those of a MultiIndex, whose levels follow as columns under their own names,
          or as `index_0`, `index_1`, ... if a name is missing or taken.
        - `output`: the label of the output, if `output` is given.
        - `rank`, `feature` and `contribution`: the reason, from rank 1.
        - `value`: the feature's value. It is numeric if every feature is, and otherwise text.
        - `base_value` and `prediction`: the row's base value, and that plus all its contributions. `prediction` is
          NaN if features were sliced off `explanation`.

    Raises
    ------
    TypeError
        If `explanation` lacks `values` or `data`.
    ValueError
        If a parameter is invalid, or `explanation` holds interactions, or has several outputs and `output` is None.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from skshap import TreeShapExplainer, top_reasons
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> explainer = TreeShapExplainer(DecisionTreeRegressor().fit(X, [0, 1, 4, 5]), feature_names=["debt", "age"])
    >>> top_reasons(explainer([[1, 0]]), k=2)
       row  index  rank feature  value  contribution  base_value  prediction
    0    0      0     1    debt      1           2.0         2.5         4.0
    1    0      0     2     age      0          -0.5         2.5         4.0
    """
    check_positive_integer("k", k)
    check_choice("direction", direction, _SCORE_FUNCTIONS)
    selected = select_output(explanation, output)
    scores = _SCORE_FUNCTIONS[direction](selected.values)
    if exclude is not None:
        keys = [exclude] if isinstance(exclude, str) or not isinstance(exclude, Iterable) else exclude
        scores[:, find_feature_indices(selected.feature_names, keys, "exclude")] = 0
    row_indices, rank_indices, feature_indices = _rank_positive_scores(scores, k)
    columns = {"row": row_indices, **_create_index_columns(explanation, len(scores), row_indices)}
    if selected.labels is not None:
        columns["output"] = selected.labels[row_indices]
    columns |= {
        "rank": rank_indices + 1,
        "feature": np.array(selected.feature_names, object)[feature_indices],
        "value": _create_value_column(selected.data, row_indices, feature_indices),
        "contribution": selected.values[row_indices, feature_indices],
        "base_value": selected.base_values[row_indices],
        "prediction": selected.predictions[row_indices],
    }
    return create_table(columns)


def _rank_positive_scores(scores: Array, k: int) -> tuple[Array, Array, Array]:
    """Return the row, the rank and the feature of each row's `k` largest positive scores. `scores` is overwritten."""
    rows = np.arange(len(scores))
    rank_count = min(k, scores.shape[1])
    if rank_count > _MAX_SCANNED_RANKS:
        features = np.argsort(-scores, axis=1, kind="stable")[:, :k]
        is_positive = scores[rows[:, None], features] > 0
    else:
        features = np.empty((len(scores), rank_count), np.intp)
        is_positive = np.empty(features.shape, bool)
        for rank in range(rank_count):
            features[:, rank] = best = scores.argmax(axis=1)
            is_positive[:, rank] = scores[rows, best] > 0
            scores[rows, best] = 0
    row_indices, rank_indices = np.nonzero(is_positive)
    return row_indices, rank_indices, features[is_positive]


def _create_index_columns(explanation: Any, row_count: int, row_indices: Array) -> dict[str, Any]:
    """Return the columns that identify the rows `row_indices`. Each has a single type, as Parquet requires."""
    index = getattr(explanation, "index", None)
    if index is None or len(index) != row_count:
        return {"index": row_indices}
    columns = {"index": _convert_mixed_labels(index)[row_indices]}
    if is_instance(index, "pandas.MultiIndex"):
        for level, name in enumerate(index.names):
            is_usable = isinstance(name, str) and name not in _COLUMN_NAMES and index.names.count(name) == 1
            labels = _convert_mixed_labels(index.get_level_values(level))
            columns[name if is_usable else f"index_{level}"] = labels[row_indices]
    return columns


def _convert_mixed_labels(index: Any) -> Any:
    """Return a pandas index of tuples or of labels of several types as text, and any other `index` unchanged."""
    if getattr(index, "inferred_type", "") not in ("mixed", "mixed-integer"):
        return index
    return _convert_to_text(index.to_numpy())


def _create_value_column(data: Any, row_indices: Array, feature_indices: Array) -> Array:
    """Return the cells of `data` at the given indices. Their type depends on all of `data`, not only on those cells."""
    cells = np.asarray(data[row_indices, feature_indices]).ravel() if len(row_indices) else np.empty(0, data.dtype)
    if data.dtype.kind in "fiub":
        return cells
    if holds_numbers(data[:1]) and holds_numbers(data):  # The first row usually decides.
        return cells.astype(np.float64)
    return _convert_to_text(cells)


def _convert_to_text(values: Array) -> Array:
    """Return `values` as an array of strings, with None for each missing one."""
    texts = np.fromiter(map(str, values), object, len(values))
    # `Explanation.data` holds a float32 as a float64, whose text has spurious digits.
    for index in np.flatnonzero(np.fromiter(map(len, texts), np.intp, len(texts)) >= _MIN_SPURIOUS_LENGTH):
        value = values[index]
        if isinstance(value, float) and abs(value) < 1e38 and float(np.float32(value)) == value:
            texts[index] = str(np.float32(value))
    # Testing each value would take longer than converting it.
    candidates = np.flatnonzero(np.fromiter(map(_MISSING_TEXTS.__contains__, texts), bool, len(texts)))
    texts[candidates[find_missing_cells(values[candidates])]] = None
    return texts
