"""Table lookups on a GPU. The tables themselves are built on the CPU."""

from __future__ import annotations

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.tables.interpolation import compute_row_factors
from skshap.algorithms.tables.layout import INDEX_REGISTER_COUNT, INDEX_STEP, LOOKUP_TABLE, TABLE_BLOCK, TABLE_GROUP
from skshap.algorithms.tables.plan import TablePlan
from skshap.backends.cuda.backend import CudaBackend, CudaTile
from skshap.backends.cuda.chunks import create_unit_chunks
from skshap.backends.cuda.launcher import KernelLauncher, LaunchSpec, round_up_depth
from skshap.backends.cuda.source import CudaKernel
from skshap.backends.cuda.structs import ArgumentStruct

# The first five fields are those of `TableLayout`.
_PLAN_ARGUMENTS = ArgumentStruct(
    "TablePlan",
    steps="const IndexStep*",
    tables="const LookupTable*",
    groups="const TableGroup*",
    blocks="const TableBlock*",
    lane_accumulators="const int*",
    entries="const TableVector*",  # The vectors of `blocks`.
    spare_accumulator="i64",
)
KERNEL = CudaKernel(
    "look_up_rows",
    __package__,
    "kernel.cu",
    [_PLAN_ARGUMENTS],
    records={
        "IndexStep": INDEX_STEP,
        "LookupTable": LOOKUP_TABLE,
        "TableGroup": TABLE_GROUP,
        "TableBlock": TABLE_BLOCK,
        "TableVector": np.dtype([("lanes", "f8", (8,))]),
    },
    constants={"INDEX_REGISTER_COUNT": INDEX_REGISTER_COUNT},
)


class TablesCudaStage:
    def __init__(self, problem: AttributionProblem, plan: TablePlan, backend: CudaBackend) -> None:
        self._problem = problem
        self._interpolation_node = plan.interpolation_node
        ensemble, layout = problem.ensemble, plan.layout
        register_count = INDEX_REGISTER_COUNT + 2 * round_up_depth(ensemble.max_depth) + 2
        spec = LaunchSpec(
            KERNEL,
            macros={"REGISTER_COUNT": register_count},
            arguments=_PLAN_ARGUMENTS.pack(
                # All partitions of a layout share these four arrays.
                steps=backend.upload(layout.steps, problem.cache),
                tables=backend.upload(layout.tables, problem.cache),
                groups=backend.upload(layout.groups, problem.cache),
                lane_accumulators=backend.upload(layout.lane_accumulators, problem.cache),
                blocks=backend.upload(layout.blocks),
                entries=backend.upload(plan.entries),
                spare_accumulator=problem.accumulators.size,
            ),
            unit_chunks=create_unit_chunks(layout.blocks["output"][:-1], ensemble.accumulator_offsets),
            chunk_costs=np.diff(layout.blocks["first_step"]),
            stack_bytes=2 * register_count,
            has_pairs=problem.accumulators.has_pairs,
        )
        self._launcher = KernelLauncher(backend, ensemble, problem.ensemble_cache, spec)

    def run(self, tile: CudaTile) -> None:
        self._launcher.run(tile)
        if self._interpolation_node is not None:
            row_factors = compute_row_factors(self._problem, self._interpolation_node, tile)
            tile.flush_scaled(row_factors, self._problem.accumulators.size)
