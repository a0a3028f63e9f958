"""The quadrature traversal on a GPU."""

from __future__ import annotations

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.quadrature import schedule
from skshap.algorithms.quadrature.instruction_stream import (
    ENTER_SECOND_CHILD,
    INSTRUCTION,
    START_TREE,
    build_instruction_stream,
)
from skshap.algorithms.quadrature.plan import (
    HEADER_FIELDS,
    HEADER_SIZE,
    INTERACTION_TERM,
    RULE_FAILED_DERIVATIVE,
    RULE_SIZE,
    RULE_WEIGHT,
    QuadraturePlan,
)
from skshap.backends.cuda.backend import CudaBackend, get_max_rows_per_thread
from skshap.backends.cuda.chunks import create_unit_chunks
from skshap.backends.cuda.launcher import KernelLauncher, LaunchSpec, round_up_depth
from skshap.backends.cuda.source import CudaKernel
from skshap.backends.cuda.structs import ArgumentStruct

_PLAN_ARGUMENTS = ArgumentStruct(
    "QuadraturePlan",
    instructions="const Instruction*",
    coefficients="const uint4*",  # The coefficient records, in units of 16 bytes.
    rules="const REAL*",  # (points of all rules, RULE_SIZE)
    interaction_offsets="const i64*",  # (splits + 1,)
    interaction_terms="const InteractionTerm*",
)
_CONSTANTS = {
    "HEADER_SIZE": HEADER_SIZE,
    "RULE_SIZE": RULE_SIZE,
    "RULE_WEIGHT": RULE_WEIGHT,
    "RULE_FAILED_DERIVATIVE": RULE_FAILED_DERIVATIVE,
    "TERMINAL_AND_LEAF": schedule.TERMINAL_AND_LEAF,
    "TWO_TERMINALS": schedule.TWO_TERMINALS,
    "ENTER": schedule.ENTER,
    "ENTER_FORK": schedule.ENTER_FORK,
    "EXIT_WITH_LEAF": schedule.EXIT_WITH_LEAF,
    "EXIT_WITH_TERMINAL": schedule.EXIT_WITH_TERMINAL,
    "EXIT_FORK": schedule.EXIT_FORK,
    "START_TREE": START_TREE,
    "ENTER_SECOND_CHILD": ENTER_SECOND_CHILD,
}
# There is one kernel for each dtype of the arithmetic.
KERNELS = {
    dtype: CudaKernel(
        "traverse_trees",
        __package__,
        "kernel.cu",
        [_PLAN_ARGUMENTS],
        records={
            "Instruction": INSTRUCTION,
            "InteractionTerm": INTERACTION_TERM,
            "CoefficientHeader": np.dtype([(name, dtype) for name in HEADER_FIELDS]),
        },
        constants=_CONSTANTS,
    )
    for dtype in ("float32", "float64")
}


def create_cuda_stage(problem: AttributionProblem, plan: QuadraturePlan, backend: CudaBackend) -> KernelLauncher:
    ensemble = problem.ensemble
    dtype = plan.coefficients.dtype
    stream = build_instruction_stream(ensemble, plan)
    point_counts = stream.passes["point_count"]
    unit_chunks = create_unit_chunks(stream.pass_outputs, ensemble.accumulator_offsets, stream.pass_offsets)
    unit_chunks["parameter_offset"] = stream.passes["first_point"]
    unit_chunks["parameter_count"] = point_counts
    max_depth = round_up_depth(ensemble.max_depth)
    rows_per_thread = get_max_rows_per_thread(dtype.name)
    interaction_offsets, interaction_terms = plan.interactions or (None, None)
    spec = LaunchSpec(
        KERNELS[dtype.name],
        macros={
            "MAX_DEPTH": max_depth,
            "FLAG_WORD": "u32" if max_depth < 16 else "u64",
            "MAX_POINT_COUNT": plan.max_point_count,
            "POINT_COUNT_MASK": int(np.bitwise_or.reduce(1 << point_counts)),
        },
        arguments=_PLAN_ARGUMENTS.pack(
            instructions=backend.upload(stream.instructions),
            coefficients=backend.upload(plan.coefficients),
            rules=backend.upload(plan.rules),
            interaction_offsets=backend.upload(interaction_offsets),
            interaction_terms=backend.upload(interaction_terms),
        ),
        unit_chunks=unit_chunks,
        chunk_costs=np.diff(stream.pass_offsets) * (point_counts + 2),
        stack_bytes=(max_depth + 1) * (2 * plan.max_point_count * dtype.itemsize + 1) * rows_per_thread,
        rows_per_thread=rows_per_thread,
        dtype=dtype.name,
        has_pairs=plan.interactions is not None,
    )
    return KernelLauncher(backend, ensemble, problem.ensemble_cache, spec)
