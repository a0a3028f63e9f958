"""Explains Dask arrays and data frames: one task per partition, with the explainer's state as one shared key."""

from __future__ import annotations

import uuid
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skshap.attribution import AttributionRequest, RowContext
from skshap.engine import ExecutionOptions
from skshap.explainers.core import ExplainerCore
from skshap.explainers.dask_collections import get_table_metadata, is_dask_collection, is_dask_frame
from skshap.explainers.outputs import flatten_to_table, squeeze_result
from skshap.inputs import RowReader
from skshap.utils.arrays import AnyArray, Array, to_host
from skshap.utils.classes import is_instance

_REDUCTION_FAN_IN = 4


@dataclass(frozen=True, eq=False)
class PartitionTask:
    """One request, as a worker applies it to a partition. Each method takes a partition's X, y and base_margin."""

    core: ExplainerCore
    request: AttributionRequest
    execution: ExecutionOptions
    check_additivity: bool = True

    def compute_values(self, X: Any, y: Any = None, base_margin: Any = None) -> AnyArray:
        return squeeze_result(self._compute_all_axes(X, y, base_margin))

    def compute_table(self, X: Any, y: Any = None, base_margin: Any = None) -> AnyArray:
        return flatten_to_table(self._compute_all_axes(X, y, base_margin))

    def compute_frame(self, X: Any, y: Any = None, base_margin: Any = None) -> Any:
        names = self.core.list_table_names(self.core.list_player_names(self.core.create_reader(X)))
        return type(X)(to_host(self.compute_table(X, y, base_margin)), index=X.index, columns=names)

    def compute_base_values(self, X: Any, y: Any = None, base_margin: Any = None) -> Array:
        reader, context = self._read_partition(X, y, base_margin)
        return squeeze_result(self.core.compute_base_values(reader, self.request, context))

    def _compute_all_axes(self, X: Any, y: Any, base_margin: Any) -> AnyArray:
        reader, context = self._read_partition(X, y, base_margin)
        return self.core.compute_values(reader, self.request, context, self.execution, self.check_additivity)

    def _read_partition(self, X: Any, y: Any, base_margin: Any) -> tuple[RowReader, RowContext]:
        reader = self.core.create_reader(X)
        self.reject_partition_codes(reader)
        return reader, self.core.read_context(reader, align_index(y, X), align_index(base_margin, X))

    def reject_partition_codes(self, reader: RowReader) -> None:
        """Raise if the model reads a frame's own category codes, which each partition may assign differently."""
        X = reader.source
        if not hasattr(X, "dtypes"):
            return
        encoders = [item for rules in self.core.model.list_direct_rules() for item in rules.encoders.items()]
        for index, encoder in encoders:
            if encoder.uses_frame_codes and index < X.shape[1] and X.dtypes.iloc[index].name == "category":
                raise ValueError(
                    f"The model stores no labels for column {X.columns[index]!r} of X, and category codes can differ "
                    "between partitions. Convert the column to the training codes first."
                )


def create_partition_task(
    core: ExplainerCore, request: AttributionRequest, execution: ExecutionOptions, check_additivity: bool = True
) -> PartitionTask:
    """Return the task for `request`. It uses one thread by default, because the scheduler runs a task on each."""
    execution = execution._replace(n_jobs=execution.n_jobs or 1, progress=False)
    return PartitionTask(core, request, execution, check_additivity)


def create_dask_array(
    method: Callable[..., AnyArray], task: PartitionTask, X: Any, y: Any = None, base_margin: Any = None
) -> Any:
    """Return the Dask array whose blocks are the results of `method`, a method of `PartitionTask`."""
    import dask.array

    metadata = _compute_metadata(method, task, X, y)
    blocks = _map_partitions(method, task, X, y, base_margin=base_margin)
    row_counts = (np.nan,) * len(blocks) if is_dask_frame(X) else X.chunks[0]
    if len(blocks) < len(row_counts):  # The partitions were merged for a pipeline that needs the whole table.
        array = dask.array.from_delayed(blocks[0], (sum(row_counts), *metadata.shape[1:]), meta=metadata)
        return array if np.isnan(array.shape[0]) else array.rechunk({0: row_counts})
    return dask.array.concatenate(
        [
            dask.array.from_delayed(block, (row_count, *metadata.shape[1:]), meta=metadata)
            for block, row_count in zip(blocks, row_counts, strict=True)
        ]
    )


def create_dask_table(task: PartitionTask, X: Any, y: Any = None) -> Any:
    """Return the table of `transform`: a Dask array, or for a data frame a data frame with the same index."""
    if not is_dask_frame(X):
        return create_dask_array(PartitionTask.compute_table, task, X, y)
    import dask.dataframe

    metadata = _compute_metadata(PartitionTask.compute_frame, task, X, y)
    if task.core.requires_labels:
        return dask.dataframe.from_delayed(_map_partitions(PartitionTask.compute_frame, task, X, y), metadata)
    if _needs_whole_table(task, X):
        X = _merge_partitions(X)
    return X.map_partitions(_compute_frame, _share_task(task), meta=metadata)


def reduce_partitions[Result](
    reduce: Callable[..., Result], merge: Callable[..., Result], task: PartitionTask, X: Any, y: Any, by: Any = None
) -> Result:
    """Return the merged results of `reduce(task, X=..., y=..., by=...)`. Each worker reduces its own partitions."""
    import dask

    _compute_metadata(reduce, task, X, y)
    results = _map_partitions(reduce, task, X, y, by=by)
    while len(results) > 1:
        starts = range(0, len(results), _REDUCTION_FAN_IN)
        results = [dask.delayed(merge)(*results[start : start + _REDUCTION_FAN_IN]) for start in starts]
    return results[0].compute()


def _compute_frame(X: Any, task: PartitionTask) -> Any:
    return task.compute_frame(X)


def _compute_metadata(method: Callable[..., Any], task: PartitionTask, X: Any, y: Any) -> Any:
    """Return the result for zero rows, which validates the arguments before any task runs."""
    return method(task, get_table_metadata(X), None if y is None else np.empty(0))


def _share_task(task: PartitionTask) -> Any:
    import dask

    return dask.delayed(task, name=f"skshap-explainer-{uuid.uuid4().hex}", traverse=False)


def _map_partitions(method: Callable[..., Any], task: PartitionTask, X: Any, y: Any, **row_arguments: Any) -> list[Any]:
    """Return one delayed call of `method` for each partition of `X`, `y` and the other `row_arguments`."""
    import dask

    arguments = {"X": X, "y": y if task.core.requires_labels else None, **row_arguments}
    collections = {name: _unwrap_xarray(value) for name, value in arguments.items() if value is not None}
    _check_alignment(collections)
    if _needs_whole_table(task, collections["X"]):
        collections = {name: _merge_partitions(collection) for name, collection in collections.items()}
    # Dask would optimize each data frame separately. It would then fuse different Parquet files for each, and run a
    # shared shuffle once for each, with a different row order each time.
    optimize_graph = len(collections) == 1
    partitions = {name: _list_partitions(collection, optimize_graph) for name, collection in collections.items()}
    shared_task = _share_task(task)
    function = dask.delayed(method, name=f"skshap-{dask.utils.funcname(method)}-{uuid.uuid4().hex}")
    return [
        function(shared_task, **dict(zip(partitions, values, strict=True)))
        for values in zip(*partitions.values(), strict=True)
    ]


def _unwrap_xarray(collection: Any) -> Any:
    return collection.data if is_instance(collection, "xarray.DataArray") else collection


def _count_partitions(collection: Any) -> int:
    return collection.npartitions if is_dask_frame(collection) else len(collection.chunks[0])


def _list_partitions(collection: Any, optimize_graph: bool) -> list[Any]:
    if is_dask_frame(collection):
        return collection.to_delayed(optimize_graph=optimize_graph)
    if collection.npartitions > collection.numblocks[0]:
        collection = collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return list(collection.to_delayed(optimize_graph=optimize_graph).ravel())


def _check_alignment(collections: dict[str, Any]) -> None:
    """Raise unless partition i of each collection holds the same rows as partition i of X."""
    X = collections["X"]
    for name, collection in list(collections.items())[1:]:
        if not is_dask_collection(collection):
            raise ValueError(f"With a Dask X, {name} must be a Dask collection, not {type(collection).__name__}.")
        if _count_partitions(collection) != _count_partitions(X):
            raise ValueError(
                f"{name} must have the same partitions as X, but it has {_count_partitions(collection)} "
                f"and X has {_count_partitions(X)}."
            )
        # An array has no index to align on, and converting a data frame to an array gives it a shuffle of its own.
        if not (is_dask_frame(X) and is_dask_frame(collection)):
            shuffles = _list_shuffles(collection)
            if shuffles and shuffles != _list_shuffles(X):
                raise ValueError(
                    f"X and {name} come from separate shuffles, so the order of their rows can differ. Pass both as "
                    "columns of one Dask data frame, or call persist() on it before converting them to arrays."
                )


def _list_shuffles(collection: Any) -> set[str]:
    """Return the names of the tasks in the graph of `collection` whose row order varies between executions."""
    names = {str(key[0] if isinstance(key, tuple) else key) for key in collection.__dask_graph__()}
    return {name for name in names if name.startswith(("diskshuffle", "p2pshuffle", "hashjoinp2p"))}


def align_index(values: Any, X: Any) -> Any:
    """Return a pandas partition in the row order of the partition `X`, if it has the same index in another order."""
    if not all(hasattr(each, "iloc") for each in (values, X)) or values.index.equals(X.index):
        return values
    if len(values) != len(X) or not X.index.isin(values.index).all():
        return values
    if not (values.index.is_unique and X.index.is_unique):
        raise ValueError(
            "y, by or base_margin has the duplicated index of X in another order. Use one data frame for all."
        )
    return values.reindex(X.index)


def _needs_whole_table(task: PartitionTask, X: Any) -> bool:
    """Return whether the partitions of `X` must be merged for the pipeline, and if so warn about the cost."""
    preprocessing = task.core.model.preprocessing
    if preprocessing is None or preprocessing.is_row_wise or _count_partitions(X) == 1:
        return False
    warnings.warn(
        f"The pipeline's {type(preprocessing.table_steps[-1]).__name__} step is not known to work row by row, so one "
        "task explains all partitions of X together. If it does, use X.map_partitions(explainer.transform).",
        UserWarning,
        stacklevel=2,
    )
    return True


def _merge_partitions(collection: Any) -> Any:
    if is_dask_frame(collection):
        return collection.repartition(npartitions=1)
    import dask
    import dask.array

    # Unlike `rechunk`, this also works if the row counts of the blocks are unknown.
    blocks = dask.delayed(np.concatenate)(_list_partitions(collection, optimize_graph=False))
    return dask.array.from_delayed(blocks, collection.shape, dtype=collection.dtype)
