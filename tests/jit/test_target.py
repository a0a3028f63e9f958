import pytest

from skshap.jit.target import LEVELS, compute_register_bytes, list_supported_levels

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize(
    ("cpu_name", "cpu_features", "expected"),
    [
        ("x86-64-v2", None, 16),
        ("x86-64-v3", None, 32),
        ("x86-64-v4", None, 64),
        ("x86-64-v3", "", 32),
        ("x86-64-v4", "-avx512f", 32),
        ("x86-64-v2", "+avx2", 32),
        ("generic", "", 16),
        (None, "+avx,+avx2,-avx512f", 32),
        (None, "+avx,+avx2,+avx512f", 64),
        (None, "+neon", 16),
    ],
)
def test_register_width_follows_the_numba_target(cpu_name, cpu_features, expected):
    assert compute_register_bytes(cpu_name, cpu_features) == expected


V2_FEATURES = "+cx16,+popcnt,+sahf,+sse3,+sse4.1,+sse4.2,+ssse3"
V3_FEATURES = f"{V2_FEATURES},+avx,+avx2,+bmi,+bmi2,+f16c,+fma,+lzcnt,+movbe,+xsave"
V4_FEATURES = f"{V3_FEATURES},+avx512bw,+avx512cd,+avx512dq,+avx512f,+avx512vl"


@pytest.mark.skipif("x86-64" not in LEVELS, reason="needs an x86-64 processor")
@pytest.mark.parametrize(
    ("cpu_features", "register_bytes", "expected"),
    [
        (V4_FEATURES, 64, ["x86-64-v4", "x86-64-v3", "x86-64-v2", "x86-64"]),
        (V4_FEATURES, 32, ["x86-64-v3", "x86-64-v2", "x86-64"]),
        (V4_FEATURES.replace("+avx512bw", "-avx512bw"), 64, ["x86-64-v3", "x86-64-v2", "x86-64"]),
        (V4_FEATURES.replace("+fma", "-fma"), 64, ["x86-64-v2", "x86-64"]),
        ("", 16, ["x86-64"]),
    ],
)
def test_level_requires_all_of_its_features(cpu_features, register_bytes, expected):
    assert list_supported_levels(cpu_features, register_bytes) == expected
