"""Recursive feature elimination, ranked by SHAP importance."""

from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.feature_selection import RFE

from skshap import TreeShapExplainer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
explainer = TreeShapExplainer(HistGradientBoostingClassifier(max_iter=40, max_depth=3))
print("Kept:", ", ".join(RFE(explainer, n_features_to_select=5, step=5).fit(X, y).get_feature_names_out()))
