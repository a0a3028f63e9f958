from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from skshap.jit.cache import KernelCache

pytestmark = pytest.mark.any_backend

DATA = np.random.default_rng(0).bytes(100_000)


@pytest.mark.parametrize(
    "corrupt",
    [lambda data: b"", lambda data: data[:-1], lambda data: data[:5000] + bytes(1000) + data[6000:]],
    ids=["empty", "truncated", "overwritten"],
)
def test_corrupt_entry_is_skipped_and_can_be_replaced(tmp_path, corrupt):
    cache = KernelCache([tmp_path])
    assert cache.write_entry("entry", DATA)
    (path,) = tmp_path.iterdir()
    path.write_bytes(corrupt(path.read_bytes()))
    assert list(cache.iter_entries("entry")) == []
    assert cache.write_entry("entry", DATA)
    assert list(cache.iter_entries("entry")) == [DATA]


def test_unwritable_directory_is_skipped(tmp_path):
    (tmp_path / "file").touch()
    assert not KernelCache([tmp_path / "file"]).write_entry("entry", DATA)
    cache = KernelCache([tmp_path / "file", tmp_path / "directory"])
    assert cache.write_entry("entry", DATA)
    assert list(cache.iter_entries("entry")) == [DATA]


def test_precompiled_directory_is_read_first_and_never_written(tmp_path):
    KernelCache([tmp_path / "wheel"]).write_entry("entry", b"precompiled")
    cache = KernelCache([tmp_path / "user"], tmp_path / "wheel")
    cache.write_entry("entry", b"compiled later")
    assert list(cache.iter_entries("entry")) == [b"precompiled", b"compiled later"]


def test_concurrent_writers_leave_one_complete_entry(tmp_path):
    cache = KernelCache([tmp_path])

    def write_and_read(_):
        cache.write_entry("entry", DATA)
        return list(cache.iter_entries("entry"))

    with ThreadPoolExecutor(4) as executor:
        assert list(executor.map(write_and_read, range(40))) == [[DATA]] * 40
    assert len(list(tmp_path.iterdir())) == 1
