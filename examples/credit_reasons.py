"""From a calibrated credit pipeline to reason codes, stored in reasons.parquet."""

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skshap import TreeShapExplainer, top_reasons

# The applicants are synthetic.
rng = np.random.default_rng(0)
row_count = 2000
X = pd.DataFrame(
    {
        "age": rng.integers(18, 70, row_count),
        "income": rng.lognormal(10.5, 0.4, row_count).round(-2),
        "late_payments": rng.poisson(0.8, row_count),
        "housing": rng.choice(["owns", "rents", "with family"], row_count),
    },
    index=[f"A{number:04}" for number in range(row_count)],
)
risk = X["late_payments"] + 1.5 * (X["housing"] == "rents") - X["income"] / 20_000 - X["age"] / 50
defaulted = risk > rng.logistic(size=row_count)
X.loc[::9, "income"] = np.nan

encode = make_column_transformer((OneHotEncoder(), ["housing"]), remainder=SimpleImputer(add_indicator=True))
pipeline = make_pipeline(encode, GradientBoostingClassifier(n_estimators=50, random_state=0))
model = CalibratedClassifierCV(pipeline, cv=3).fit(X, defaulted)

# What raises each declined applicant's probability of default, against applicants who repaid?
explainer = TreeShapExplainer(model, X[~defaulted], model_output="probability", max_background=100)
declined = X[model.predict(X)]
reasons = top_reasons(explainer(declined), k=2, direction="positive", exclude=["age"])
reasons.to_parquet("reasons.parquet")

print(pd.read_parquet("reasons.parquet").head(6).round(2).to_string(index=False))
