"""The inputs of the secant slopes by which margin values are rescaled to a nonlinear output."""

from __future__ import annotations

from typing import NamedTuple

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.margins import compute_tile_margins
from skshap.backends.base import Tile
from skshap.utils.arrays import AnyArray


class LinkInputs(NamedTuple):
    """Arrays of shape (compiled outputs, rows, 1) on a tile's device. See `LinkArguments` for the last two."""

    margins: AnyArray
    labels: AnyArray | None
    margin_offset: AnyArray | None


def get_link_inputs(problem: AttributionProblem, tile: Tile) -> LinkInputs:
    """Return the margins, labels and margin offsets of a tile's rows. They are computed once per tile."""
    if tile.stage_state is None:
        margins = compute_tile_margins(problem.ensemble, problem.ensemble_cache, tile)
        arguments = problem.context_encoder.encode(tile.context)
        tile.stage_state = LinkInputs(margins, *arguments.map_arrays(tile.to_device))
    return tile.stage_state
