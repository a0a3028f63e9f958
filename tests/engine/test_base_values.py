import numpy as np
import pytest
from sklearn.tree import DecisionTreeClassifier

from skshap import TreeShapExplainer
from tests.support.models import make_table
from tests.support.oracle import assert_allclose


@pytest.mark.parametrize("has_background", [False, True])
def test_binary_forest_adds_each_base_margin_column_to_its_own_output(has_background):
    _, X, y = make_table()
    model = DecisionTreeClassifier(max_depth=3, random_state=0).fit(X, y > np.median(y))
    explainer = TreeShapExplainer(model, X if has_background else None)
    base_margin = np.array([[10.0, 20.0], [-3.0, 0.5], [7.0, 20.0]])
    base_values = explainer.base_values(X[:3], base_margin=base_margin)
    assert_allclose(base_values, model.predict_proba(X).mean(axis=0) + base_margin)
    values = explainer.shap_values(X[:3], base_margin=base_margin)
    assert_allclose(values.sum(axis=1) + base_values, model.predict_proba(X[:3]) + base_margin)
