"""Statistics of the values over all rows of a table in memory or of a Dask collection, without holding the values."""

from __future__ import annotations

import functools
import math
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from skshap.attribution import AttributionRequest
from skshap.backends.moments import MEAN, MOMENT_COUNT, merge_moments
from skshap.engine import ExecutionOptions
from skshap.engine.engine import check_result_fits
from skshap.engine.reducers import MomentReducer, SumReducer
from skshap.explainers import dask
from skshap.explainers.cohorts import (
    Cohorts,
    concatenate_labels,
    factorize_labels,
    is_column_key,
    read_rows_and_cohorts,
)
from skshap.explainers.core import ExplainerCore
from skshap.explainers.dask_collections import compute_if_dask, get_table_metadata, is_dask_collection
from skshap.inputs import RowReader
from skshap.utils.arrays import AnyArray, Array, get_array_module


class AbsoluteSums(NamedTuple):
    """The sums over `row_count` rows of the absolute values at `positions` of a row's flattened result."""

    row_count: int
    positions: Array
    sums: AnyArray


class CohortMoments(NamedTuple):
    """For each of the sorted `labels`, its row count and its (MOMENT_COUNT, entries) moments."""

    name: Hashable
    labels: Any
    counts: Array
    moments: Array


def compute_absolute_sums(
    core: ExplainerCore, X: Any, y: Any, reader: RowReader, request: AttributionRequest, execution: ExecutionOptions
) -> AbsoluteSums:
    """Return the sums over the rows of `X`. `reader` reads `get_table_metadata(X)`."""
    if is_dask_collection(X):
        task = dask.create_partition_task(core, request, execution)
        result = dask.reduce_partitions(_sum_partition, _merge_sums, task, X, y)
    else:
        result = _sum_rows(core, reader, y, request, execution)
    if not result.row_count:
        raise ValueError("Importances are means over the rows, but X has none.")
    return result


def _sum_rows(
    core: ExplainerCore, reader: RowReader, y: Any, request: AttributionRequest, execution: ExecutionOptions
) -> AbsoluteSums:
    reducer = SumReducer(is_absolute=True)
    core.reduce_values(reader, request, y, execution, reducer)
    return AbsoluteSums(reader.row_count, reducer.positions, reducer.sums)


def _sum_partition(task: dask.PartitionTask, X: Any, y: Any = None) -> AbsoluteSums:
    reader = task.core.create_reader(X)
    task.reject_partition_codes(reader)
    return _sum_rows(task.core, reader, dask.align_index(y, X), task.request, task.execution)


def _merge_sums(*parts: AbsoluteSums) -> AbsoluteSums:
    # The positions depend on the algorithm, which each partition selects for its own row count.
    positions = np.unique(np.concatenate([part.positions for part in parts]))
    sums = get_array_module(parts[0].sums).zeros(len(positions))
    for part in parts:
        sums[positions.searchsorted(part.positions)] += part.sums
    return AbsoluteSums(sum(part.row_count for part in parts), positions, sums)


def compute_cohort_moments(
    core: ExplainerCore, X: Any, y: Any, by: Any, execution: ExecutionOptions
) -> tuple[RowReader, CohortMoments]:
    """Return the reader of `get_table_metadata(X)`, and the moments of the values of `X` for each cohort of `by`."""
    is_distributed = is_dask_collection(X)
    column_key = by if is_column_key(by) else None
    reader, cohorts = read_rows_and_cohorts(
        core, get_table_metadata(X), column_key if is_distributed else compute_if_dask(by)
    )
    request = core.create_request(reader)
    if is_distributed:
        task = dask.create_partition_task(core, request, execution)
        reduce = functools.partial(_compute_partition_moments, by=column_key)
        result = dask.reduce_partitions(reduce, _merge_moments, task, X, y, by if column_key is None else None)
    else:
        result = _compute_moments(core, reader, y, cohorts, request, execution)
    if not len(result.labels):
        raise ValueError("A summary has statistics over the rows, but X has none.")
    return reader, result


def _compute_moments(
    core: ExplainerCore,
    reader: RowReader,
    y: Any,
    cohorts: Cohorts,
    request: AttributionRequest,
    execution: ExecutionOptions,
) -> CohortMoments:
    shape = (len(cohorts.labels), MOMENT_COUNT, math.prod(request.shape))
    check_result_fits(shape, "float64", None)
    reducer = MomentReducer(cohorts.indices, len(cohorts.labels))
    core.reduce_values(reader, request, y, execution, reducer)
    moments = np.zeros(shape)
    moments[:, :, reducer.positions] = reducer.moments
    if core.outputs.complement_total is not None:
        moments[:, MEAN] = 0.0 - moments[:, MEAN]
    return CohortMoments(cohorts.name, cohorts.labels, reducer.counts, moments)


def _compute_partition_moments(task: dask.PartitionTask, X: Any, y: Any = None, by: Any = None) -> CohortMoments:
    reader, cohorts = read_rows_and_cohorts(task.core, X, dask.align_index(by, X))
    task.reject_partition_codes(reader)
    return _compute_moments(task.core, reader, dask.align_index(y, X), cohorts, task.request, task.execution)


def _merge_moments(*parts: CohortMoments) -> CohortMoments:
    cohorts = factorize_labels(concatenate_labels([part.labels for part in parts]))
    counts = np.zeros(len(cohorts.labels), np.int64)
    moments = np.zeros((len(counts), *parts[0].moments.shape[1:]))
    added_counts = np.concatenate([part.counts for part in parts])
    added_moments = np.concatenate([part.moments for part in parts])
    merge_moments(counts, moments, cohorts.indices.astype(np.int64), added_counts, added_moments)
    return CohortMoments(parts[0].name, cohorts.labels, counts, moments)
