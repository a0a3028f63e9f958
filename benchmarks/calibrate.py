"""Measures the constants of `skshap.algorithms.cost_model` on this machine.

    python -m benchmarks.calibrate [--gpu] [--write]

Each algorithm is forced on synthetic forests. Its estimate is linear in the cost coefficients, so those are fitted to
the timings by non-negative least squares. Constants that are not measured keep their values: those of the GPU without
`--gpu`, those of the CPU with it, and those of other vector widths, which `NUMBA_CPU_NAME=x86-64-v3` and `-v2` select.
New constants can change which algorithm is selected, and with that the last bits of results.
"""

from __future__ import annotations

import argparse
import dataclasses
import functools
import math
import re
import subprocess
import sys
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from scipy.optimize import nnls
from sklearn.ensemble import ExtraTreesRegressor

from benchmarks.timing import time_call, time_warm
from skshap import OutputRules, TreePaths
from skshap.algorithms import ALGORITHMS, cost_model
from skshap.algorithms.base import AttributionProblem, Workload
from skshap.algorithms.cost_model import CostCoefficients
from skshap.algorithms.pairwise.cpu_layout import MAX_BATCH_ROWS
from skshap.algorithms.tables import TableLimits
from skshap.algorithms.tables.cost import get_table_work
from skshap.attribution import AttributionRequest, Background, RowContext
from skshap.backends.base import Backend
from skshap.backends.cpu import CPU
from skshap.backends.devices import get_gpu_backend
from skshap.engine import Engine, ExecutionOptions, override_execution
from skshap.engine.outputs import OutputSelection
from skshap.engine.planner import RequestPlanner
from skshap.utils.cache import CacheScope
from skshap.utils.threads import resolve_thread_count, run_in_threads

FEATURE_COUNT = 14
CALL_SECONDS = 0.05
MAX_ROW_COUNT = 200_000
FITTED_COEFFICIENTS = CostCoefficients._fields[: CostCoefficients._fields.index("serial_split")]
ZERO_COEFFICIENTS = CostCoefficients(*[0.0] * len(CostCoefficients._fields))
ALL_CACHED = TableLimits(12, 12)


class Experiment(NamedTuple):
    algorithm: str
    tree_count: int
    max_depth: int
    background_row_count: int = 0
    dtype: str = "float64"
    interactions: bool = False
    model_output: str = "raw"

    @property
    def settings(self) -> Any:
        """All tables are cached, and a GPU uses its class kernels from one row on."""
        return {"tables": ALL_CACHED, "pairwise": 1}.get(self.algorithm)


LINEAR_EXPERIMENTS = [
    Experiment("quadrature", 14, 1),
    *(Experiment("quadrature", 30, depth, dtype=dtype) for depth in (6, 11) for dtype in ("float64", "float32")),
    *(Experiment("tables", 100, depth, 50) for depth in (2, 4, 6, 8)),
    *(Experiment("pairwise", 10, depth, row_count) for depth in (6, 14) for row_count in (2, 30, 300)),
    # Under a link each pair has its own weight, so classes share little work.
    *(Experiment("pairwise", 10, depth, count, model_output="probability") for depth in (6, 14) for count in (2, 100)),
]


def make_rows(row_count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((row_count, FEATURE_COUNT), np.float32)


@functools.cache
def fit_forest(tree_count: int, max_depth: int) -> TreePaths:
    X = make_rows(5000)
    model = ExtraTreesRegressor(tree_count, max_depth=max_depth, max_features=1, random_state=0).fit(X, X.sum(axis=1))
    return dataclasses.replace(TreePaths.from_model(model), output=OutputRules("logistic"))


def create_engine(experiment: Experiment) -> tuple[Engine, AttributionRequest]:
    paths = fit_forest(experiment.tree_count, experiment.max_depth)
    background = None
    if row_count := experiment.background_row_count:
        reader = paths.create_reader(make_rows(row_count))
        background = Background.from_reader(reader, np.arange(row_count), np.ones(row_count))
    index = "saabas" if experiment.algorithm == "saabas" else "shapley"
    request = AttributionRequest(paths.n_trees, (0,), FEATURE_COUNT, index, experiment.dtype, experiment.interactions)
    return Engine(paths, np.arange(FEATURE_COUNT), background, experiment.model_output), request


def create_problem(experiment: Experiment) -> AttributionProblem:
    """Return a problem with empty caches."""
    engine, request = create_engine(experiment)
    outputs = OutputSelection(
        engine.paths,
        engine.feature_players,
        engine.background,
        engine.inverse_link,
        engine.has_complement_output,
        request.tree_count,
        request.output_indices,
        CacheScope(),
    )
    return RequestPlanner(outputs, request, CacheScope()).problem


def estimate_row_seconds(experiment: Experiment, backend: Backend, coefficients: CostCoefficients) -> float:
    workload = Workload(MAX_ROW_COUNT, backend.profile, coefficients, has_base_margin=False)
    algorithm = ALGORITHMS[experiment.algorithm]
    return algorithm.estimate_cost(create_problem(experiment), workload, math.inf, experiment.settings).row_seconds


def time_experiment(experiment: Experiment, backend: Backend, row_count: int, n_jobs: int | None) -> float:
    engine, request = create_engine(experiment)
    reader = engine.paths.create_reader(make_rows(row_count))
    options = ExecutionOptions(n_jobs=n_jobs, progress=False)
    with override_execution(experiment.algorithm, experiment.settings, backend=backend):
        return time_warm(lambda: engine.explain(reader, request, RowContext(), options, check_additivity=False))[0]


def measure_row_seconds(experiment: Experiment, backend: Backend) -> float:
    estimate = estimate_row_seconds(experiment, backend, cost_model.get_cost_coefficients(backend.profile))
    row_count = int(np.clip(CALL_SECONDS / estimate, MAX_BATCH_ROWS, MAX_ROW_COUNT))
    return time_experiment(experiment, backend, row_count, 1 if backend is CPU else None) / row_count


def fit_coefficients(backend: Backend) -> CostCoefficients:
    """Return the coefficients that minimize the relative errors of the estimates."""
    unit_coefficients = [ZERO_COEFFICIENTS._replace(**{name: 1.0}) for name in FITTED_COEFFICIENTS]
    work = np.array(
        [[estimate_row_seconds(case, backend, unit) for unit in unit_coefficients] for case in LINEAR_EXPERIMENTS]
    )
    work /= np.array([measure_row_seconds(case, backend) for case in LINEAR_EXPERIMENTS])[:, None]
    norms = np.linalg.norm(work, axis=0)
    norms[norms == 0] = 1  # No experiment uses the coefficients of coalitions.
    return CostCoefficients(*(nnls(work / norms, np.ones(len(work)))[0] / norms).tolist())


def solve_for_constant(name: str, experiment: Experiment, coefficients: CostCoefficients) -> float:
    """Return the value of a constant for which the experiment's estimate equals its time on the CPU."""
    estimates = []
    for value in (0, 1):
        with mock.patch.object(cost_model, name, value):
            estimates.append(estimate_row_seconds(experiment, CPU, coefficients))
    return (measure_row_seconds(experiment, CPU) - estimates[0]) / (estimates[1] - estimates[0])


def measure_entry_seconds(background_row_count: int) -> float:
    """Return the time to build one vector of a table."""
    problems = [create_problem(Experiment("tables", 100, 8, background_row_count)) for _ in range(4)]
    build_plan = functools.partial(
        ALGORITHMS["tables"].build_plan, settings=ALL_CACHED, for_each=functools.partial(run_in_threads, 1)
    )
    seconds = min(time_call(functools.partial(build_plan, problem)).seconds for problem in problems)
    return seconds / get_table_work(problems[0]).vectors[-1]


def measure_batch_exponent() -> float:
    """Return the exponent by which the time of the pairwise kernel grows with the rows of a batch."""
    experiment = Experiment("pairwise", 10, 14, 100)
    single, full = (time_experiment(experiment, CPU, row_count, 1) for row_count in (1, MAX_BATCH_ROWS))
    return math.log(full / single, MAX_BATCH_ROWS)


def measure_cpu_constants() -> dict[str, Any]:
    fitted = fit_coefficients(CPU)
    point_seconds = {**cost_model.CPU_QUADRATURE_POINT_SECONDS, CPU.profile.register_bytes: fitted.quadrature_point}
    constants = {
        "CPU_QUADRATURE_POINT_SECONDS": point_seconds,
        "CPU_FLOAT32_RATIO": fitted.quadrature_point_float32 / fitted.quadrature_point,
        "CPU_TABLE_INDEX_STEP_SECONDS": fitted.table_index_step,
        "CPU_TABLE_LOOKUP_SECONDS": fitted.table_lookup,
        "CPU_PAIRWISE_EDGE_SECONDS": fitted.pairwise_edge,
        "CPU_PAIRWISE_LEAF_SECONDS": fitted.pairwise_leaf,
        "CPU_CLASS_EDGE_SECONDS": fitted.class_edge,
        "CPU_CLASS_LEAF_SECONDS": fitted.class_leaf,
        "PAIRWISE_BATCH_EXPONENT": measure_batch_exponent(),
        "IO_ENTRY_SECONDS": fitted.io_entry,
        "COVER_ENTRY_SECONDS": measure_entry_seconds(0),
        "BACKGROUND_ENTRY_SECONDS": measure_entry_seconds(32),
    }
    relative_experiments = {
        "SAABAS_POINTS_PER_LEVEL": Experiment("saabas", 100, 8),
        "INTERACTION_POINTS_PER_PLAYER": Experiment("quadrature", 30, 11, interactions=True),
        "PAIRWISE_LEAVES_PER_SLOPE": Experiment("pairwise", 1, 1, 300, model_output="probability"),
    }
    constants |= {name: solve_for_constant(name, case, fitted) for name, case in relative_experiments.items()}
    if (thread_count := resolve_thread_count(None)) > 1:
        experiment = Experiment("quadrature", 30, 11)
        serial, parallel = (time_experiment(experiment, CPU, 2000 * thread_count, count) for count in (1, thread_count))
        constants["THREAD_SCALING_EXPONENT"] = math.log(serial / parallel, thread_count)
    return constants


def measure_gpu_start_seconds() -> float:
    """Return how much longer a new process takes for its first call on the GPU than on the CPU."""
    script = (
        "import sys, skshap; paths = skshap.TreePaths.from_paths([skshap.Path(1.0, [(0, 0.5, None, 0.5)])]);"
        "skshap.TreeShapExplainer(paths, device=sys.argv[1]).shap_values([[1.0]] * 8)"
    )
    calls = [functools.partial(subprocess.check_call, [sys.executable, "-c", script, name]) for name in ("cuda", "cpu")]
    gpu_seconds, cpu_seconds = time_warm(*calls, round_count=2)
    return gpu_seconds - cpu_seconds


def measure_gpu_constants() -> dict[str, Any]:
    backend = get_gpu_backend(None)
    fitted = fit_coefficients(backend)
    float64_ratio = max(backend.profile.float64_slowdown / cost_model.MAX_HIDDEN_FLOAT64_SLOWDOWN, 1)
    call_seconds = time_experiment(Experiment("quadrature", 1, 1), backend, 1, 1)
    large_tree = Experiment("quadrature", 1, 30)
    tree_seconds = time_experiment(large_tree, backend, 1, 1) - call_seconds
    large_forest = Experiment("pairwise", 50, 30, 100)
    listing_seconds = time_experiment(large_forest, backend, 1, 1) - call_seconds
    return {
        "GPU_MULTIPROCESSOR_COUNT": backend.profile.multiprocessor_count,
        "GPU_QUADRATURE_POINT_SECONDS": fitted.quadrature_point / float64_ratio,
        "GPU_QUADRATURE_POINT_FLOAT32_SECONDS": fitted.quadrature_point_float32,
        "GPU_TABLE_INDEX_STEP_SECONDS": fitted.table_index_step,
        "GPU_TABLE_LOOKUP_SECONDS": fitted.table_lookup,
        "GPU_PAIRWISE_EDGE_SECONDS": fitted.pairwise_edge,
        "GPU_PAIRWISE_LEAF_SECONDS": fitted.pairwise_leaf,
        "GPU_CLASS_EDGE_SECONDS": fitted.class_edge,
        "GPU_CLASS_LEAF_SECONDS": fitted.class_leaf / float64_ratio,
        "GPU_CLASS_LISTING_SECONDS": listing_seconds / create_problem(large_forest).ensemble.split_count,
        "GPU_SERIAL_SPLIT_SECONDS": tree_seconds / create_problem(large_tree).ensemble.max_tree_size,
        "GPU_START_SECONDS": measure_gpu_start_seconds(),
        "GPU_CALL_SECONDS": call_seconds,
    }


def format_constant(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key}: {format_constant(item)}" for key, item in value.items()) + "}"
    return str(value) if isinstance(value, int) else f"{value:.2g}"


def replace_constants(source: str, constants: dict[str, Any]) -> str:
    """Return the source of `cost_model` with new values for `constants`."""
    for name, value in constants.items():
        source = re.sub(rf"^{name} = .*$", f"{name} = {format_constant(value)}", source, count=1, flags=re.MULTILINE)
    return source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--gpu", action="store_true", help="measure the GPU instead of the CPU")
    parser.add_argument("--write", action="store_true", help="rewrite skshap/algorithms/cost_model.py")
    arguments = parser.parse_args()
    constants = measure_gpu_constants() if arguments.gpu else measure_cpu_constants()
    for name, value in list(constants.items()):
        is_resolved = min(value.values() if isinstance(value, dict) else [value]) > 0
        measured = format_constant(value) if is_resolved else "not resolved by these timings"
        print(f"{name}: {format_constant(getattr(cost_model, name))} -> {measured}")
        if not is_resolved:
            del constants[name]
    if arguments.write:
        path = Path(cost_model.__file__)
        path.write_text(replace_constants(path.read_text(), constants))


if __name__ == "__main__":
    main()
