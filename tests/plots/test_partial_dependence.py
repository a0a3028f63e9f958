import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from sklearn.tree import DecisionTreeClassifier

import skshap
from skshap import plots

plt = pytest.importorskip("matplotlib.pyplot")
pytestmark = pytest.mark.any_backend
LABELS = [r"$\frac$", "_web"]


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def extract_month(dates):
    return dates.iloc[:, 0].dt.month.to_frame()


@pytest.fixture(scope="module")
def results():
    X = pd.DataFrame(
        {"$a$": [1.0, 2, np.nan] * 4, "shop": [*LABELS, None] * 4, "day": pd.date_range("2020", periods=12, freq="MS")}
    )
    steps = make_column_transformer(
        (OneHotEncoder(), ["shop"]), (FunctionTransformer(extract_month), ["day"]), remainder="passthrough"
    )
    model = make_pipeline(steps, DecisionTreeClassifier(random_state=0)).fit(X, list("aabbccabcabc"))
    return skshap.partial_dependence(model, X, kind="both", grid_resolution=4)


def test_numeric_plot_draws_the_rows_the_mean_and_the_missing_value(results):
    ax = plots.partial_dependence(results, "$a$", output="b", max_curves=5)
    *row_lines, mean_line, missing_line = ax.lines
    result = results["$a$"]
    assert len(row_lines) == 5
    assert all(line.get_ydata().tolist() in result["individual"][1, :, :2].tolist() for line in row_lines)
    np.testing.assert_array_equal(mean_line.get_xydata().T, [[1, 2], result["average"][1, :2]])
    assert missing_line.get_ydata()[0] == result["average"][1, 2]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["b", "5 of 12 rows", "Mean if missing"]
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("$a$", "Partial dependence (probability)")
    assert not ax.xaxis.label.get_parse_math()


def test_category_plot_draws_literal_labels_and_each_class(results):
    _, expected_ax = plt.subplots()
    ax = plots.partial_dependence(results["shop"], max_curves=0, ax=expected_ax)
    ax.figure.canvas.draw()
    assert ax is expected_ax
    assert [label.get_text() for label in ax.get_xticklabels()] == [*LABELS, "(missing)"]
    np.testing.assert_array_equal([line.get_ydata() for line in ax.lines], results["shop"]["average"])


def test_date_plot_has_dates_on_the_axis(results):
    ax = plots.partial_dependence(results, "day")
    ax.figure.canvas.draw()
    assert "Jul" in [label.get_text() for label in ax.get_xticklabels()]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "feature must be one of .* not None"),
        ({"feature": "day", "output": "z"}, "output must be .* not 'z'"),
        ({"feature": "day", "max_curves": -1}, "max_curves must be .* not -1"),
    ],
)
def test_invalid_argument_is_named(results, arguments, message):
    with pytest.raises(ValueError, match=message):
        plots.partial_dependence(results, **arguments)


def test_plain_dict_is_rejected(results):
    with pytest.raises(TypeError, match="results must come from"):
        plots.partial_dependence(dict(results["day"]))


@pytest.mark.parametrize("plot_name", ["dependence", "partial_dependence"])
def test_durations_are_drawn_as_numbers_with_their_unit(plot_name):
    X = pd.DataFrame({"tenure": pd.to_timedelta([*range(200), None], "D")})
    to_days = make_column_transformer((FunctionTransformer(lambda table: table / pd.Timedelta("1D")), ["tenure"]))
    model = make_pipeline(to_days, DecisionTreeClassifier(max_depth=3)).fit(X, np.arange(201) % 50 > 20)
    is_explanation = plot_name == "dependence"
    result = skshap.TreeShapExplainer(model, output=1)(X) if is_explanation else skshap.partial_dependence(model, X)
    ax = getattr(plots, plot_name)(result, "tenure")
    assert ax.get_xlabel() == "tenure (days)"
    assert 180 < ax.get_xlim()[1] < 220
