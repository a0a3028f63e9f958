"""ICE curves on a GPU. A thread follows one row, and each edge beside that row's path that grid points take."""

from __future__ import annotations

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.partial_dependence.plan import SegmentPlan
from skshap.attribution.links import InverseLink
from skshap.backends.base import DEFAULT_ACCUMULATOR_BOUND
from skshap.backends.cuda.backend import CudaBackend, CudaTile
from skshap.backends.cuda.chunks import create_unit_chunks
from skshap.backends.cuda.launcher import KernelLauncher, LaunchSpec, round_up_depth
from skshap.backends.cuda.source import CudaKernel, compute_fixed_point_one
from skshap.backends.cuda.structs import ArgumentStruct

_PLAN_ARGUMENTS = ArgumentStruct(
    "DependencePlan",
    tree_offsets="const i64*",
    nodes="const SplitNode*",
    edge_offsets="const i64*",
    boundaries="const int*",
    segment_count="i64",
)
KERNEL = CudaKernel("accumulate_curve_differences", __package__, "kernel.cu", [_PLAN_ARGUMENTS])
_PENDING_EDGE_BYTES = 16


class PartialDependenceCudaStage:
    def __init__(
        self, problem: AttributionProblem, plan: SegmentPlan, inverse_link: InverseLink | None, backend: CudaBackend
    ) -> None:
        self._ensemble = problem.ensemble
        self._inverse_link = inverse_link
        self._first_segments = plan.first_segments
        self._launcher = _create_launcher(problem, plan, backend) if problem.ensemble.split_count else None

    def run(self, tile: CudaTile) -> None:
        ensemble = self._ensemble
        if self._launcher is not None:
            self._launcher.run(tile)
        shape = ensemble.output_count, len(self._first_segments), tile.row_stride
        differences = tile.accumulators[: shape[0] * shape[1]].reshape(shape)[:, :, : tile.row_count]
        # Integer sums are exact and may wrap around, so one prefix sum serves all players.
        curves = differences.cumsum(axis=1)
        curves[:, 1:] -= curves[:, tile.to_device(self._first_segments[1:] - 1)]
        curves[:, 1:] += differences[:, :1]
        factors = ensemble.scale / compute_fixed_point_one(DEFAULT_ACCUMULATOR_BOUND)
        curves = curves * tile.to_device(factors[:, None, None])
        curves += tile.to_device(ensemble.center[:, None, None])
        if self._inverse_link is not None:
            curves = self._inverse_link.apply(curves, None)
        tile.add_values(0, curves.reshape(-1, tile.row_count))


def _create_launcher(problem: AttributionProblem, plan: SegmentPlan, backend: CudaBackend) -> KernelLauncher:
    ensemble, ensemble_cache = problem.ensemble, problem.ensemble_cache
    max_depth = round_up_depth(ensemble.max_depth)
    spec = LaunchSpec(
        KERNEL,
        macros={"MAX_DEPTH": max_depth},
        arguments=_PLAN_ARGUMENTS.pack(
            tree_offsets=backend.upload(ensemble.trees.tree_offsets, ensemble_cache),
            nodes=backend.upload(ensemble.trees.nodes, ensemble_cache),
            edge_offsets=backend.upload(plan.edge_offsets),
            boundaries=backend.upload(plan.boundaries),
            segment_count=len(plan.first_segments),
        ),
        unit_chunks=create_unit_chunks(ensemble.get_root_field("output"), ensemble.accumulator_offsets),
        chunk_costs=np.log2(ensemble.tree_sizes + 1) ** 2,
        stack_bytes=_PENDING_EDGE_BYTES * max_depth,
        allows_shared_accumulators=False,
    )
    return KernelLauncher(backend, ensemble, ensemble_cache, spec)
