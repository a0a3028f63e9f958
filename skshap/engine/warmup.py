"""Small workloads that together call each kernel with each combination of argument types.

`python -m skshap compile` and the wheel's build compile exactly what these call. They need no model library.
`tox -e wheel` fails if a user's call needs anything else.

Every algorithm in `ALGORITHMS` runs every one of `_VARIANTS` that it supports, on every one of `_MODELS`. So a new
algorithm needs no change here, and a new option needs an entry in `_VARIANTS`. A kernel that no algorithm calls
on the CPU needs a function in `list_workloads`.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from skshap.adapters.composite.grid_lookup import look_up_cells
from skshap.adapters.node_records import COPIED_FIELDS, copy_node_fields
from skshap.adapters.xgboost.ubjson import parse_document
from skshap.algorithms import ALGORITHMS
from skshap.algorithms.quadrature.instruction_stream import build_instruction_stream
from skshap.algorithms.quadrature.plan import build_quadrature_plan
from skshap.attribution import AttributionRequest, Background, RowContext
from skshap.attribution.grid import DependenceGrid
from skshap.attribution.request import LinkSettings
from skshap.backends.cuda.io_kernels import scatter_columns
from skshap.engine.engine import Engine
from skshap.engine.options import ExecutionOptions
from skshap.engine.outputs import OutputSelection
from skshap.engine.override import UNCOMPILED, UnsupportedRequestError, override_execution
from skshap.engine.planner import RequestPlanner
from skshap.engine.reducers import MomentReducer, SumReducer
from skshap.inputs import InputRules, create_reader
from skshap.paths import ARRAY_TYPES, OutputRules, TreePaths
from skshap.utils.arrays import Array
from skshap.utils.cache import CacheScope


class _Model(NamedTuple):
    """Each tree is a chain of `depth` splits, whose features repeat after `feature_count` splits."""

    encoding: str  # "float32", "float64" or "categorical". It decides the dtypes of the quantized features.
    depth: int
    feature_count: int
    tree_count: int = 2
    output_count: int = 1


class _Variant(NamedTuple):
    request_fields: dict[str, Any]
    model_output: str = "raw"
    background_row_count: int = 0
    has_tree_samples: bool = False


_VARIANTS = [
    _Variant({}),
    _Variant({"dtype": "float32"}),
    _Variant({"interactions": True, "pairs": ((0, 1),)}),
    _Variant({"interactions": True, "pairs": ((0, 1),), "dtype": "float32"}),
    _Variant({"index": "saabas"}),
    _Variant({"index": "saabas", "dtype": "float32"}),
    _Variant({}, background_row_count=2),
    _Variant({}, background_row_count=2, has_tree_samples=True),
    _Variant({"dtype": "float32"}, background_row_count=2),
    _Variant({"interactions": True, "pairs": ((0, 1),)}, background_row_count=130),
    _Variant({}, "probability", background_row_count=2),
    _Variant({"interactions": True, "pairs": ((0, 1),)}, "probability", background_row_count=2),
    # The models with few players enumerate the coalitions, and the others sample them.
    _Variant({"link_settings": LinkSettings(rtol=0.5)}, "probability", background_row_count=130),
]
_MODELS = [
    # The players on a path decide the lane counts of the kernels that have players or points in their lanes.
    *(_Model(encoding, depth, depth) for depth in (3, 12, 20) for encoding in ("float32", "float64", "categorical")),
    # With this many accumulators, a tile of few rows has the minimum lane count if its algorithm prefers 64 lanes.
    *(_Model(encoding, 2, 350, tree_count=350, output_count=3) for encoding in ("float32", "float64")),
]
# With this many, every tile has. It is slow to explain, so it runs only the variants that add a specialization.
_WIDE_MODEL = _Model("float32", 1, 520, tree_count=520, output_count=260)
_WIDE_VARIANTS = [_Variant({"index": "saabas", "dtype": "float32"}), _Variant({}, background_row_count=2)]
# A stack of this depth needs 32-bit indices in the single-row kernel.
_DEEP_MODELS = [_Model("float32", 2**14 + 1, feature_count, tree_count=1) for feature_count in (3, 12)]
# These have each lane count of the uncompiled traversal.
_UNCOMPILED_MODELS = [_Model("float32", depth, depth, output_count=2) for depth in (3, 20)]
# A tree with one feature repeats one condition, so its curves come from tables.
_DEPENDENCE_MODELS = [_Model(encoding, 3, count) for encoding in ("float32", "float64") for count in (1, 3)]
_ROW_COUNTS = (1, 4)
_OPTIONS = ExecutionOptions("cpu", n_jobs=1, progress=False)


def list_workloads() -> list[Callable[[], object]]:
    """Return functions that may run in any order, and any number of times."""
    cases = [
        *itertools.product(_MODELS, _VARIANTS, ALGORITHMS),
        *itertools.product([_WIDE_MODEL], _WIDE_VARIANTS, ALGORITHMS),
        *itertools.product(_DEEP_MODELS, _VARIANTS[:2], ["quadrature"]),
    ]
    return [
        _read_sklearn_nodes,
        _read_ubjson,
        partial(look_up_cells, np.zeros(2), 0.0, 1.0, np.zeros(2)),
        _run_cuda_host_kernels,
        *(partial(_explain_uncompiled, model) for model in _UNCOMPILED_MODELS),
        *(partial(_predict_rows, model) for model in _MODELS[:2]),
        *(partial(_compute_curves, model) for model in _DEPENDENCE_MODELS),
        *(partial(_explain_rows, *case) for case in cases),
    ]


@functools.cache
def _build_paths(model: _Model) -> TreePaths:
    node_count = 2 * model.depth + 1
    nodes = np.tile(np.arange(node_count), model.tree_count)
    trees = np.repeat(np.arange(model.tree_count), node_count)
    is_split = (nodes % 2 == 0) & (nodes < node_count - 1)
    return TreePaths(
        left=np.where(is_split, nodes + 1, -1),
        right=np.where(is_split, nodes + 2, -1),
        feature=(nodes // 2 + trees) % model.feature_count,
        threshold=np.full(len(nodes), 0.5),
        value=np.random.default_rng(0).random((len(nodes), model.output_count)),
        cover=np.ones(len(nodes)),
        category_set=np.where(is_split & (model.encoding == "categorical"), 0, -1),
        category_bounds=np.array([0, 1]),
        category_words=np.array([1]),
        tree_bounds=node_count * np.arange(model.tree_count + 1),
        inputs=InputRules(model.feature_count, dtype="float32" if model.encoding == "float32" else "float64"),
        output=OutputRules("logistic" if model.output_count == 1 else "softmax"),
    )


def _make_rows(model: _Model, row_count: int) -> Array:
    return np.random.default_rng(row_count).integers(2, size=(row_count, model.feature_count)).astype(np.float64)


@functools.cache
def _create_engine(model: _Model, model_output: str, background_row_count: int, has_tree_samples: bool) -> Engine:
    paths = _build_paths(model)
    background = None
    if row_count := background_row_count:
        reader = create_reader(_make_rows(model, row_count), paths.inputs, paths.used_features)
        tree_samples = np.zeros((model.tree_count, 1), np.int64) if has_tree_samples else None
        background = Background.from_reader(reader, np.arange(row_count), np.ones(row_count), tree_samples)
    return Engine(paths, np.arange(model.feature_count), background, model_output)


def _explain_rows(model: _Model, variant: _Variant, algorithm: str) -> None:
    engine = _create_engine(model, variant.model_output, variant.background_row_count, variant.has_tree_samples)
    paths = engine.paths
    outputs = tuple(range(model.output_count))
    request = AttributionRequest(model.tree_count, outputs, model.feature_count, **variant.request_fields)
    for row_count in _ROW_COUNTS:
        reader = create_reader(_make_rows(model, row_count), paths.inputs, paths.used_features)
        try:
            with override_execution(algorithm):
                engine.explain(reader, request, RowContext(), _OPTIONS, check_additivity=True)
                for reducer in (SumReducer(is_absolute=True), MomentReducer(np.zeros(row_count, np.uint8), 1)):
                    engine.reduce(reader, request, RowContext(), _OPTIONS, reducer)
        except UnsupportedRequestError:
            continue


def _compute_curves(model: _Model) -> None:
    engine = _create_engine(model, "raw", 0, False)
    reader = engine.paths.create_reader(_make_rows(model, 2))
    grid = DependenceGrid(reader.read_host_matrix(), np.full(model.feature_count, reader.row_count))
    request = AttributionRequest(model.tree_count, (0,), model.feature_count, "partial_dependence", grid=grid)
    engine.explain(reader, request, RowContext(), _OPTIONS, check_additivity=False)
    engine.sum_values(reader, request, RowContext(), _OPTIONS)


def _explain_uncompiled(model: _Model) -> None:
    for background_row_count in (0, 2):
        _explain_rows(model, _Variant({}, background_row_count=background_row_count), UNCOMPILED)


def _predict_rows(model: _Model) -> None:
    paths = _build_paths(model)
    paths.recount_covers([(_make_rows(model, 2).astype(paths.inputs.dtype), np.ones(2))])


def _run_cuda_host_kernels() -> None:
    """Call the kernels that run on the host, but only for the CUDA back end."""
    model = _MODELS[0]
    players = np.arange(model.feature_count)
    outputs = OutputSelection(_build_paths(model), players, None, None, False, model.tree_count, (0,), CacheScope())
    request = AttributionRequest(model.tree_count, (0,), model.feature_count)
    problem = RequestPlanner(outputs, request, CacheScope()).problem
    build_instruction_stream(problem.ensemble, build_quadrature_plan(problem, 1, is_single_row=False))
    positions = problem.projection.positions
    for dtype in (np.float32, np.float64):
        scatter_columns(np.zeros((1, len(positions)), dtype), positions, np.zeros((1, problem.projection.size), dtype))


def _read_sklearn_nodes() -> None:
    for node_count in (1, 3):  # The fields of a single record are contiguous, which is another type to Numba.
        nodes = np.zeros(node_count, np.dtype(list(COPIED_FIELDS.values()), align=True))
        copy_node_fields(nodes, [np.empty(node_count, ARRAY_TYPES[name]) for name in COPIED_FIELDS])


def _read_ubjson() -> None:
    parse_document(b"[#L" + (1).to_bytes(8) + b"i\x01").decode_numbers()
