import numpy as np
import pytest

from skshap.jit import keyed_kernel

pytestmark = pytest.mark.any_backend


@keyed_kernel
def compute_dot_product(vectors):
    total = 0.0
    for index in range(len(vectors[0])):
        total += vectors[0][index] * vectors[1][index]
    return total


def test_keyed_kernel_selects_the_overload_of_its_key():
    for dtype in [np.float32, np.int32, np.float64] * 2:
        assert compute_dot_product(dtype, (np.arange(4, dtype=dtype), np.full(4, 2, dtype))) == 12
