import numpy as np
import pytest

from skshap import SelfCheckError, TreeShapExplainer
from skshap.engine.additivity import AdditivityCheck
from tests.support.faults import inject_projection_error
from tests.support.forests import RandomForest

FOREST = RandomForest(1)


@pytest.mark.kernels
@pytest.mark.parametrize("row_count", [1, 20_000])
@pytest.mark.parametrize("background", [None, FOREST.make_rows(9)], ids=["covers", "background"])
def test_additivity_check_detects_a_wrong_result(row_count, background, monkeypatch):
    inject_projection_error(monkeypatch, 1e-6)
    explainer = TreeShapExplainer(FOREST.paths(), background)
    X = RandomForest(1).make_rows(row_count)
    with pytest.raises(SelfCheckError, match="miss the model's output"):
        explainer.shap_values(X)
    assert explainer.shap_values(X, check_additivity=False).shape == X.shape


def test_additivity_check_allows_for_the_rounding_of_a_large_base_margin():
    explainer = TreeShapExplainer(FOREST.paths())
    X = RandomForest(1).make_rows(8)
    assert np.array_equal(explainer.shap_values(X, base_margin=np.full(8, 1e12)), explainer.shap_values(X))


def test_repeated_single_rows_are_checked_periodically_and_after_each_failure(monkeypatch):
    inject_projection_error(monkeypatch, 1e-6)
    explainer = TreeShapExplainer(FOREST.paths())
    row = RandomForest(1).make_rows(1)
    with monkeypatch.context() as patch:
        patch.setattr(AdditivityCheck, "verify", lambda *arguments: None)
        for _ in range(100):
            explainer.shap_values(row)
    for call_count in (64, 1):
        with pytest.raises(SelfCheckError):
            for _ in range(call_count):
                explainer.shap_values(row)
