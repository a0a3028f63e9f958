"""Compares the margins of converted trees with a model's public prediction, using none of the code under test."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from skshap.inputs import CategoryEncoder, InputRules
from skshap.inputs.missing import is_missing
from skshap.paths import OutputRules
from skshap.utils.arrays import Array

# Libraries apply links in float32, or with approximations of that accuracy.
_LINK_PRECISION = 4e-6
# Each of these is increasing, so that it maps bounds on a margin to bounds on the prediction.
_ELEMENTWISE_LINKS: dict[str, Callable[[Array], Array]] = {
    "logistic": lambda margins: 1 / (1 + np.exp(-margins)),
    "exp": np.exp,
    "expm1": np.expm1,
    "softplus": lambda margins: np.logaddexp(0, margins),
    "signed_square": lambda margins: margins * abs(margins),
}


class Prediction(NamedTuple):
    """The (rows, outputs) `values` that the model's public `method` returned."""

    method: str
    is_margin: bool
    values: Array


class Mismatch(NamedTuple):
    """The first `row` in which the trees' `actual` outputs differ from the `expected` ones of `method`."""

    method: str
    row: int
    actual: str
    expected: str


def find_mismatch(
    margins: Array, tolerance: Array, output: OutputRules, predictions: list[Prediction]
) -> Mismatch | None:
    """Return the first disagreement of (rows, outputs) `margins`, known to within `tolerance`, with `predictions`."""
    for method, is_margin, expected in predictions:
        if method == "predict_proba" and (margins.shape[1], expected.shape[1]) == (1, 2):
            expected = expected[:, 1:]
        if is_margin or output.link == "identity":
            lower, upper = margins - tolerance, margins + tolerance
        else:
            lower, upper = _bound_prediction(output.link_scale * margins, output.link_scale * tolerance, output.link)
        if (mismatch := find_first_outside(method, lower, upper, expected)) is not None:
            return mismatch
    return None


def find_first_outside(method: str, lower: Array, upper: Array, expected: Array) -> Mismatch | None:
    """Return the first row in which the `expected` values of `method` are not between `lower` and `upper`."""
    agrees = (lower <= expected) & (expected <= upper) if expected.shape == lower.shape else np.zeros((1, 1), bool)
    if agrees.all():
        return None
    row = int(agrees.all(axis=1).argmin())
    return Mismatch(method, row, _format_row((lower[row] + upper[row]) / 2), _format_row(expected[row]))


@np.errstate(over="ignore", invalid="ignore")
def _bound_prediction(margins: Array, tolerance: Array, link: str) -> tuple[Array, Array]:
    if link == "softmax":
        weights = np.exp(margins - margins.max(axis=1, keepdims=True))
        probabilities = weights / weights.sum(axis=1, keepdims=True)
        lower, upper = probabilities * np.exp(-2 * tolerance.max()), probabilities * np.exp(2 * tolerance.max())
    else:
        lower, upper = (_ELEMENTWISE_LINKS[link](margins + sign * tolerance) for sign in (-1, 1))
    # Only an exponential keeps its relative precision near zero, down to the smallest float32.
    floor = 1e-30 if link == "exp" else 0.1
    upper = np.where(upper > np.finfo(np.float32).max, np.inf, upper)
    return lower - _LINK_PRECISION * (abs(lower) + floor), upper + _LINK_PRECISION * (abs(upper) + floor)


def _format_row(values: Array) -> str:
    return np.array2string(values.squeeze(), precision=6, threshold=6)


def build_equivalent_array(
    cells: Array, encoders: Mapping[int, CategoryEncoder], rules: InputRules, code_offset: float
) -> Array:
    """Return `cells` as the array that a library reads in the same way: numbers, with labels or codes by `rules`.

    `encoders` are those of the columns that hold labels. `code_offset` is added to their codes.
    """
    if cells.dtype.kind not in "OUS":
        return cells if encoders or cells.dtype.char in "fd" or cells.dtype.kind != "f" else cells.astype(np.float64)
    array = np.empty(cells.shape, object if rules.arrays_hold_labels and encoders else np.float64)
    for column, values in enumerate(cells.T.tolist()):
        if column not in encoders:
            array[:, column] = [np.nan if is_missing(value) else float(value) for value in values]
            continue
        labels = encoders[column].labels or ()
        values = list(map(encoders[column].normalize_label, values))
        converted: list[Any]
        if rules.arrays_hold_labels:
            converted = [
                np.nan if is_missing(value) and not (value is None and None in labels) else value for value in values
            ]
        else:
            code_by_label = {label: code + code_offset for code, label in enumerate(labels)}
            converted = [code_by_label.get(value, np.nan) for value in values]
        array[:, column] = np.fromiter(converted, object, len(converted))
    return array
