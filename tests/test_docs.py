"""The examples, the docstrings of the public names, and the code in the README and the manual."""

import doctest
import inspect
import operator
import re
import subprocess
import sys
from pathlib import Path

import pytest

import skshap

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.any_backend
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SAMPLES = {
    page.name: "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL)) for page in PAGES
}
PUBLIC_NAMES = [*skshap.__all__, *(f"plots.{name}" for name in skshap.plots.__all__)]
EXPECTED_OUTPUTS = {
    "compare_models.py": "in probability",
    "credit_reasons.py": r"A\d+ +1 +\w+ .*(?s:.*)housing +rents",
    "dask_parquet.py": "bmi",
    "drift_report.py": r"Largest drift: distance",
    "feature_selection.py": "Kept: .*worst",
    "gpu.py": r"No usable GPU|From CuPy: \(1000000, 10\)",
    "interactions.py": "'bmi', 's5'",
    "quickstart.py": r"sum +(\S+)\nmodel.predict +\1",
    "switch_from_shap.py": "Explained 569 rows",
}


def run_script(script, directory):
    if "import dask" in script.read_text():
        pytest.importorskip("distributed")
    return subprocess.run([sys.executable, script], cwd=directory, capture_output=True, text=True)


@pytest.mark.parametrize("name", sorted(file.name for file in ROOT.glob("examples/*.py")))
def test_example_prints_the_expected_output(name, tmp_path):
    result = run_script(ROOT / "examples" / name, tmp_path)
    assert result.returncode == 0, result.stderr
    assert re.search(EXPECTED_OUTPUTS[name], result.stdout)


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.gpu] * ("cupy" in code)) for page, code in SAMPLES.items() if code]
)
def test_manual_code_runs(page, tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLES[page])
    result = run_script(tmp_path / "sample.py", tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_docstring_examples_give_their_output(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    public_object = operator.attrgetter(name)(skshap)
    assert ">>>" in public_object.__doc__
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    mixins = [base for base in getattr(public_object, "__mro__", ())[1:] if base.__module__.startswith("skshap")]
    for definition in (public_object, *mixins):
        for test in doctest.DocTestFinder().find(definition, name, globs={}):
            # An adapter that an example registers outlives the test, and still needs its globals.
            runner.run(test, clear_globs=False)
    assert runner.failures == 0


@pytest.mark.parametrize("name", PUBLIC_NAMES)
def test_public_name_is_on_the_api_page_with_its_parameters(name):
    assert f"::: skshap.{name}\n" in (ROOT / "docs" / "api.md").read_text("utf-8")
    public_object = operator.attrgetter(name)(skshap)
    if not (inspect.isclass(public_object) and issubclass(public_object, Exception)):
        documented = re.findall(r"\w+", " ".join(re.findall(r"^\s*([\w,* ]+) : ", public_object.__doc__, re.MULTILINE)))
        assert set(inspect.signature(public_object).parameters) <= set(documented)
