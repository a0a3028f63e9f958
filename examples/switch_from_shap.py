"""A shap script with one import changed. Writes beeswarm.png."""

import matplotlib.pyplot as plt
import shap
from sklearn.datasets import load_breast_cancer
from xgboost import XGBClassifier

from skshap import TreeExplainer  # was: from shap import TreeExplainer

X, y = load_breast_cancer(return_X_y=True, as_frame=True)
explanation = TreeExplainer(XGBClassifier().fit(X, y))(X)

shap.plots.beeswarm(explanation, show=False)
plt.savefig("beeswarm.png", bbox_inches="tight")
print(f"Explained {explanation.shape[0]} rows; see beeswarm.png")
