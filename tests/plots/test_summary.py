"""The summary plot draws a table's numbers, with its cohorts side by side."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from skshap import TreeShapExplainer, plots
from tests.support.models import make_table, make_target
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend

_, ARRAY, Y = make_table(n=60)
X = pd.DataFrame(ARRAY, columns=["$b^{$", "_low", "a\\b", "d"])
MODEL = RandomForestClassifier(2, random_state=0).fit(X, make_target(Y, "classes"))


def get_legend_labels(ax):
    ax.figure.canvas.draw()
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_summary_draws_one_bar_per_feature_and_cohort():
    explainer = TreeShapExplainer(MODEL, output=2)
    ax = plots.summary(explainer.summarize(X, by=["$x^{$", "_y", None] * 20), statistic="mean", max_display=3)
    assert get_legend_labels(ax) == ["$x^{$", "_y", "(missing)"]
    assert ax.get_xlabel() == "mean SHAP value (probability)"
    means = explainer.shap_values(X).reshape(20, 3, 4).mean(axis=0)
    order = np.argsort(-abs(means).mean(axis=0))[:3]
    assert [tick.get_text() for tick in ax.get_yticklabels()] == list(X.columns[order])
    assert_allclose([bars.datavalues for bars in ax.containers], means[:, order])


def test_summary_draws_outputs_dates_and_plain_tables():
    days = pd.to_datetime(["2026-01-01", "2026-02-01"] * 30)
    table = TreeShapExplainer(MODEL).summarize(X, by=days)
    assert get_legend_labels(plots.summary(table))[2:4] == ["2026-01-01, 2", "2026-02-01, 0"]
    plain = table.loc[days[0]].xs(1, level="output")
    ax = plots.summary(plain)
    assert ax.get_legend() is None and ax.get_xlabel() == "mean |SHAP value| (probability)"
    assert_allclose(ax.containers[0].datavalues, np.sort(plain["mean_abs"])[::-1])


def test_summary_gives_many_cohorts_distinct_colors():
    ax = plots.summary(TreeShapExplainer(MODEL, output=0).summarize(X, by=list("abcdefghijkl") * 5))
    assert len({bars[0].get_facecolor() for bars in ax.containers}) == 12


def test_summary_rejects_other_tables():
    with pytest.raises(TypeError, match="not ndarray"):
        plots.summary(ARRAY)
    with pytest.raises(ValueError, match="index level 'feature'"):
        plots.summary(X)
