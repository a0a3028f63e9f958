"""Small jobs in a new process, including imports."""

from __future__ import annotations

import functools
import os
import pickle
import subprocess
import sys
import tempfile

import numpy as np

import skshap
from benchmarks.models import Case
from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import time_call, time_interleaved, time_warm

_SCRIPT = """
import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor
import {package}
X, y = load_diabetes(return_X_y=True)
explainer = {package}.TreeExplainer(GradientBoostingRegressor().fit(X, y), {background}, {options})
explainer.shap_values(np.resize(X, ({row_count}, X.shape[1])))
"""
_PACKAGE_OPTIONS = {"skshap": "", "shap": "enable_experimental=True"}
# (label, background, row count). The largest job uses lookup tables, which have their own kernels.
_JOBS = [("Values", "None", 442), ("Values", "None", 44_200), ("100 background rows", "X[:100]", 442)]
_LOAD_SCRIPT = "import numpy as np, skshap; skshap.{0}.load('{0}.skshap').shap_values(np.load('row.npy'))"
_SHAP_LOAD_SCRIPT = """
import pickle, numpy as np, shap
shap.TreeExplainer(pickle.load(open("model.pickle", "rb")), enable_experimental=True).shap_values(np.load("row.npy"))
"""
_SERVED_CASES = [Case("XGBoost", "adult"), Case("LightGBM", "adult"), Case("RandomForest", "adult")]
_EXPLAINER_NAMES = ("TreeExplainer", "TreeShapExplainer")


def _run_script(package: str, background: str, row_count: int, cache_directory: str) -> None:
    options = _PACKAGE_OPTIONS[package]
    script = _SCRIPT.format(package=package, background=background, options=options, row_count=row_count)
    subprocess.run([sys.executable, "-c", script], env={**os.environ, "NUMBA_CACHE_DIR": cache_directory}, check=True)


def run_startup(max_rows: int) -> None:
    """A new process with an empty kernel cache, and with a filled one."""
    print_header("A new process", "Work", "Rows", "Empty cache, ms", "Filled cache, ms", "shap, ms")
    for label, background, job_row_count in _JOBS:
        row_count = min(job_row_count, max_rows)
        with tempfile.TemporaryDirectory() as cache_directory:
            run_skshap, run_shap = (
                functools.partial(_run_script, package, background, row_count, cache_directory)
                for package in _PACKAGE_OPTIONS
            )
            durations = [time_call(run_skshap).seconds, *time_interleaved(run_skshap, run_shap)]
        print_row(label, row_count, *map(format_milliseconds, durations))


def run_serving(max_rows: int) -> None:
    """A new process that loads a saved explainer, or a pickled model for shap, and explains one row."""
    print_header("Load and explain one row", "Model", *(f"{name}, ms" for name in _EXPLAINER_NAMES), "shap, ms")
    scripts = [*map(_LOAD_SCRIPT.format, _EXPLAINER_NAMES), _SHAP_LOAD_SCRIPT]
    with tempfile.TemporaryDirectory() as directory:
        # The first run of each script caches the bytecode of its imports, as an installation does.
        environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": directory}
        run_process = functools.partial(subprocess.run, cwd=directory, env=environment, check=True)
        for case in _SERVED_CASES:
            for name in _EXPLAINER_NAMES:
                getattr(skshap, name)(case.model).save(f"{directory}/{name}.skshap")
            with open(f"{directory}/model.pickle", "wb") as stream:
                pickle.dump(case.model, stream)
            np.save(f"{directory}/row.npy", case.sample_rows(1))
            calls = [functools.partial(run_process, [sys.executable, "-c", script]) for script in scripts]
            print_row(case, *map(format_milliseconds, time_warm(*calls)))
