"""Explain a boosted model of diabetes progression. Needs only the base install."""

from sklearn.datasets import load_diabetes
from sklearn.ensemble import HistGradientBoostingRegressor

from skshap import TreeShapExplainer

diabetes = load_diabetes(scaled=False)
X = diabetes.data
names = diabetes.feature_names
model = HistGradientBoostingRegressor(max_depth=4, random_state=0).fit(X, diabetes.target)

explainer = TreeShapExplainer(model)
values = explainer.shap_values(X)

print("Why the first patient gets this prediction\n")
print(f"{'average patient':<16}{explainer.expected_value:8.2f}")
for column in abs(values[0]).argsort()[::-1]:
    print(f"{names[column]:<4}= {X[0, column]:<10.4g}{values[0, column]:+8.2f}")
print(f"{'sum':<16}{explainer.expected_value + values[0].sum():8.2f}")
print(f"{'model.predict':<16}{model.predict(X[:1])[0]:8.2f}")
