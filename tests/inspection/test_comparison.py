"""Model comparison."""

import lightgbm as lgb
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xgboost as xgb
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.pipeline import make_pipeline

from skshap import TreeShapExplainer, compare_models
from tests.support.models import LGB, XGB, make_table, make_target
from tests.support.oracle import assert_allclose
from tests.support.polars import convert_to_polars

_, ARRAY, Y = make_table()
X = pd.DataFrame(ARRAY, columns=["a", "$b^{$", "c", "d"])
LABELS = make_target(Y, "binary")
CLASSIFIERS = {
    "XGBoost": xgb.XGBClassifier(n_estimators=9, **XGB).fit(X, LABELS),
    "LightGBM": lgb.LGBMClassifier(n_estimators=30, sigmoid=2, **LGB).fit(ARRAY, LABELS),
    "_forest $": RandomForestClassifier(9, random_state=0).fit(X, LABELS),
}


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_models_are_compared_in_one_unit():
    comparison = compare_models(CLASSIFIERS, X, data=X[:40])
    assert comparison.unit == "probability" and comparison.importances.index[0] == "a"
    for name, model in CLASSIFIERS.items():
        probabilities = model.predict_proba(X)[:, 1]
        assert_allclose(comparison.values[name].sum(axis=1), probabilities - probabilities[:40].mean(), 1e-6)
        assert_allclose(comparison.importances.loc["c", name], np.abs(comparison.values[name][:, 2]).mean())
    assert_allclose(np.diag(comparison.agreement), np.ones(3))
    assert comparison.agreement.to_numpy().min() > 0.8
    axes = comparison.plot()
    axes.figure.canvas.draw()
    assert [text.get_text() for text in axes.get_legend().get_texts()] == list(CLASSIFIERS)
    plt.close("all")


def test_comparison_multiplies_out_the_link_scale():
    comparison = compare_models({name: CLASSIFIERS[name] for name in ("XGBoost", "LightGBM")}, X)
    log_odds = np.diff(np.log(CLASSIFIERS["LightGBM"].predict_proba(ARRAY)))[:, 0]
    assert comparison.unit == "log-odds"
    assert_allclose(comparison.values["LightGBM"].sum(axis=1), log_odds - log_odds.mean())


def test_comparison_without_a_common_unit_is_rejected():
    with pytest.raises(ValueError, match="no common unit without a background"):
        compare_models(CLASSIFIERS, X)
    with pytest.raises(ValueError, match="no common unit"):
        compare_models({**CLASSIFIERS, "regressor": RandomForestRegressor(2).fit(X, Y)}, X, data=X)
    with pytest.raises(ValueError, match="no common unit with model_output='raw'"):
        compare_models(CLASSIFIERS, X, data=X, model_output="raw")


@pytest.mark.parametrize(("output", "class_index"), [(1, 0), (2, 1), (0, 0)])
def test_comparison_output_selects_the_same_class_in_every_model(output, class_index):
    models = {
        "XGBoost": CLASSIFIERS["XGBoost"],
        "forest": RandomForestClassifier(3, random_state=0).fit(X, LABELS + 1),
    }
    comparison = compare_models(models, X, data=X[:40], output=output)
    for name, model in models.items():
        probabilities = model.predict_proba(X)[:, class_index]
        assert_allclose(comparison.values[name].sum(axis=1), probabilities - probabilities[:40].mean(), 1e-6)


@pytest.mark.filterwarnings("ignore:X has feature names")
def test_model_output_selects_the_unit():
    boosters = {name: CLASSIFIERS[name] for name in ("XGBoost", "LightGBM")}
    for model_output, unit in [("probability", "probability"), ("log_loss", "log loss")]:
        comparison = compare_models(boosters, X[:30], data=X[:1], model_output=model_output, y=LABELS[:30])
        assert comparison.unit == unit
        for name, model in boosters.items():
            probabilities = model.predict_proba(X[:30]).astype(float)
            expected = probabilities[:, 1] - probabilities[0, 1]
            if model_output == "log_loss":
                expected = np.log(probabilities[0, LABELS[:30]] / probabilities[range(30), LABELS[:30]])
            assert_allclose(comparison.values[name].sum(axis=1), expected, 1e-5)


@pytest.mark.parametrize("convert", [pd.DataFrame, convert_to_polars])
def test_models_take_their_own_columns(convert):
    frame = X.set_axis(["a", "b b", "c", "d"], axis=1).assign(target=Y)
    columns = {"LightGBM": ["c", "b b", "a"], "forest": ["a", "d"]}
    models = {"LightGBM": lgb.LGBMRegressor(n_estimators=5, **LGB), "forest": RandomForestRegressor(2, random_state=0)}
    models = {name: model.fit(frame[columns[name]], Y) for name, model in models.items()}
    comparison = compare_models(models, convert(frame), data=convert(frame[:9]))
    assert comparison.feature_names == ["a", "b b", "c", "d"]
    for name, model in models.items():
        rows = frame[columns[name]]
        expected = pd.DataFrame(TreeShapExplainer(model, rows[:9]).shap_values(rows), columns=columns[name])
        assert_allclose(comparison.values[name], expected.reindex(columns=comparison.feature_names, fill_value=0))
    assert comparison.feature_agreement["LightGBM vs forest"].dropna().index.tolist() == ["a"]
    with pytest.raises(ValueError, match="Missing columns: 'd'"):
        compare_models(models, convert(frame[columns["LightGBM"]]))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_models_with_different_derived_features_are_rejected():
    forest = RandomForestRegressor(2, random_state=0)
    models = {"pca": make_pipeline(PCA(2), RandomForestRegressor(2)).fit(X, Y), "forest": forest.fit(X, Y)}
    with pytest.raises(ValueError, match="of 'pca' is not a column of X"):
        compare_models(models, X)


@pytest.mark.parametrize("target", [Y, make_target(Y, "targets")])
def test_feature_agreement_is_the_correlation_for_each_feature(target):
    models = {name: RandomForestRegressor(2, random_state=seed).fit(X, target) for seed, name in enumerate("ABC")}
    comparison = compare_models(models, X)
    table = comparison.feature_agreement
    assert list(table) == ["A vs B", "A vs C", "B vs C"] and table.index.equals(comparison.importances.index)
    first, second = (TreeShapExplainer(models[name]).shap_values(X) for name in "AC")
    assert comparison.values["A"].shape == first.shape
    expected = [np.corrcoef(first[:, index].ravel(), second[:, index].ravel())[0, 1] for index in range(4)]
    assert_allclose(table.loc[X.columns, "A vs C"], expected)
    assert str(table) in repr(comparison)


def test_dask_labels_are_rejected_since_they_could_be_misaligned():
    frame = pytest.importorskip("dask.dataframe").from_pandas(X.assign(label=LABELS), npartitions=2)
    with pytest.raises(TypeError, match="y must be in memory"):
        compare_models(CLASSIFIERS, frame[list(X)], data=X[:5], model_output="log_loss", y=frame["label"])
