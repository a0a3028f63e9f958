"""The dependence plot draws each row at its own value, with the user's text and the unit."""

import datetime
import itertools

import matplotlib.dates
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier

from skshap import TreeShapExplainer, plots
from skshap.explainers.explanation import Explanation
from tests.support.models import make_table, make_target
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend

TEXTS = ["$b^{$", "_low", "a\\b"]


def make_explanation(cells, colors=None):
    """Return an explanation in which row i has the contribution i."""
    data = np.array([cells, cells if colors is None else colors], object).T
    return Explanation(np.arange(len(cells))[:, None] * [1.0, 0], np.zeros(len(cells)), data, TEXTS[:2], None)


def get_points(ax):
    ax.figure.canvas.draw()
    return np.asarray(ax.collections[-1].get_offsets()).T


def test_dependence_draws_the_values_of_the_selected_output_with_their_unit():
    _, array, y = make_table(n=60)
    frame = pd.DataFrame(array, columns=list("abcd"))
    explanation = TreeShapExplainer(RandomForestClassifier(2).fit(frame, make_target(y, "classes") + 5))(frame)
    _, ax = plt.subplots()
    assert plots.dependence(explanation[10:], "b", color=explanation[10:, "c"], output=6, ax=ax) is ax
    assert_allclose(get_points(ax), [array[10:, 1], explanation.values[10:, 1, 1]])
    assert_allclose(ax.collections[-1].get_array(), array[10:, 2])
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("b", "SHAP value for 6 (probability)")
    assert plots.dependence(explanation[..., 0], 0).get_ylabel() == "SHAP value (probability)"
    for arguments, message in [
        ({"feature": "e", "output": 5}, "feature names the unknown column 'e'"),
        ({"feature": "a", "output": 5, "color": [1, 2]}, "one value for each of the 60 rows"),
        ({"feature": "a"}, "Select one with output="),
    ]:
        with pytest.raises(ValueError, match=message):
            plots.dependence(explanation, **arguments)


def test_hundred_categories_are_sorted_by_mean_with_separate_labels():
    labels = [*TEXTS, *(f"airport {number}" for number in range(97))]
    ax = plots.dependence(make_explanation([*labels, *labels, "nan"]), 0)
    positions, contributions = get_points(ax)
    ticks = ax.get_xticklabels()
    assert [tick.get_text() for tick in ticks] == ["(missing)", *labels]
    assert positions.round().tolist() == [*range(1, 101), *range(1, 101), 0]
    assert contributions.tolist() == list(range(201))
    assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in itertools.pairwise(ticks))


@pytest.mark.parametrize(
    "convert",
    [
        pd.Timestamp,
        pd.Period,
        np.datetime64,
        datetime.date.fromisoformat,
        lambda text: pd.Timestamp(text, tz="Asia/Tokyo"),
    ],
)
def test_dates_are_drawn_on_a_time_axis_beside_the_missing_ones(convert):
    days = ["2026-03-01", "2026-01-01", "2026-12-24"]
    ax = plots.dependence(make_explanation([*map(convert, days), np.nan]), 0, color=1)
    positions, _ = get_points(ax)
    assert_allclose(positions[:3], matplotlib.dates.datestr2num(days))
    assert ax.get_xlim()[0] < positions[3] < ax.get_xticks().min() <= positions[1]
    assert [tick.get_text() for tick in ax.get_xticklabels(minor=True)] == ["missing"]
    assert "2026" in [tick.get_text() for tick in ax.get_xticklabels()]


@pytest.mark.parametrize("cells", [[np.nan, np.nan], [3, 3], [True, False], [1.5, np.inf], [1, "a"]])
def test_every_row_is_within_the_axis_limits(cells):
    ax = plots.dependence(make_explanation(cells), 0, color=1)
    positions, _ = get_points(ax)
    assert ax.get_xlim()[0] < positions.min() and positions.max() < ax.get_xlim()[1]


def test_color_legend_has_the_most_frequent_labels_as_literal_text():
    colors = [*TEXTS * 3, *"abcde" * 2, *"xyz", "nan"]
    ax = plots.dependence(make_explanation(list(range(len(colors))), colors), 0, color="_low")
    get_points(ax)
    legend = ax.get_legend()
    labels = [text.get_text() for text in legend.get_texts()]
    assert labels == [*sorted([*TEXTS, *"abcde"]), "(3 others)", "(missing)"]
    assert legend.get_title().get_text() == "_low"
    point_colors = ax.collections[-1].get_facecolors()[:, :3]
    assert_allclose(point_colors[1], legend.legend_handles[labels.index("_low")].get_color())
