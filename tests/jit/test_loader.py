"""The first call of a kernel in a new process."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skshap
from skshap.jit.target import LEVELS

pytestmark = pytest.mark.any_backend
requires_posix = pytest.mark.skipif(os.name != "posix", reason="needs fork, resource limits or a pseudoterminal")

PACKAGE_DIRECTORY = Path(skshap.__file__).parent
KERNEL_SOURCE = """
from skshap.jit import kernel

@kernel
def increment(x):
    return x + 1
"""


@pytest.fixture
def run_script(tmp_path):
    (tmp_path / "sample_kernel.py").write_text(KERNEL_SOURCE)

    def run(source, stderr=subprocess.PIPE, **variables):
        defaults = {"PYTHONPATH": str(PACKAGE_DIRECTORY.parent), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        process = subprocess.run(
            [sys.executable, "-c", f"from sample_kernel import increment\n{source}"],
            env={**os.environ, "SKSHAP_REQUIRE_COMPILED": "", **defaults, **variables},
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
            timeout=120,
        )
        assert process.returncode == 0, process.stderr
        return process

    return run


def test_cached_kernel_loads_without_the_compiler_and_a_truncated_one_is_replaced(run_script, tmp_path):
    process = run_script("import atexit; atexit.register(lambda: print(increment(1)))")
    assert (process.stdout, process.stderr) == ("2\n", "")
    (path,) = tmp_path.rglob("*.nbc")
    os.truncate(path, 100)
    run_script("assert increment(1) == 2")
    source = """
import sys
assert increment(1) == 2 and "numba.np.linalg" not in sys.modules
try:
    increment(1.5)
except RuntimeError as error:
    print(error)
"""
    message = run_script(source, SKSHAP_REQUIRE_COMPILED="1").stdout
    assert "forbids compiling the kernel sample_kernel.increment" in message


@requires_posix
def test_notice_is_printed_once_on_a_terminal_and_a_failed_write_is_ignored(run_script, tmp_path):
    source = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
assert increment(1) == 2 and increment(1.5) == 2.5
"""
    reader, writer = os.openpty()
    with open(reader, "rb", buffering=0) as terminal, open(writer, "wb") as stderr:
        run_script(source, stderr, PYTHONDONTWRITEBYTECODE="1")
        os.write(writer, b"end\n")
        lines = list(iter(terminal.readline, b"end\r\n"))
    assert len(lines) == 1
    assert b"python -m skshap compile" in lines[0]
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@requires_posix
def test_kernel_works_after_an_interrupt_during_the_imports_of_the_compiler(run_script):
    source = """
import signal, sys, threading

def interrupt_import(event, arguments):
    if event == "import" and arguments[0] == "numba.np.linalg":
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt_import)
try:
    increment(1)
except KeyboardInterrupt:
    print("interrupted")
print(increment(1), increment(1.5))
"""
    assert run_script(source).stdout == "interrupted\n2 2.5\n"


@requires_posix
def test_child_works_after_a_fork_while_another_thread_compiles(run_script):
    source = """
import os, signal, sys, threading

is_compiling = threading.Event()
sys.addaudithook(lambda event, arguments: event == "import" and "numba.np.linalg" in arguments and is_compiling.set())
threading.Thread(target=increment, args=(1,)).start()
assert is_compiling.wait(60)
if not (process_id := os.fork()):
    signal.alarm(60)
    os._exit(0 if increment(1.5) == 2.5 else 1)
assert os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1]) == 0
"""
    run_script(source)


def test_package_loads_kernels_and_cuda_sources_from_a_zip_file(run_script, tmp_path):
    run_script("increment(1)", NUMBA_CPU_NAME="generic")
    (entry,) = tmp_path.rglob("*.nbc")
    ignored = shutil.ignore_patterns("__pycache__", "precompiled")
    package = shutil.copytree(PACKAGE_DIRECTORY, tmp_path / "archive" / "skshap", ignore=ignored)
    directory = package / "jit" / "precompiled" / entry.parents[1].name / next(iter(LEVELS))
    directory.mkdir(parents=True)
    shutil.move(entry, directory)
    archive = shutil.make_archive(str(tmp_path / "package"), "zip", package.parent)
    source = """
import skshap
from skshap.backends.cuda.io_kernels import PROJECT_KERNEL
from skshap.jit import get_kernel_register_bytes
assert ".zip" in skshap.__file__ and increment(1) == 2 and get_kernel_register_bytes() == 16
assert "project_rows" in PROJECT_KERNEL.specialize().generate_source()
"""
    run_script(source, PYTHONPATH=archive, SKSHAP_REQUIRE_COMPILED="1")
