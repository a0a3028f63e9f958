"""Reads the `data` parameter, in any of its forms, into a private sample of weighted background rows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from skshap.adapters.converted_model import ConvertedModel
from skshap.attribution import Background
from skshap.backends.devices import use_device
from skshap.explainers.dask_collections import compute_if_dask
from skshap.explainers.options import ExplainerOptions, RandomState
from skshap.explainers.readers import create_model_reader
from skshap.explainers.row_context import read_numbers
from skshap.explainers.schema import TableColumns
from skshap.inputs import RowReader
from skshap.paths import TreePaths
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance


@dataclass(frozen=True, eq=False)
class BackgroundSample:
    """The rows that were copied from `data` for one model.

    Attributes:
        rows: The copied rows and their weights.
        row_indices: Their indices in `data`, in increasing order.
        source_row_count: The number of rows of `data`.
        source_weights: The weights that `data` itself carries, if it is a k-means summary.
        columns: The columns of `data`.
    """

    rows: Background
    row_indices: Array
    source_row_count: int
    source_weights: Array | None
    columns: TableColumns

    @property
    def shape(self) -> tuple[int, int]:
        """The number of copied rows, and the number of columns of `data`."""
        return self.rows.row_count, self.columns.column_count


@dataclass(frozen=True, eq=False, repr=False)
class SavedBackground:
    """The `data` of a loaded explainer: the `sample` of rows that was saved, as the trees `paths` read them."""

    sample: BackgroundSample
    paths: TreePaths

    @property
    def shape(self) -> tuple[int, int]:
        return self.sample.shape

    def select_rows(self, model: ConvertedModel, options: ExplainerOptions) -> BackgroundSample:
        """Return the rows that `options` select, if all of them were saved and `model` reads them in the same way."""
        has_same_inputs = model.paths.inputs is self.paths.inputs or model.paths.inputs == self.paths.inputs
        has_same_features = np.array_equal(model.paths.used_features, self.paths.used_features)
        if model.preprocessing is not None or not (has_same_inputs and has_same_features):
            raise ValueError("data is a loaded background, which is encoded for another model. Pass the rows as data.")
        sample = resample_background(self.sample, model.paths, options)
        if sample is None:
            raise ValueError(
                f"data is a loaded background that holds {self.shape[0]} of its {self.sample.source_row_count} rows, "
                "but max_background, background_sampling, background_weight and random_state select others. "
                "Pass the rows as data."
            )
        return sample

    def __repr__(self) -> str:
        return f"<SavedBackground of shape {self.shape}>"


class _RowSelection(NamedTuple):
    """The arguments of `Background.from_reader`."""

    row_indices: Array
    weights: Array
    tree_samples: Array | None = None


class _BackgroundReader(RowReader):
    """Reads background rows that have already been copied."""

    def __init__(self, background: Background) -> None:
        self.background = background
        self.row_count = background.row_count
        self.columns = np.arange(background.column_count)

    def iter_host_batches(self) -> Iterator[tuple[slice, Array]]:
        for rows in self.background.iter_slices(self.max_batch_rows):
            yield rows, self.background.read(rows)


def is_shap_summary(data: Any) -> bool:
    """Return whether `data` is a masker or a k-means summary from shap."""
    return is_instance(data, "shap.Masker", "shap.Data")


def unpack_background(data: Any) -> tuple[Any, Array | None]:
    """Return the table behind `data`, and the weights that `data` carries, if any."""
    if not is_shap_summary(data):
        return compute_if_dask(data), None
    if not is_instance(data, "shap.Tabular", "shap.Data"):
        raise TypeError(f"data is a {type(data).__name__} masker, which holds no rows. Use maskers.Independent.")
    table = data.data
    names = getattr(data, "feature_names", getattr(data, "group_names", None))
    is_named = names is not None and any(str(name) != str(index) for index, name in enumerate(names))
    if is_named and isinstance(table, np.ndarray):
        import pandas  # shap depends on pandas.

        table = pandas.DataFrame(table, columns=names).infer_objects()
    weights = getattr(data, "weights", None)
    return table, None if weights is None else np.array(weights)


def sample_indices(row_count: int, max_row_count: int | None, random_state: RandomState) -> Array:
    """Return the indices of a uniform sample without replacement. With the seed 0 they are those that shap draws."""
    if max_row_count is None or row_count <= max_row_count:
        return np.arange(row_count)
    return _get_generator(random_state).permutation(row_count)[:max_row_count]


def _get_generator(random_state: RandomState) -> Any:
    generator: Any = np.random if random_state is None else random_state
    return generator if hasattr(generator, "permutation") else np.random.RandomState(generator)


def _draw_tree_samples(weights: Array, tree_outputs: Array, sample_size: int, random_state: RandomState) -> Array:
    """Return (trees, sample_size) indices into `weights`. Each index is drawn with its weight as its probability.

    The trees take consecutive slices of a sequence of shuffled systematic resamples, which are permutations if the
    weights are equal. So all rows are used about as often as their weights say, and the errors that trees have in
    common cancel. Each output's trees start at the first slice, since errors cancel only within an output.
    """
    generator = _get_generator(random_state)
    tree_order = np.argsort(tree_outputs, kind="stable")
    tree_ranks = np.empty(len(tree_outputs), np.int64)
    sorted_outputs = tree_outputs[tree_order]
    tree_ranks[tree_order] = np.arange(len(tree_outputs)) - sorted_outputs.searchsorted(sorted_outputs)
    draw_count = (tree_ranks.max() + 1) * sample_size
    row_count = len(weights)
    points = [
        generator.permutation(row_count)[:draw_count] + generator.random() for _ in range(0, draw_count, row_count)
    ]
    boundaries = np.cumsum(weights[:-1]) * (row_count / weights.sum())
    draws = boundaries.searchsorted(np.concatenate(points)[:draw_count], "right")
    return draws.reshape(-1, sample_size)[tree_ranks]


def read_background(
    model: ConvertedModel, data: Any, options: ExplainerOptions, parameter: str = "data"
) -> BackgroundSample:
    """Copy the rows of `data` that `options` select. `parameter` names `data` in errors."""
    if isinstance(data, SavedBackground):
        return data.select_rows(model, options)
    table, source_weights = unpack_background(data)
    reader = create_model_reader(model, table, parameter, options.feature_names)
    if not reader.row_count:
        raise ValueError(f"The background is empty: {parameter} has 0 samples, but needs at least one.")
    selection = _select_rows(reader.row_count, source_weights, model.paths, options)
    with use_device(reader.device):
        rows = model.run_checked(Background.from_reader, reader, *selection)
    return BackgroundSample(
        rows, selection.row_indices, reader.row_count, source_weights, TableColumns.from_reader(reader)
    )


def resample_background(
    sample: BackgroundSample, paths: TreePaths, options: ExplainerOptions
) -> BackgroundSample | None:
    """Return the rows that new `options` select, taken from `sample`; None if `sample` lacks some of them."""
    row_indices, weights, tree_samples = _select_rows(sample.source_row_count, sample.source_weights, paths, options)
    if not np.isin(row_indices, sample.row_indices).all():
        return None
    positions = sample.row_indices.searchsorted(row_indices)
    rows = Background.from_reader(_BackgroundReader(sample.rows), positions, weights, tree_samples)
    return replace(sample, rows=rows, row_indices=row_indices)


def _select_rows(
    row_count: int, source_weights: Array | None, paths: TreePaths, options: ExplainerOptions
) -> _RowSelection:
    """Return a sample of the rows with positive weight."""
    weights = source_weights if options.background_weight is None else options.background_weight
    weights = np.ones(row_count) if weights is None else read_numbers(weights, "background_weight")
    if weights.shape != (row_count,):
        raise ValueError(f"background_weight has the shape {weights.shape}, but data has {row_count} rows.")
    if weights.min() < 0:
        raise ValueError(f"background_weight must not be negative, but holds {weights.min()}.")
    if weights.max() == 0:
        raise ValueError("background_weight is zero for every row of data.")
    # Relative weights cannot overflow when they are summed.
    weights = weights / weights.max()
    candidates = np.flatnonzero(weights)
    sample_size = options.max_background or row_count
    if options.background_sampling == "per_tree" and sample_size < len(candidates) and paths.n_trees:
        draws = _draw_tree_samples(weights[candidates], paths.tree_output, sample_size, options.random_state)
        is_drawn = np.bincount(draws.ravel(), minlength=len(candidates)) > 0
        row_indices = candidates[is_drawn]
        return _RowSelection(row_indices, weights[row_indices], (np.cumsum(is_drawn) - 1)[draws])
    row_indices = np.sort(candidates[sample_indices(len(candidates), sample_size, options.random_state)])
    return _RowSelection(row_indices, weights[row_indices])
