"""Saabas values on a GPU."""

from __future__ import annotations

import numpy as np

from skshap.backends.cuda.backend import CudaBackend
from skshap.backends.cuda.chunks import create_unit_chunks
from skshap.backends.cuda.launcher import KernelLauncher, LaunchSpec
from skshap.backends.cuda.source import CudaKernel
from skshap.backends.cuda.structs import ArgumentStruct
from skshap.compiler import CompiledEnsemble
from skshap.utils.cache import CacheScope

_PLAN_ARGUMENTS = ArgumentStruct("SaabasPlan", tree_offsets="const i64*", nodes="const SplitNode*")
KERNEL = CudaKernel("accumulate_saabas_values", __package__, "kernel.cu", [_PLAN_ARGUMENTS])


def create_cuda_stage(
    ensemble: CompiledEnsemble, ensemble_cache: CacheScope, accumulator_bound: float, backend: CudaBackend
) -> KernelLauncher:
    spec = LaunchSpec(
        KERNEL,
        macros={},
        arguments=_PLAN_ARGUMENTS.pack(
            tree_offsets=backend.upload(ensemble.trees.tree_offsets, ensemble_cache),
            nodes=backend.upload(ensemble.trees.nodes, ensemble_cache),
        ),
        unit_chunks=create_unit_chunks(ensemble.get_root_field("output"), ensemble.accumulator_offsets),
        chunk_costs=np.log2(ensemble.tree_sizes + 1),
        accumulator_bound=accumulator_bound,
    )
    return KernelLauncher(backend, ensemble, ensemble_cache, spec)
