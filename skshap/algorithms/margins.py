"""The margins of rows, computed on the back end that holds them. A row's Saabas values sum to its margin."""

from __future__ import annotations

import numpy as np

from skshap.algorithms.cost_model import get_cost_coefficients
from skshap.algorithms.saabas.algorithm import build_saabas_plan, count_saabas_points
from skshap.attribution import Background, RowContext
from skshap.backends.base import NEVER_CANCELLED, Backend, RunContext, Stage, Tile, TileLayout
from skshap.backends.cpu import CPU
from skshap.compiler import CompiledEnsemble
from skshap.compiler.projection import OutputTerm, build_value_projection
from skshap.utils.arrays import AnyArray, Array
from skshap.utils.cache import CacheScope


def compute_tile_margins(ensemble: CompiledEnsemble, ensemble_cache: CacheScope, tile: Tile) -> AnyArray:
    """Return the margins of a tile's rows as (outputs, rows, 1) on its device."""
    centered_margins = tile.evaluate(*_get_margin_stage(ensemble, ensemble_cache, tile.backend))
    return (centered_margins + tile.to_device(ensemble.mean)).T[:, :, None]


def compute_background_margins(ensemble: CompiledEnsemble, ensemble_cache: CacheScope, background: Background) -> Array:
    """Return the margins of the background rows as (outputs, 1, rows) on the host."""
    margins = np.empty((ensemble.output_count, 1, background.row_count))
    layout, stage = _get_margin_stage(ensemble, ensemble_cache, CPU)
    run = RunContext(layout, background.row_count, NEVER_CANCELLED)
    tiling = CPU.choose_tiling(layout, background.row_count, 1, is_device_input=False, is_reduction=False)
    for rows in background.iter_slices(min(tiling.tile_rows, background.max_batch_rows)):
        tile = CPU.create_tile(run, background.read(rows), RowContext())
        tile.run(stage)
        centered_margins = np.zeros((tile.row_count, ensemble.output_count))
        tile.write_result(centered_margins)
        margins[:, 0, rows] = (centered_margins + ensemble.mean).T
    return margins


def _get_margin_stage(ensemble: CompiledEnsemble, cache: CacheScope, backend: Backend) -> tuple[TileLayout, Stage]:
    def create_margin_stage() -> tuple[TileLayout, Stage]:
        plan = build_saabas_plan(ensemble, cache)
        terms = [OutputTerm(output, output) for output in range(ensemble.output_count)]
        # The projection sums all players, as if they were one.
        projection = build_value_projection(ensemble, terms, np.zeros_like(ensemble.accumulator_players), 1)
        coefficients = get_cost_coefficients(CPU.profile)
        row_seconds = count_saabas_points(ensemble) * coefficients.quadrature_point + coefficients.io_entry
        accumulator_count = len(ensemble.accumulator_players) + 1
        layout = TileLayout(ensemble, projection, accumulator_count, plan.tile_options, row_seconds, cache)
        return layout, plan.steps[0].create_stage(backend)

    return cache.get_or_create(("margin stage", backend), create_margin_stage)
