"""XGBoost, LightGBM and a forest on the same rows, in one unit. Writes comparison.png."""

from lightgbm import LGBMClassifier
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split
from xgboost import XGBClassifier

from skshap import compare_models

X_train, X_test, y_train, _ = train_test_split(*load_breast_cancer(return_X_y=True, as_frame=True), random_state=0)
models = {"XGBoost": XGBClassifier(), "LightGBM": LGBMClassifier(verbose=-1), "forest": RandomForestClassifier()}
models = {name: model.fit(X_train, y_train) for name, model in models.items()}

# The boosters' values in probability are sampled. A ranking of the features needs less than the default precision.
comparison = compare_models(models, X_test, data=X_train, link_rtol=0.1)
print(f"Mean absolute values, in {comparison.unit}", comparison.importances.head(), sep="\n")
print("Correlation of the values", comparison.feature_agreement.head(), sep="\n")
comparison.plot().figure.savefig("comparison.png")
