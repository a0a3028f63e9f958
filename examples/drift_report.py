"""Which features move a delay model's predictions from month to month? Writes drift.png."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from skshap import TreeShapExplainer, plots

# The flights are synthetic. From March on, ever more of them are long, and one carrier takes over in June.
rng = np.random.default_rng(0)
row_count = 30_000
month = rng.integers(1, 7, row_count)
flights = pd.DataFrame(
    {
        "month": pd.period_range("2026-01", periods=6, freq="M")[month - 1],
        "distance": rng.lognormal(6.5 + 0.15 * np.maximum(month - 2, 0), 0.5),
        "hour": rng.integers(5, 23, row_count),
        "carrier": pd.Categorical(np.where(rng.random(row_count) < 0.3 + 0.4 * (month == 6), "Swift", "Other")),
        "wind": rng.gamma(4, 3 - 0.1 * month),
    }
)
risk = flights["distance"] / 1200 + flights["hour"] / 8 + flights["wind"] / 10 - (flights["carrier"] == "Swift") - 4
delayed = risk > rng.logistic(size=row_count)

# The model is trained on January, which is also the background. It does not take the month.
is_january = flights["month"] == "2026-01"
january = flights[is_january].drop(columns="month")
model = HistGradientBoostingClassifier(max_depth=3, random_state=0).fit(january, delayed[is_january])

report = TreeShapExplainer(model, january).summarize(flights, by="month")
print(report["mean"].unstack("month").round(2))
print("Largest drift:", report.loc["2026-06", "mean"].abs().idxmax())
plots.summary(report, statistic="mean").figure.savefig("drift.png")
