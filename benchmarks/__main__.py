"""`python -m benchmarks [suite ...]` prints each suite's results as Markdown tables."""

from __future__ import annotations

import argparse
import contextlib
import io
import sys
import warnings

import joblib
from llvmlite.binding import get_host_cpu_name
from threadpoolctl import threadpool_limits

from benchmarks import (
    checks,
    composites,
    extended,
    features,
    gpu,
    headline,
    large_jobs,
    links,
    partial_dependence,
    per_tree,
    server,
    startup,
    summaries,
    sweep,
)
from benchmarks.tables import update_page
from skshap.backends.devices import GPUS
from skshap.jit import get_register_bytes

SUITES = {
    "headline": headline.run_headline,
    "corners": headline.run_corners,
    "per_tree": per_tree.run_per_tree,
    "probabilities": links.run_probabilities,
    "partial_dependence": partial_dependence.run_partial_dependence,
    "checks": checks.run_checks,
    "prepared": extended.run_prepared,
    "low_learning_rate": extended.run_low_learning_rate,
    "backgrounds": extended.run_backgrounds,
    "float32": extended.run_float32,
    "pipeline": extended.run_pipeline,
    "composites": composites.run_composites,
    "models": sweep.run_models,
    "containers": sweep.run_containers,
    "summaries": summaries.run_summaries,
    "features": features.run_features,
    "million": large_jobs.run_million,
    "memory": large_jobs.run_memory,
    "threads": large_jobs.run_threads,
    "dask": large_jobs.run_dask,
    "startup": startup.run_startup,
    "serving": startup.run_serving,
    "gpu_server": server.run_server,
    "gpu_probabilities": links.run_gpu_probabilities,
    "gpu_partial_dependence": partial_dependence.run_gpu_partial_dependence,
    "gpu_features": features.run_gpu_features,
    "gpu_prepared": gpu.run_gpu_prepared,
    "gpu_streaming": gpu.run_gpu_streaming,
    "gpu_auto": gpu.run_gpu_auto,
}

# The suites whose tables are in docs/benchmarks.md. The last table needs a GPU, and comes from "gpu_server".
_PAGE_SUITES = ["headline", "corners", "per_tree", "probabilities", "partial_dependence"]


class _RecordingStream(io.StringIO):
    """Keeps a copy of what is printed."""

    def write(self, text: str) -> int:
        print(text, end="", file=sys.__stdout__, flush=True)
        return super().write(text)


def _run_suites(names: list[str], max_rows: int) -> None:
    processor = f"{get_host_cpu_name()}, {joblib.cpu_count()} logical cores, {8 * get_register_bytes()}-bit vectors"
    if any(name.startswith("gpu_") for name in names):
        import cupy

        print(f"Server: {cupy.cuda.runtime.getDeviceProperties(0)['name'].decode()}; {processor}.")
    else:
        print(f"Processor: {processor}.")
    for name in names:
        # skshap's self-checks call scikit-learn's OpenMP code, which would use every core.
        with threadpool_limits(None if name.startswith("gpu_") else 1):
            SUITES[name](max_rows)


def main() -> None:
    suite_help = "\n".join(f"  {name:24}{suite.__doc__}" for name, suite in SUITES.items())
    parser = argparse.ArgumentParser(
        "python -m benchmarks", epilog=f"suites:\n{suite_help}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suites", nargs="*", choices=SUITES, metavar="suite", help="the default is the manual's")
    parser.add_argument("--max-rows", type=int, default=sys.maxsize, help="limit every row count, for a quick trial")
    parser.add_argument("--write", action="store_true", help="update docs/benchmarks.md and the README's chart")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    with contextlib.redirect_stdout(_RecordingStream()) as output:
        _run_suites(arguments.suites or _PAGE_SUITES, arguments.max_rows)
        if not arguments.suites and GPUS.is_installed:
            _run_suites(["gpu_server"], arguments.max_rows)
    if arguments.write:
        from benchmarks.chart import draw_chart

        update_page(output.getvalue())
        draw_chart()


if __name__ == "__main__":
    main()
