"""The interface that the CPU and CUDA back ends share.

A back end divides rows into *tiles*. A tile holds the quantized features and the accumulators of its rows. An
algorithm's *stages* add to those accumulators, and the tile then projects them to rows of the result.
"""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np

from skshap.attribution import RowContext
from skshap.backends.moments import RowSegments
from skshap.compiler import CompiledEnsemble
from skshap.compiler.projection import OutputProjection
from skshap.compiler.quantization import DEFAULT_LANE_COUNT
from skshap.utils.arrays import AnyArray, Array
from skshap.utils.cache import CacheScope

# `CompiledEnsemble.scale` keeps Shapley and Banzhaf values within this bound.
DEFAULT_ACCUMULATOR_BOUND = 4.0
NEVER_CANCELLED = np.zeros(1, bool)


class DeviceProfile(NamedTuple):
    """The properties of a device that cost estimates depend on."""

    kind: Literal["cpu", "cuda"]
    register_bytes: int = 0  # CPU only.
    multiprocessor_count: int = 0  # CUDA only.
    float64_slowdown: int = 0  # CUDA only: the ratio of float32 to float64 throughput.


class TileOptions(NamedTuple):
    """What an algorithm's stages require of a tile.

    Attributes:
        dtype: The dtype of the stages' arithmetic.
        scratch_bytes_per_row: The temporary memory that the stages allocate.
        lane_count: CPU only: the preferred number of rows per vector.
        supports_single_lane: CPU only: whether the stages accept one row per vector, which suits very few rows.
        preferred_rows: CPU only: the preferred rows per tile; None for as many as the threads allow.
        min_rows: CPU only: tiles are not made smaller than this to shorten their duration.
        accumulator_bound: CUDA only: a bound on the absolute sums, which sets the fixed-point range.
        has_float_sums: CUDA only: whether sums are floating-point, as `add_values` and `flush_scaled` require.
        slow_call_hint: The advice that the progress display gives if the call is estimated to be slow.
    """

    dtype: str = "float64"
    scratch_bytes_per_row: int = 0
    lane_count: int = DEFAULT_LANE_COUNT
    supports_single_lane: bool = False
    preferred_rows: int | None = 1024
    min_rows: int = 256
    accumulator_bound: float = DEFAULT_ACCUMULATOR_BOUND
    has_float_sums: bool = False
    slow_call_hint: str = ""


@dataclass(frozen=True, eq=False)
class TileLayout:
    """The contents of a tile, which are the same for every call that uses a plan.

    Attributes:
        ensemble: The trees, and the quantizer of the rows.
        projection: The map from accumulators to the result.
        accumulator_count: The number of accumulators per row. The last is a spare one that is never read.
        options: The requirements of the stages.
        row_seconds: The estimated time per row.
        cache: The scope that holds device copies of the layout's arrays.
        is_streamed: Whether stages are built and freed while the tile is open.
    """

    ensemble: CompiledEnsemble
    projection: OutputProjection
    accumulator_count: int
    options: TileOptions
    row_seconds: float
    cache: CacheScope
    is_streamed: bool = False


class Tiling(NamedTuple):
    tile_rows: int
    worker_count: int  # The number of tiles that are processed at once.


class RunContext(NamedTuple):
    """The state that all tiles of one call share."""

    layout: TileLayout
    row_count: int  # The rows of the whole call.
    cancelled: Array  # A one-element flag. Kernels and launch loops stop soon after it is set.


class Stage(Protocol):
    """An algorithm's kernel, prepared for one back end. Several threads may run it at once."""

    def run(self, tile: Any) -> None:
        """Add to the accumulators of a tile of that back end."""


class Backend(ABC):
    profile: DeviceProfile

    @abstractmethod
    def choose_tiling(
        self, layout: TileLayout, row_count: int, thread_count: int, *, is_device_input: bool, is_reduction: bool
    ) -> Tiling:
        """Return the tile size and concurrency. `is_reduction` means that tiles are summed instead of written."""

    @abstractmethod
    def create_tile(self, run: RunContext, matrix: AnyArray, context: RowContext) -> Tile:
        """Return a tile for the rows `matrix`, with all accumulators zero."""

    def activate(self) -> contextlib.AbstractContextManager[Any]:
        """Return the context in which a stage may upload its arrays."""
        return contextlib.nullcontext()


class Tile(ABC):
    """The rows that stages process together. One thread at a time uses a tile.

    Attributes:
        stage_state: A value that one stage computes for these rows, and later stages reuse.
    """

    stage_state: Any = None

    def __init__(self, backend: Backend, run: RunContext, matrix: AnyArray, context: RowContext) -> None:
        self.backend = backend
        self.run_context = run
        self.layout = run.layout
        self.matrix = matrix
        self.row_count = len(matrix)
        self.context = context

    def run(self, stage: Stage) -> None:
        stage.run(self)

    def read_host_rows(self, rows: slice) -> Array:
        """Return some rows of `matrix` on the host, without waiting for the stages."""
        return self.matrix[rows]

    @abstractmethod
    def add_values(self, first_accumulator: int, values: AnyArray) -> None:
        """Add (accumulators, rows) `values` to the accumulators from `first_accumulator` on."""

    @abstractmethod
    def write_result(self, out: AnyArray) -> None:
        """Write the projection's positions of `out` (rows, entries). Other entries are not changed."""

    @abstractmethod
    def sum_absolute_values(self) -> AnyArray:
        """Return, for each position of the projection, the sum over the rows of its absolute values."""

    @abstractmethod
    def sum_values(self) -> AnyArray:
        """Return, for each position of the projection, the sum over the rows of its values."""

    @abstractmethod
    def compute_moments(self, segments: RowSegments) -> Array:
        """Return the (segments, MOMENT_COUNT, positions) moments of this tile's `segments` of rows, on the host."""

    @abstractmethod
    def to_device(self, array: Array) -> AnyArray:
        """Return a host array as an array of this back end."""

    @abstractmethod
    def evaluate(self, layout: TileLayout, stage: Stage) -> AnyArray:
        """Run `stage` on the same rows under another layout, and return its (rows, entries) result on this device."""
