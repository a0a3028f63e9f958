"""Assembles a kernel's CUDA source from its `.cu` file, generated structs, constants and a variant's macros."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from skshap.backends.base import DEFAULT_ACCUMULATOR_BOUND
from skshap.backends.cuda.chunks import CHUNK
from skshap.backends.cuda.structs import ArgumentStruct, declare_record
from skshap.compiler.records import CATEGORICAL_FLAG, COLUMN_MASK, MIRRORED_FLAG, SPLIT_CONDITION, SPLIT_NODE

THREADS_PER_BLOCK = 128

# The first argument of every kernel that traverses trees.
TILE_ARGUMENTS = ArgumentStruct(
    "Tile",
    features="const int*",  # (columns, row_stride)
    accumulators="u64*",  # (accumulators, row_stride), in fixed point
    row_stride="i64",  # The row count, padded to a whole number of thread blocks.
    row_count="i64",
    chunks="const Chunk*",
    chunk_count="i64",
    stack_arena="char*",
    conditions="const SplitCondition*",
    category_sets="const u32*",
)

_TYPE_ALIASES = (
    "using i64 = long long;\nusing u64 = unsigned long long;\nusing u32 = unsigned;\nusing u16 = unsigned short;"
)
_COMMON_RECORDS = {"SplitCondition": SPLIT_CONDITION, "SplitNode": SPLIT_NODE, "Chunk": CHUNK}


def compute_fixed_point_one(accumulator_bound: float) -> float:
    """Return the integer that represents 1.0, such that sums up to `accumulator_bound` leave a spare bit in int64."""
    return 2.0 ** (62 - math.ceil(math.log2(accumulator_bound)))


# `common.cu` describes the macros that a variant can replace.
_COMMON_MACROS = {
    "THREADS_PER_BLOCK": THREADS_PER_BLOCK,
    "CATEGORICAL_FLAG": CATEGORICAL_FLAG,
    "MIRRORED_FLAG": MIRRORED_FLAG,
    "COLUMN_MASK": COLUMN_MASK,
    "REAL": "double",
    "ROWS_PER_THREAD": 1,
    "FIXED_POINT_ONE": compute_fixed_point_one(DEFAULT_ACCUMULATOR_BOUND),
    "USE_SHARED_ACCUMULATORS": False,
    "USE_STACK_ARENA": False,
    "HAS_CATEGORIES": False,
    "HAS_PAIRS": False,
}


@dataclass(frozen=True, eq=False)
class CudaKernel:
    """A `.cu` file, and the declarations that precede it.

    Attributes:
        name: The kernel function.
        package: The Python package that contains the file.
        file_name: The path of the file within `package`.
        arguments: The structs that the kernel takes, apart from `Tile`.
        records: The NumPy dtype of each struct that the file uses.
        constants: Macros that are the same in all variants.
    """

    name: str
    package: str
    file_name: str
    arguments: Sequence[ArgumentStruct] = ()
    records: Mapping[str, np.dtype[Any]] = field(default_factory=dict)
    constants: Mapping[str, Any] = field(default_factory=dict)

    def specialize(self, **macros: Any) -> KernelVariant:
        return KernelVariant(self, tuple(macros.items()))


class KernelVariant(NamedTuple):
    """A kernel with the macros of one compilation."""

    kernel: CudaKernel
    macros: tuple[tuple[str, Any], ...]

    def generate_source(self) -> str:
        kernel = self.kernel
        macros = {**_COMMON_MACROS, **kernel.constants, **dict(self.macros)}
        parts = [f"#define {name} {int(value) if isinstance(value, bool) else value}" for name, value in macros.items()]
        parts.append(_TYPE_ALIASES)
        parts += [declare_record(name, dtype) for name, dtype in {**_COMMON_RECORDS, **kernel.records}.items()]
        parts += [arguments.declare() for arguments in (TILE_ARGUMENTS, *kernel.arguments)]
        parts.append(resources.files(__package__).joinpath("kernels/common.cu").read_text("utf-8"))
        parts.append(resources.files(kernel.package).joinpath(kernel.file_name).read_text("utf-8"))
        return "\n".join(parts)
