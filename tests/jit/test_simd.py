import numpy as np
import pytest

from skshap.jit import kernel
from skshap.jit.simd import allocate_vectors, compare_less_equal, fma, get_vector_pointer, select, sum_lanes

pytestmark = pytest.mark.any_backend


@kernel
def sum_selected_products(values, codes, bound):
    x = get_vector_pointer(values)
    lane_mask = compare_less_equal(get_vector_pointer(codes)[0], bound)
    return sum_lanes(select(lane_mask, fma(x[0], x[1], x[2]), x[0] - 1.0))


@pytest.mark.parametrize("lane_count", [1, 8, 64])
def test_vector_operations_equal_numpy(lane_count):
    rng = np.random.default_rng(0)
    values = allocate_vectors((3,), np.float64, lane_count)
    codes = allocate_vectors((1,), np.int32, lane_count)
    a, b, c = values["lanes"] = rng.integers(-9, 9, (3, lane_count))
    codes["lanes"] = rng.integers(-5, 5, lane_count)
    assert sum_selected_products(values, codes, -1) == np.where(codes["lanes"][0] <= -1, a * b + c, a - 1).sum()


@pytest.mark.parametrize("shape", [(1,), (3, 5)])
def test_vectors_start_on_a_cache_line(shape):
    vectors = allocate_vectors(shape, np.float32, 8)
    assert vectors.ctypes.data % 64 == 0
    assert vectors["lanes"].shape == (*shape, 8)
    assert not vectors["lanes"].any()
