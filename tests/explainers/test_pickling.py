"""Pickled explainers."""

import pickle

import joblib
import numpy as np
import pytest

from skshap import OutputRules, TreeExplainer, TreeShapExplainer
from tests.support.forests import RandomForest
from tests.support.oracle import assert_allclose

FOREST = RandomForest(1, n_trees=20)
PATHS = FOREST.paths(output=OutputRules("logistic"))
X = FOREST.make_rows(3000)
LABELS = np.arange(3000) % 2
OPTIONS = [{}, {"data": X[:20]}, {"data": X[:20], "model_output": "log_loss"}]


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("explainer_class", [TreeShapExplainer, TreeExplainer])
def test_pickled_and_memory_mapped_explainers_give_the_same_values(explainer_class, options, tmp_path):
    explainer = explainer_class(PATHS, **options)
    expected = explainer.shap_values(X, LABELS)
    joblib.dump(explainer, tmp_path / "saved")
    for loaded in (pickle.loads(pickle.dumps(explainer)), joblib.load(tmp_path / "saved", mmap_mode="r")):
        assert_allclose(loaded.shap_values(X, LABELS), expected, 0)
