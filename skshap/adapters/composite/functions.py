"""The nonlinear functions that meta-estimators apply to their members' outputs.

Each maps a (size, ...) NumPy or CuPy array to a new array of the same shape.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from skshap.adapters.composite.grid_lookup import look_up_cells
from skshap.adapters.predictors import get_library_lock
from skshap.utils.arrays import AnyArray, Array, get_array_module, to_host

# The relative rounding error of a few float32 operations, in which libraries may evaluate these functions.
FUNCTION_PRECISION = 4e-6
_GRID_CELL_COUNT = 2**13


class Function(ABC):
    @abstractmethod
    def __call__(self, x: AnyArray) -> AnyArray: ...

    def apply_in_place(self, x: AnyArray) -> AnyArray:
        """Return the result for `x`, which may be overwritten."""
        return self(x)

    def estimate_rounding_error(self, x: Array, y: Array) -> Array:
        """Return a bound on the rounding error that the model's own evaluation has in the result `y` for `x`."""
        return FUNCTION_PRECISION * abs(y)


class Logistic(Function):
    def __call__(self, x: AnyArray) -> AnyArray:
        return self._apply_to_negated(-x)

    def apply_in_place(self, x: AnyArray) -> AnyArray:
        x *= -1.0
        return self._apply_to_negated(x)

    @np.errstate(over="ignore")
    def _apply_to_negated(self, y: AnyArray) -> AnyArray:
        xp = get_array_module(y)
        xp.exp(y, out=y)
        y += 1
        return xp.reciprocal(y, out=y)


class Softmax(Function):
    def __call__(self, x: AnyArray) -> AnyArray:
        y = x - x.max(axis=0)
        get_array_module(x).exp(y, out=y)
        y /= y.sum(axis=0)
        return y


class Softplus(Function):
    def __call__(self, x: AnyArray) -> AnyArray:
        return get_array_module(x).logaddexp(0.0, x)


class SignedSquare(Function):
    def __call__(self, x: AnyArray) -> AnyArray:
        return x * abs(x)


class Exponential(Function):
    def __call__(self, x: AnyArray) -> AnyArray:
        return get_array_module(x).exp(x)


class ExponentialMinusOne(Function):
    def __call__(self, x: AnyArray) -> AnyArray:
        return get_array_module(x).expm1(x)


FUNCTION_BY_LINK: dict[str, Function] = {
    "logistic": Logistic(),
    "softmax": Softmax(),
    "softplus": Softplus(),
    "signed_square": SignedSquare(),
    "exp": Exponential(),
    "expm1": ExponentialMinusOne(),
}


@dataclass(frozen=True)
class Normalization(Function):
    """Divides by the sum over the first axis. Where that sum is at most `max_zero`, each result is `fill_value`."""

    fill_value: float
    max_zero: float

    def __call__(self, x: AnyArray) -> AnyArray:
        xp = get_array_module(x)
        total = x.sum(axis=0)
        is_zero = total <= self.max_zero
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            y = x / total
        return xp.where(is_zero, self.fill_value, y) if is_zero.any() else y


@dataclass(frozen=True, eq=False)
class IsotonicCalibration(Function):
    """The nondecreasing piecewise linear function through (`knots`, `values`), constant beyond the outer knots.

    With `takes_log_odds`, the logistic function is applied first.
    """

    knots: Array
    values: Array
    takes_log_odds: bool

    def __call__(self, x: AnyArray) -> AnyArray:
        xp = get_array_module(x)
        y = look_up_cells(x, *self._grid)
        on_ramp = xp.flatnonzero(xp.isnan(y))
        y.put(on_ramp, self._interpolate(self._compute_scores(x.take(on_ramp))))
        return y

    def estimate_rounding_error(self, x: Array, y: Array) -> Array:
        scores = self._compute_scores(x)
        step = FUNCTION_PRECISION * abs(scores)
        return self._interpolate(scores + step) - self._interpolate(scores - step) + FUNCTION_PRECISION * y

    def _compute_scores(self, x: AnyArray) -> AnyArray:
        return Logistic()(x) if self.takes_log_odds else x

    def _interpolate(self, scores: AnyArray) -> AnyArray:
        xp = get_array_module(scores)
        return xp.interp(scores, xp.asarray(self.knots), xp.asarray(self.values))

    @cached_property
    def _grid(self) -> tuple[float, float, Array]:
        """The start and density of equal cells, and the function's value in each; NaN where it is not constant.

        Most of the function is constant, and looking up a cell is several times as fast as searching the knots.
        """
        limits = self.knots[[0, -1]]
        if self.takes_log_odds:
            limits = limits.clip(1e-15, 1 - 1e-15)
            limits = np.log(limits / (1 - limits))
        cell_width = (limits[1] - limits[0]) / (_GRID_CELL_COUNT - 3) or 1.0
        edges = limits[0] + cell_width * (np.arange(_GRID_CELL_COUNT + 1) - 1.5)
        start = float(edges[0])
        edges[[0, -1]] = -np.inf, np.inf
        # The cells are widened, since the index of a cell is rounded.
        lower = self._interpolate(self._compute_scores(edges[:-1] - cell_width / 16))
        upper = self._interpolate(self._compute_scores(edges[1:] + cell_width / 16))
        return start, float(1 / cell_width), np.where(lower == upper, lower, np.nan)


@dataclass(frozen=True)
class LogProbability(Function):
    """log(max(p, `floor`) + `shift`). A probability p of at most `max_zero` counts as zero."""

    floor: float
    shift: float
    max_zero: float

    def __call__(self, x: AnyArray) -> AnyArray:
        xp = get_array_module(x)
        return xp.log(xp.where(x > max(self.max_zero, self.floor), x, self.floor) + self.shift)


@dataclass(frozen=True)
class LogOddsClip(Function):
    """Clips `slope` * logit(p) + `intercept` to its range for p in [`epsilon`, 1 - `epsilon`]."""

    epsilon: float
    slope: float = 1.0
    intercept: float = 0.0

    def __call__(self, x: AnyArray) -> AnyArray:
        limit = abs(self.slope) * math.log(1 / self.epsilon - 1)
        return x.clip(self.intercept - limit, self.intercept + limit)

    def estimate_rounding_error(self, x: Array, y: Array) -> Array:
        # The model computes the log-odds from a rounded probability, which loses their digits near one.
        odds = np.exp((y - self.intercept) / (self.slope or 1.0))
        return 4 * abs(self.slope) * self.epsilon * (1 + odds) + FUNCTION_PRECISION * (abs(y) + abs(self.intercept))


@dataclass(frozen=True)
class InverseTransform(Function):
    """The `inverse_transform` of a target's `transformer`, which runs on the host."""

    transformer: Any

    def __call__(self, x: AnyArray) -> AnyArray:
        rows = np.array(to_host(x).reshape(len(x), -1).T)  # The transformer may write to its input.
        with get_library_lock():
            y = np.asarray(self.transformer.inverse_transform(rows), np.float64).reshape(rows.shape)
        if not np.isfinite(y).all():
            raise ValueError(
                f"The inverse_transform of the target's {type(self.transformer).__name__} is not finite at "
                f"{to_host(x).reshape(len(x), -1)[~np.isfinite(y.T)][0]:.6g}, which the regressor predicts for a row "
                "or for its combination with a background row. Explain model_output='raw' instead."
            )
        return get_array_module(x).asarray(y.T.reshape(x.shape))
