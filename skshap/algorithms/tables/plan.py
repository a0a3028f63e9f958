"""Builds the entries of some blocks of tables, on several threads."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.tables.background_entries import fill_background_entries
from skshap.algorithms.tables.cover_entries import fill_cover_entries
from skshap.algorithms.tables.indexing import add_to_histogram
from skshap.algorithms.tables.interpolation import InterpolationNode
from skshap.algorithms.tables.layout import TableLayout, partition_blocks
from skshap.attribution import Background
from skshap.compiler.quantization import FeatureQuantizer
from skshap.jit.simd import allocate_vectors
from skshap.utils.arrays import Array
from skshap.utils.threads import ForEach

# A thread fills about this much of the tables in one kernel call.
_TASK_BYTES = 2**20
_MAX_EXTRA_FEATURE_BYTES = 32 * 2**20


class TablePlan(NamedTuple):
    layout: TableLayout
    entries: Array  # The vectors of `layout.blocks`.
    interpolation_node: InterpolationNode | None  # If set, each row scales its entries by `compute_row_factors`.


class QuantizedBackground:
    """The quantized features of a background, as an iterable of (rows, features) batches.

    With `is_reused` the batches are stored, unless they would take much more memory than the background itself.
    """

    def __init__(self, quantizer: FeatureQuantizer, background: Background, *, is_reused: bool) -> None:
        self.weights = background.weights
        self._iter_batches = partial(quantizer.iter_background_batches, background)
        feature_bytes = 4 * background.row_count * quantizer.column_count
        is_stored = is_reused and feature_bytes <= background.nbytes + _MAX_EXTRA_FEATURE_BYTES
        self._batches = list(self._iter_batches()) if is_stored else None

    def __iter__(self) -> Iterator[tuple[slice, Array]]:
        return self._iter_batches() if self._batches is None else iter(self._batches)


def build_table_plan(
    problem: AttributionProblem,
    layout: TableLayout,
    background: QuantizedBackground | None,
    node: InterpolationNode | None,
    for_each: ForEach,
) -> TablePlan:
    """Fill the tables of `layout.blocks`: from the covers, or from the background under its own or `node`'s weights."""
    ensemble, index = problem.ensemble, problem.request.index
    first_entry = int(layout.blocks[0]["entry_offset"])
    vector_count = int(layout.blocks[-1]["entry_offset"]) - first_entry
    entries = allocate_vectors((vector_count,), np.float64, 8, zeroed=False)
    histogram = np.zeros(0 if background is None else vector_count)
    tasks = [
        (layout._replace(blocks=blocks), int(blocks[0]["entry_offset"]) - first_entry)
        for blocks in partition_blocks(layout.blocks, _TASK_BYTES)
    ]

    def count_rows(features: Array, weights: Array, task: tuple[TableLayout, int]) -> None:
        task_layout, offset = task
        add_to_histogram(ensemble, task_layout, features, weights, histogram[offset:])

    def fill_entries(task: tuple[TableLayout, int]) -> None:
        task_layout, offset = task
        if background is None:
            fill_cover_entries(ensemble.trees, task_layout, index, entries[offset:])
        else:
            fill_background_entries(ensemble.trees, task_layout, index, histogram[offset:], entries[offset:])

    if background is not None:
        weights = background.weights if node is None else node.weights
        for rows, features in background:
            for_each(partial(count_rows, features, weights[rows]), tasks)
    for_each(fill_entries, tasks)
    return TablePlan(layout, entries, node)
