"""The command line: `python -m skshap compile`."""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from skshap.engine.warmup import list_workloads
from skshap.jit.cache import get_default_cache
from skshap.jit.precompile import compile_levels, fill_cache
from skshap.jit.target import LEVELS
from skshap.utils.threads import resolve_thread_count

# Further processes would mostly wait for the kernels that every workload starts with, and each takes 0.5 GB.
_MAX_DEFAULT_PROCESSES = 8


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m skshap")
    summary = "Compile all kernels that are neither in the wheel nor in the cache."
    command = parser.add_subparsers(dest="command", required=True).add_parser(
        "compile", help=summary, description=summary
    )
    command.add_argument("--jobs", type=int, help="the number of processes (default: one per core, at most 8)")
    wheel_options = command.add_argument_group("building a wheel")
    wheel_options.add_argument("--output-directory", type=Path, help="write all kernels here instead of to the cache")
    wheel_options.add_argument("--levels", nargs="+", choices=["host", *LEVELS], help="instruction-set levels")
    arguments = parser.parse_args()
    if arguments.jobs is not None and arguments.jobs < 1:
        command.error(f"--jobs must be positive, not {arguments.jobs}")
    if arguments.levels and arguments.output_directory is None:
        command.error("--levels requires --output-directory")

    process_count = arguments.jobs or min(resolve_thread_count(-1), _MAX_DEFAULT_PROCESSES)
    start_time = time.perf_counter()
    try:
        if arguments.output_directory is None:
            compiled = fill_cache(list_workloads(), get_default_cache(), process_count)
        else:
            levels = arguments.levels or ["host"]
            compiled = compile_levels(list_workloads(), levels, arguments.output_directory, process_count)
    except OSError as error:
        parser.exit(1, f"{error}\n")
    print(f"Compiled {len(compiled)} kernels in {time.perf_counter() - start_time:.0f} s.")


if __name__ == "__main__":
    main()
