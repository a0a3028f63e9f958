"""Explain a million rows that are on the GPU, and leave the result there."""

import sys

from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor

from skshap import DeviceError, TreeShapExplainer

X, y = load_diabetes(return_X_y=True)
explainer = TreeShapExplainer(HistGradientBoostingRegressor().fit(X, y), device="cuda")
try:
    print("From NumPy:", explainer.shap_values(X).shape)
except DeviceError as error:
    print(error)
    sys.exit()

import cupy  # noqa: E402

values = explainer.shap_values(cupy.asarray(X)[cupy.random.randint(len(X), size=1_000_000)])
print(f"From CuPy: {values.shape} on {values.device}")
