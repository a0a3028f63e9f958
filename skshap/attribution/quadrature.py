"""Attribution indices as quadrature rules.

Let each player be known with probability t. The model's expectation is then a polynomial in t. An index is the
weighted integral over t of its derivative in one player (values) or in two players (interactions).
"""

from __future__ import annotations

import functools
import json
from importlib import resources
from typing import NamedTuple

import numpy as np

from skshap.utils.arrays import Array

# The last axis of `compute_leaf_weights`. A player's feature values come from the foreground row or the background
# row. The weight of a pair with k players from the background row is at PAIR_WEIGHT + k.
FOREGROUND_WEIGHT, BACKGROUND_WEIGHT, PAIR_WEIGHT = range(3)
LEAF_WEIGHT_COUNT = 5


class QuadratureRule(NamedTuple):
    """Each array has one entry per point."""

    points: Array
    weights: Array
    pair_factors: Array  # These multiply `weights` for an off-diagonal entry.
    radau_weight: float  # This is the weight of an additional point at t = 0.


def count_required_points(index: str, unique_depths: Array, *, is_radau: bool = False) -> Array:
    """Return the number of points that is exact for each unique depth, not counting a Radau rule's t = 0."""
    if index == "banzhaf":
        return np.ones_like(unique_depths)
    return np.maximum((unique_depths + (not is_radau)) // 2, 1)


@functools.cache
def _read_stored_rules() -> dict[str, list[list[list[float]]]]:
    return json.loads(resources.files("skshap.attribution").joinpath("gauss_rules.json").read_bytes())


def find_roots(point_count: int, *, is_radau: bool) -> tuple[Array, Array]:
    """Return SciPy's roots and weights on [-1, 1]. Small rules are stored, since importing SciPy is slow."""
    stored_rules = _read_stored_rules()["radau" if is_radau else "legendre"]
    if 0 < point_count <= len(stored_rules):
        roots, weights = stored_rules[point_count - 1]
        return np.array(roots), np.array(weights)
    from scipy.special import roots_jacobi, roots_legendre

    return roots_jacobi(point_count, 0, 1) if is_radau else roots_legendre(point_count)


@functools.cache
def compute_rule(index: str, point_count: int, *, is_radau: bool = False) -> QuadratureRule:
    """Return the Gauss-Legendre or Gauss-Radau rule on [0, 1]. The one-point Legendre rule gives Banzhaf values."""
    roots, weights = find_roots(point_count, is_radau=is_radau)
    points = (roots + 1) / 2
    return QuadratureRule(
        points=points,
        weights=weights / (2 + 2 * roots * is_radau),
        pair_factors=1 - points if index == "taylor" else np.full(point_count, 0.5),
        radau_weight=is_radau / (point_count + 1) ** 2,
    )


def compute_leaf_weights(index: str, max_unique_depth: int) -> Array:
    """Return the fraction of a leaf's value that goes to a player or a pair, as (b, a, LEAF_WEIGHT_COUNT).

    The leaf requires b players from the foreground row and a players from the background row, so it is reached with
    probability t^b (1 - t)^a.
    """
    t, weights, pair_factors, _ = compute_rule(index, int(count_required_points(index, np.array(max_unique_depth))))
    counts = np.arange(max_unique_depth + 1)[:, None]

    def integrate_derivative(foreground_order: int, background_order: int, factors: Array | float) -> Array:
        known = t ** np.maximum(counts - foreground_order, 0)
        unknown = (1 - t) ** np.maximum(counts - background_order, 0)
        return (-1) ** background_order * (known * weights * factors) @ unknown.T

    player_weights = [integrate_derivative(1, 0, 1.0), integrate_derivative(0, 1, 1.0)]
    pair_weights = [integrate_derivative(2 - order, order, pair_factors) for order in range(3)]
    return np.stack(player_weights + pair_weights, axis=-1)
