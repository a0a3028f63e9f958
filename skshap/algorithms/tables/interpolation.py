"""Lets tables serve a nonlinear output of one margin.

The weight of a pair of rows is the link's secant slope S(a, b) between their margins. For a smooth link that matrix
has low rank. To within rounding, for every margin a that the model can give,

    S(a, b) = sum over a few *interpolation nodes* c of S(a, c) * L_c(b).

Each node has its own tables, for the background weighted by L_c(b). A row multiplies their entries by S(a, c).
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.rescaling import get_link_inputs
from skshap.attribution.links import InverseLink
from skshap.backends.base import Tile
from skshap.utils.arrays import AnyArray, Array

# The error of a slope, relative to the row's mean slope over the background.
_TOLERANCE = 2e-13
# With this many Chebyshev points per unit of the link's argument, the error between the points is of the same size.
_POINTS_PER_UNIT = 5
_MIN_POINT_COUNT = 16
_MAX_GRID_SIZE = 2**21
_MAX_NODE_COUNT = 64
_BATCH_ROWS = 4096


class InterpolationNode(NamedTuple):
    margin: Array  # (1,) c
    weights: Array  # (background rows,) L_c(b) * weight / scale. The absolute values sum to one, to fit fixed point.
    scale: float


def get_interpolation_nodes(problem: AttributionProblem) -> list[InterpolationNode]:
    """Return the nodes for the problem's link and background; an empty list if tables cannot serve that link."""
    link, margins, background = problem.inverse_link, problem.background_margins, problem.background
    if link is None or margins is None or background is None or problem.ensemble.output_count > 1:
        return []
    return problem.ensemble_cache.get_or_create(
        "interpolation nodes",
        lambda: find_interpolation_nodes(link, problem.ensemble.margin_range, margins.ravel(), background.weights),
    )


def compute_row_factors(problem: AttributionProblem, node: InterpolationNode, tile: Tile) -> AnyArray:
    """Return the (rows,) factors for the entries of a node's tables, on the tile's device."""
    assert problem.inverse_link is not None
    margins, labels, _ = get_link_inputs(problem, tile)
    slopes = problem.inverse_link.compute_secant_slopes(margins, tile.to_device(node.margin), labels, 0)
    return node.scale * slopes[0, :, 0]


@np.errstate(all="ignore")  # Slopes out of range give NaN, which never meets the tolerance.
def find_interpolation_nodes(
    link: InverseLink, margin_range: tuple[float, float], background_margins: Array, weights: Array
) -> list[InterpolationNode]:
    """Find nodes by cross approximation on a Chebyshev grid. Return an empty list if few nodes are not accurate."""
    if link.curvature_scale is None:
        return []
    ranges = margin_range, (background_margins.min(), background_margins.max())
    counts = [_MIN_POINT_COUNT + _POINTS_PER_UNIT * link.curvature_scale * (high - low) for low, high in ranges]
    if counts[0] * counts[1] > _MAX_GRID_SIZE:
        return []
    a, b = (_compute_chebyshev_points(*bounds, int(count)) for bounds, count in zip(ranges, counts, strict=True))
    # Slopes are linear in the label, so the two extreme labels represent all labels.
    grid_labels = link.get_label_range(*margin_range) if link.requires_labels else (0.0,)
    labels = np.repeat(grid_labels, len(a))[:, None]
    a = np.tile(a, len(grid_labels))[:, None]
    slopes = link.compute_secant_slopes(a, b, labels, 0)
    grid_weights = np.bincount(np.searchsorted(b[:-1], background_margins), weights, len(b))
    mean_slopes = (abs(slopes) @ grid_weights)[:, None]
    slopes /= mean_slopes
    pivot_rows, pivot_columns = _find_pivots(slopes.copy())
    if not pivot_rows:
        return []

    pivot_matrix = slopes[np.ix_(pivot_rows, pivot_columns)]
    node_weights = np.empty((len(pivot_rows), len(weights)))
    for start in range(0, len(weights), _BATCH_ROWS):
        rows = slice(start, start + _BATCH_ROWS)
        exact = link.compute_secant_slopes(a[pivot_rows], background_margins[rows], labels[pivot_rows], 0)
        node_weights[:, rows] = np.linalg.solve(pivot_matrix, exact / mean_slopes[pivot_rows]) * weights[rows]
    scales = np.array([max(abs(row).sum(), 1e-300) for row in node_weights])
    node_weights /= scales[:, None]
    return [InterpolationNode(*fields) for fields in zip(b[pivot_columns, None], node_weights, scales, strict=True)]


def _compute_chebyshev_points(low: float, high: float, count: int) -> Array:
    return low + (high - low) * (np.polynomial.chebyshev.chebpts2(count) + 1) / 2


def _find_pivots(residual: Array) -> tuple[list[int], list[int]]:
    """Return the pivots of Gaussian elimination with complete pivoting, until `residual` is within the tolerance."""
    rows: list[int] = []
    columns: list[int] = []
    for _ in range(_MAX_NODE_COUNT):
        row, column = divmod(int(abs(residual).argmax()), residual.shape[1])
        if abs(residual[row, column]) <= _TOLERANCE:
            return rows, columns
        rows.append(row)
        columns.append(column)
        residual -= np.outer(residual[:, column] / residual[row, column], residual[row])
    return [], []
