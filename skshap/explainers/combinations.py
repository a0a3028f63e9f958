"""`CombinationEngine`: values for a model in which a feature can depend on several players.

Each distinct set of players that a derived feature depends on is one more player of the game, called a combination.
Its value is then divided equally among its members. With W[a, p] as the fraction of player or combination a that goes
to player p, the result is `values @ W`, and for interactions `W.T @ values @ W`, whose rows sum to the former.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from skshap.attribution import AttributionRequest, RowContext
from skshap.engine import Engine, ExecutionOptions
from skshap.engine.engine import check_result_fits
from skshap.engine.reducers import Reducer
from skshap.inputs import CategoryEncoder, RowReader
from skshap.inputs.reader import DelegatingReader
from skshap.utils.arrays import Array
from skshap.utils.progress import ProgressBar

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The undivided values of one batch of rows have at most this many entries, unless a single row has more.
_MAX_BATCH_ENTRIES = 2**23


def create_combination_engine(
    create: Callable[[Array], Engine], input_players: Array, column_sets: Sequence[tuple[int, ...]]
) -> Any:
    """Return an engine for a model whose derived features depend on the input columns `column_sets`.

    `create` returns the plain engine for the player index of each feature. `input_players` has those of the columns.
    """
    player_sets = [tuple(sorted({int(input_players[column]) for column in columns})) for columns in column_sets]
    combinations = sorted({players for players in player_sets if len(players) > 1})
    # The combinations come first, because the number of players can differ from call to call.
    index_by_combination = {players: index for index, players in enumerate(combinations)}
    derived_players = [index_by_combination.get(players, len(combinations) + players[0]) for players in player_sets]
    engine = create(np.concatenate([input_players + len(combinations), np.array(derived_players, np.int64)]))
    return CombinationEngine(engine, combinations) if combinations else engine


class _RowRangeReader(DelegatingReader):
    """Reads a range of the rows of another reader."""

    def __init__(self, reader: RowReader, rows: slice) -> None:
        super().__init__(reader)
        self.row_count = rows.stop - rows.start
        self._first_row = rows.start

    def read(self, start: int, stop: int) -> Array:
        return self._reader.read(self._first_row + start, self._first_row + stop)

    def take_native_rows(self, row_indices: Array) -> Any:
        return self._reader.take_native_rows(self._first_row + row_indices)

    def take_cells(self, row_indices: Array) -> tuple[Array, Mapping[int, CategoryEncoder]]:
        return self._reader.take_cells(self._first_row + row_indices)


class CombinationEngine:
    """Has the interface of `Engine`. The first players of `engine` are the `combinations` of the remaining ones."""

    def __init__(self, engine: Engine, combinations: list[tuple[int, ...]]) -> None:
        self._engine = engine
        self._combinations = combinations
        self._get_projection = functools.lru_cache(4)(functools.partial(_build_projection, combinations))

    def __reduce__(self) -> tuple[Any, ...]:
        return CombinationEngine, (self._engine, self._combinations)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._engine, name)

    def explain(
        self,
        reader: RowReader,
        request: AttributionRequest,
        context: RowContext,
        options: ExecutionOptions,
        check_additivity: bool,
    ) -> Array:
        shape = (reader.row_count, *request.shape)
        check_result_fits(shape, request.dtype, None)
        result = np.zeros(shape, request.dtype)
        for rows, values in self._iter_batches(reader, request, context, options, check_additivity):
            result[rows] = values
        return result

    def reduce(
        self,
        reader: RowReader,
        request: AttributionRequest,
        context: RowContext,
        options: ExecutionOptions,
        reducer: Reducer,
    ) -> None:
        reducer.reset(np.arange(math.prod(request.shape)))
        for rows, values in self._iter_batches(reader, request, context, options, False):
            reducer.add(reducer.reduce_values(values.reshape(len(values), -1), rows))

    def _iter_batches(
        self,
        reader: RowReader,
        request: AttributionRequest,
        context: RowContext,
        options: ExecutionOptions,
        check_additivity: bool,
    ) -> Iterator[tuple[slice, Array]]:
        """Yield consecutive ranges of rows, each with its float64 values of the shape (rows, *request.shape)."""
        if not math.prod(request.shape):
            return
        inner_request, projection = self._get_projection(request)
        batch_rows = max(_MAX_BATCH_ENTRIES // math.prod(inner_request.shape), 1)
        player_axes = (-3, -2) if request.interactions and request.pairs is None else (-2,)
        is_batched = reader.row_count > batch_rows
        progress = ProgressBar(is_batched and options.progress, reader.row_count)
        options = options._replace(progress=False) if is_batched else options
        try:
            for start in range(0, reader.row_count, batch_rows):
                rows = slice(start, min(start + batch_rows, reader.row_count))
                values = self._engine.explain(
                    _RowRangeReader(reader, rows), inner_request, context.select_rows(rows), options, check_additivity
                )
                if request.has_errors:  # The errors of a player and of its combinations are taken as independent.
                    variances = _project_axis(projection.power(2), values[:, 1] ** 2, -2)
                for axis in player_axes:
                    values = _project_axis(projection, values, axis)
                if request.has_errors:
                    values[:, 1] = np.sqrt(variances)
                yield rows, values
                progress.update(rows.stop)
        finally:
            progress.close()


def _build_projection(
    combinations: list[tuple[int, ...]], request: AttributionRequest
) -> tuple[AttributionRequest, csr_array]:
    """Return the request to the inner engine, and the matrix that maps an axis of its result to that of `request`."""
    from scipy.sparse import csr_array, eye_array, vstack  # `import skshap` must not import SciPy's sparse module.

    sizes = np.array([len(players) for players in combinations])
    fractions = csr_array(
        ((1 / sizes).repeat(sizes), np.concatenate(combinations), np.append(0, sizes.cumsum())),
        shape=(len(combinations), request.player_count),
    )
    projection = csr_array(vstack([fractions, eye_array(request.player_count)]).T)
    inner_request = request._replace(player_count=projection.shape[1], dtype="float64")
    if request.pairs is None:
        return inner_request, projection
    terms = [
        list(zip(projection.indices[start:stop].tolist(), projection.data[start:stop].tolist(), strict=True))
        for start, stop in zip(projection.indptr[:-1], projection.indptr[1:], strict=True)
    ]
    index_by_pair: dict[tuple[int, int], int] = {}
    entries = [
        (pair_index, index_by_pair.setdefault((min(a, b), max(a, b)), len(index_by_pair)), fraction_a * fraction_b)
        for pair_index, (first, second) in enumerate(request.pairs)
        for a, fraction_a in terms[first]
        for b, fraction_b in terms[second]
    ]
    pair_indices, inner_indices, weights = zip(*entries, strict=True)
    return inner_request._replace(pairs=tuple(index_by_pair)), csr_array((weights, (pair_indices, inner_indices)))


def _project_axis(projection: csr_array, values: Array, axis: int) -> Array:
    """Multiply one axis of `values` by `projection`. Unlike BLAS, this rounds a row alike in every batch."""
    values = np.moveaxis(values, axis, 0)
    projected = projection @ values.reshape(len(values), -1)
    return np.moveaxis(projected.reshape(-1, *values.shape[1:]), 0, axis)
