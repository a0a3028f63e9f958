"""Find the strongest pair of features, then get that pair's values alone."""

import numpy as np
from sklearn.datasets import load_diabetes
from sklearn.ensemble import GradientBoostingRegressor

from skshap import TreeShapExplainer

X, y = load_diabetes(return_X_y=True, as_frame=True)
explainer = TreeShapExplainer(GradientBoostingRegressor(random_state=0).fit(X, y))

importances = np.triu(explainer.interaction_importances(X), 1)
pair = tuple(X.columns[list(np.unravel_index(importances.argmax(), importances.shape))])
print(f"Strongest pair: {pair}, with a mean absolute interaction of {importances.max():.2f}")
print("Its values in the first rows:", explainer.shap_interaction_values(X[:5], pairs=[pair])[:, 0].round(2))
