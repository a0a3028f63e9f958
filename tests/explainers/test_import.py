"""What importing the package does."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skshap


@pytest.mark.any_backend
def test_import_compiles_nothing_and_loads_no_optional_library():
    script = """
import gc, sys, numba, skshap
assert "skshap.plots" not in sys.modules and skshap.plots is sys.modules["skshap.plots"]
print(sorted({"xgboost", "lightgbm", "catboost", "shap", "cupy", "cuda.core", "dask", "matplotlib"} & set(sys.modules)))
kernels = [o for o in gc.get_objects() if isinstance(o, numba.core.dispatcher.Dispatcher)]
print(len(kernels) > 20, sum(len(kernel.signatures) for kernel in kernels))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\nTrue 0\n"


@pytest.mark.any_backend
def test_package_works_without_a_writable_directory(tmp_path):
    package = shutil.copytree(
        Path(skshap.__file__).parent, tmp_path / "skshap", ignore=shutil.ignore_patterns("__pycache__")
    )
    for module in package.rglob("__init__.py"):
        (module.parent / "__pycache__").touch()  # A file with the directory's name also blocks the root user.
    home = str(package / "__init__.py")
    environment = {**os.environ, "HOME": home, "XDG_CACHE_HOME": home, "NUMBA_CACHE_DIR": "", "PYTHONPATH": ""}
    script = """
from skshap import *
print(TreeShapExplainer(TreePaths.from_paths([Path(4.0, [(0, 0.5, None, 0.25)])])).shap_values([1]))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True) == "[3.]\n"


@pytest.mark.any_backend
def test_import_and_first_row_import_no_heavy_library():
    script = """
import sys
from skshap import TreeExplainer, TreePaths
heavy = {"sklearn", "pandas", "polars", "pyarrow", "tqdm", "joblib", "psutil", "xgboost", "shap"}
heavy |= {"scipy.sparse", "scipy.special", "scipy.stats"}
print(sorted((heavy | {"scipy.linalg"}) & set(sys.modules)))
TreeExplainer.load(sys.argv[1]).shap_values({"net income": 1.0, "shop": "web", "size": 2})
print(sorted(heavy & set(sys.modules)))
"""
    file = Path(__file__).parents[1] / "data" / "format_2_tree_explainer.skshap"
    assert subprocess.check_output([sys.executable, "-c", script, file], text=True) == "[]\n[]\n"


@pytest.mark.any_backend
def test_lazy_names_are_listed_and_imported_on_demand():
    script = """
import sys, skshap
print(set(skshap.__all__) <= set(dir(skshap)), hasattr(skshap, "unknown"), "sklearn" in sys.modules)
from skshap import *
print(set(skshap.__all__) <= set(globals()), TreeShapExplainer is skshap.TreeShapExplainer)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "True False False\nTrue True\n"
