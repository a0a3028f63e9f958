"""Explainers that threads and forked processes share."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from skshap import OutputRules, TreeShapExplainer
from tests.support.forests import RandomForest
from tests.support.oracle import assert_allclose

FOREST = RandomForest(1, n_trees=20)
PATHS = FOREST.paths(output=OutputRules("logistic"))
X = FOREST.make_rows(3000)
LABELS = np.arange(3000) % 2
OPTIONS = [{}, {"data": X[:20]}, {"data": X[:20], "model_output": "log_loss"}]


@pytest.mark.parametrize("options", OPTIONS)
def test_explainer_can_be_shared_between_threads(options):
    limits = [None, 3, 5, 7, 9, 11] * 3
    expected = [TreeShapExplainer(PATHS, **options).shap_values(X[:500], LABELS[:500], limit) for limit in limits]
    explainer = TreeShapExplainer(PATHS, **options)
    with ThreadPoolExecutor(6) as pool:
        assert_allclose(
            list(pool.map(lambda limit: explainer.shap_values(X[:500], LABELS[:500], limit), limits)), expected, 0
        )


@pytest.mark.any_backend
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_explainer_works_after_a_fork():
    explainer = TreeShapExplainer(PATHS, n_jobs=2)
    rows = np.tile(X, (20, 1))
    expected = explainer.shap_values(rows)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_allclose(explainer.shap_values(rows), expected)
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0
