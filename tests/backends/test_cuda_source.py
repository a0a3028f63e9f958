"""Every kernel compiles with NVRTC for old and new GPUs. This needs no GPU."""

import os
import subprocess
import sys

import numpy as np
import pytest

from skshap.algorithms.coalitions import cuda as coalitions
from skshap.algorithms.pairwise.cuda_classes import CLASS_KERNEL, LISTING_KERNEL, ROUTING_KERNEL, TABULATING_KERNEL
from skshap.algorithms.pairwise.cuda_pairs import PAIR_KERNEL
from skshap.algorithms.partial_dependence.cuda import KERNEL as DEPENDENCE_KERNEL
from skshap.algorithms.quadrature.cuda import KERNELS as QUADRATURE_KERNELS
from skshap.algorithms.saabas.cuda import KERNEL as SAABAS_KERNEL
from skshap.algorithms.tables.cuda import KERNEL as TABLES_KERNEL
from skshap.backends.cuda.io_kernels import MOMENT_KERNEL, PROJECT_KERNEL, QUANTIZE_KERNEL
from skshap.backends.cuda.structs import ArgumentStruct, declare_record

pytestmark = pytest.mark.any_backend

SHALLOW = {"MAX_DEPTH": 15, "FLAG_WORD": "u32", "MAX_POINT_COUNT": 4, "POINT_COUNT_MASK": 0b11010}
DEEP = {"MAX_DEPTH": 112, "FLAG_WORD": "u64", "MAX_POINT_COUNT": 6, "POINT_COUNT_MASK": 64}
ALL_FEATURES = {"HAS_CATEGORIES": True, "USE_STACK_ARENA": True, "HAS_PAIRS": True}
VARIANTS = [
    QUANTIZE_KERNEL.specialize(INPUT_TYPE="float", COMPARED_TYPE="double"),
    QUANTIZE_KERNEL.specialize(INPUT_TYPE="double", COMPARED_TYPE="float"),
    MOMENT_KERNEL.specialize(),
    PROJECT_KERNEL.specialize(ACCUMULATOR_TYPE="i64", RESULT_TYPE="float"),
    PROJECT_KERNEL.specialize(ACCUMULATOR_TYPE="double", RESULT_TYPE="double"),
    QUADRATURE_KERNELS["float64"].specialize(**SHALLOW, ROWS_PER_THREAD=2, USE_SHARED_ACCUMULATORS=True),
    QUADRATURE_KERNELS["float32"].specialize(**SHALLOW, REAL="float", ROWS_PER_THREAD=4),
    QUADRATURE_KERNELS["float64"].specialize(**DEEP, **ALL_FEATURES, ROWS_PER_THREAD=2),
    TABLES_KERNEL.specialize(REGISTER_COUNT=80, USE_SHARED_ACCUMULATORS=True),
    TABLES_KERNEL.specialize(REGISTER_COUNT=866, **ALL_FEATURES),
    PAIR_KERNEL.specialize(MAX_UNIQUE_DEPTH=32, USE_SHARED_ACCUMULATORS=True),
    PAIR_KERNEL.specialize(MAX_UNIQUE_DEPTH=480, **ALL_FEATURES),
    ROUTING_KERNEL.specialize(HAS_CATEGORIES=True),
    LISTING_KERNEL.specialize(MAX_UNIQUE_DEPTH=12),
    TABULATING_KERNEL.specialize(MAX_UNIQUE_DEPTH=4, ENTRY_COUNT=11, IS_TABULATING=True),
    CLASS_KERNEL.specialize(MAX_UNIQUE_DEPTH=8, ENTRY_COUNT=37, STACK_SIZE=32),
    CLASS_KERNEL.specialize(
        MAX_UNIQUE_DEPTH=32, ENTRY_COUNT=0, STACK_SIZE=2050, HAS_CATEGORIES=True, USE_STACK_ARENA=True
    ),
    coalitions.PREFIX_KERNEL.specialize(HAS_CATEGORIES=True),
    coalitions.SUBSET_KERNEL.specialize(),
    coalitions.PREFIX_SUM_KERNEL.specialize(),
    coalitions.SUBSET_SUM_KERNEL.specialize(),
    coalitions.DERIVATIVE_KERNEL.specialize(),
    coalitions.CONTRIBUTION_KERNEL.specialize(),
    SAABAS_KERNEL.specialize(),
    DEPENDENCE_KERNEL.specialize(MAX_DEPTH=15, HAS_CATEGORIES=True),
]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("variant", VARIANTS, ids=lambda variant: variant.kernel.name)
def test_kernel_compiles(variant, architecture):
    pytest.importorskip("cuda.core")
    from skshap.backends.cuda.nvrtc import compile_cubin

    cubin = bytes(compile_cubin(variant, architecture).code)
    assert cubin.startswith(b"\x7fELF")
    assert variant.kernel.name.encode() in cubin


def test_kernel_compiles_for_a_user_without_a_home_directory():
    pytest.importorskip("cuda.core")
    script = """
import pwd
def raise_key_error(uid):
    raise KeyError(uid)
pwd.getpwuid = raise_key_error
from skshap.algorithms.saabas.cuda import KERNEL
from skshap.backends.cuda.nvrtc import compile_cubin
print(bytes(compile_cubin(KERNEL.specialize(), "sm_90").code)[1:4].decode())
"""
    environment = {name: value for name, value in os.environ.items() if name not in ("HOME", "XDG_CACHE_HOME")}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=environment)
    assert result.stdout == "ELF\n", result.stderr


def test_record_declaration_follows_the_dtype():
    dtype = np.dtype([("count", "u2"), ("values", "f8", (3,))], align=True)
    expected = "struct alignas(16) Item { u16 count; double values[3]; }; static_assert(sizeof(Item) == 32);"
    assert declare_record("Item", dtype).split() == expected.split()


def test_arguments_are_packed_in_the_declared_order():
    arguments = ArgumentStruct("Arguments", values="const double*", scale="double", count="i64", mask="u32*")
    values = np.zeros(4)
    packed = arguments.pack(count=-3, mask=None, scale=0.5, values=values)
    assert np.frombuffer(packed.data, "i8,f8,i8,i8").item() == (values.ctypes.data, 0.5, -3, 0)
    with pytest.raises(ValueError, match="contiguous"):
        arguments.pack(count=2, mask=None, scale=0.5, values=values[::2])
