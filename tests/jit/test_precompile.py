"""Runs `python -m skshap compile` with two small workloads in place of the package's."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import skshap
from skshap.jit.target import list_host_levels

pytestmark = pytest.mark.any_backend

KERNEL_SOURCE = """
from skshap.jit import kernel

@kernel
def increment(x):
    return x + 1

def list_workloads():
    return [lambda: increment(increment(1) / 2), lambda: increment(2)]
"""
COMMAND_SOURCE = """
import sample_kernel, skshap.__main__
skshap.__main__.list_workloads = sample_kernel.list_workloads
skshap.__main__.main()
"""


@pytest.fixture
def run_command(tmp_path):
    (tmp_path / "sample_kernel.py").write_text(KERNEL_SOURCE)
    variables = {"PYTHONPATH": str(Path(skshap.__file__).parents[1]), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}

    def run(*arguments):
        command = [sys.executable, "-c", COMMAND_SOURCE, "compile", "--jobs", "1", *arguments]
        return subprocess.check_output(command, cwd=tmp_path, env={**os.environ, **variables}, text=True, timeout=120)

    return run


def test_command_compiles_each_missing_specialization_once(run_command):
    assert run_command().startswith("Compiled 2 kernels")
    assert run_command().startswith("Compiled 0 kernels")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")
def test_command_writes_the_same_entries_for_each_level(run_command, tmp_path):
    run_command("--output-directory", "kernels", "--levels", "x86-64", "host")
    (toolchain_directory,) = (tmp_path / "kernels").iterdir()
    lowest, highest = (sorted(os.listdir(toolchain_directory / level)) for level in ("x86-64", list_host_levels()[0]))
    assert len(lowest) == 2
    assert lowest == highest
    assert not (tmp_path / "cache").exists()
