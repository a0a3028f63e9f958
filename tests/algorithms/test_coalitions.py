import functools
from dataclasses import dataclass

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from threadpoolctl import threadpool_limits

from skshap import Condition, OutputRules, Path, TreeExplainer, TreePaths, TreeShapExplainer, compare_models
from skshap.algorithms.coalitions import enumeration, sampling
from skshap.algorithms.coalitions.algorithm import CoalitionSettings
from skshap.algorithms.tables import TableLimits
from skshap.attribution.links import InverseLink
from skshap.engine import override_execution
from tests.support import models, oracle
from tests.support.forests import RandomForest
from tests.support.oracle import assert_allclose

SAMPLING = CoalitionSettings("pairwise")
LOGISTIC = OutputRules("logistic", 0.7, classes=(0, 1))
SOFTMAX = OutputRules("softmax", 0.7, classes=(0, 1, 2))
# Each case has the rules, the number of margins, the `model_output`, its function of margins m and a label y, and y.
CASES = {
    "logistic": (LOGISTIC, 1, "probability", lambda m, y: expit(0.7 * m), None),
    "both classes": (LOGISTIC, 1, "predict_proba", lambda m, y: expit(np.outer(m, [-0.7, 0.7])), None),
    "softmax": (SOFTMAX, 3, "probability", lambda m, y: softmax(0.7 * m, axis=1), None),
    "exp": (OutputRules("exp", 0.2), 2, "predict", lambda m, y: np.exp(0.2 * m), None),
    "softplus": (OutputRules("softplus"), 1, "predict", lambda m, y: np.logaddexp(0, m), None),
    "signed square": (OutputRules("signed_square"), 1, "predict", lambda m, y: m * abs(m), None),
    "logistic loss": (LOGISTIC, 1, "log_loss", lambda m, y: np.logaddexp(0, (0.7 - 1.4 * y) * m), [0, 1, 1]),
    "softmax loss": (SOFTMAX, 3, "log_loss", lambda m, y: -log_softmax(0.7 * m, axis=1)[:, y], [2, 0, 1]),
    "squared error": (OutputRules(), 1, "log_loss", lambda m, y: (m - y) ** 2, [0.5, -2.0, 1.0]),
}


def create_case(name, background_count=5, base_margin=False, **parameters):
    """Return an explainer, the arguments of a call on three rows, and their coalition values by brute force."""
    rules, margin_count, model_output, function, y = CASES[name]
    forest = RandomForest(len(name), n_features=7, n_trees=9, n_outputs=margin_count)
    X = forest.make_rows(3)
    background = forest.make_rows(background_count)
    background[0, :5] = X[0, :5]
    weights = forest.rng.random(background_count)
    shifts = base_margin * forest.rng.normal(size=(3, margin_count))
    coalition_values = [
        oracle.compute_coalition_values(
            lambda rows, index=index: function(forest.predict(rows) + shifts[index], y and y[index]),
            X[index : index + 1],
            background,
            weights,
        )
        for index in range(3)
    ]
    paths = forest.paths(output=rules)
    explainer = TreeShapExplainer(paths, background, model_output, background_weight=weights, **parameters)
    arguments = {"X": X, "y": y} | ({"base_margin": shifts + forest.offset} if base_margin else {})
    return explainer, arguments, np.concatenate(coalition_values)


def compute_relative_errors(values, expected):
    return np.linalg.norm((values - expected).reshape(len(values), -1), axis=1) / np.linalg.norm(
        expected.reshape(len(values), -1), axis=1
    )


@pytest.mark.kernels
@pytest.mark.parametrize("base_margin", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_enumerated_values_equal_brute_force(name, base_margin):
    explainer, arguments, coalition_values = create_case(name, base_margin=base_margin)
    assert_allclose(explainer.shap_values(**arguments), oracle.compute_values(coalition_values), 1e-12)


@pytest.mark.kernels
@pytest.mark.parametrize("index", ["shapley", "banzhaf", "taylor"])
@pytest.mark.parametrize("name", ["both classes", "softmax", "softmax loss"])
def test_enumerated_interactions_and_banzhaf_values_equal_brute_force(name, index):
    explainer, arguments, coalition_values = create_case(name, background_count=2)
    expected = oracle.compute_interactions(coalition_values, index)
    assert_allclose(explainer.shap_interaction_values(**arguments, index=index), expected, 1e-12)
    values = explainer.shap_interaction_values(**arguments, index=index, pairs=[(4, 1), (2, 2)])
    assert_allclose(values, expected[:, [4, 2], [1, 2]], 1e-12)
    if index == "banzhaf":
        assert_allclose(explainer.shap_values(**arguments, index=index), oracle.compute_values(coalition_values, index))


@pytest.mark.kernels
def test_enumeration_is_the_same_for_any_division_of_the_pairs(monkeypatch):
    explainer, arguments, coalition_values = create_case("softmax loss", background_count=140, base_margin=True)
    assert_allclose(explainer.shap_values(**arguments), oracle.compute_values(coalition_values), 1e-12)
    monkeypatch.setattr(enumeration, "_MAX_ROW_ENTRIES", 5000)
    monkeypatch.setattr("skshap.algorithms.coalitions.cpu.CpuKernels.batch_entries", 1000)
    monkeypatch.setattr("skshap.algorithms.coalitions.cuda.CudaKernels.batch_entries", 1000)
    assert_allclose(explainer.shap_values(**arguments), oracle.compute_values(coalition_values), 1e-12)


@pytest.mark.kernels
def test_groups_tree_limit_and_output_select_the_game():
    forest = RandomForest(3, n_features=7, n_trees=9, n_outputs=3)
    X, background = forest.make_rows(4), forest.make_rows(3)
    groups = {"a": [0, 1, 2], "b": [3], "c": [4, 5], "d": [6]}
    explainer = TreeShapExplainer(
        forest.paths(output=SOFTMAX), background, "probability", feature_groups=groups, output=2
    )
    forest.trees, forest.outputs = forest.trees[:6], forest.outputs[:6]
    coalition_values = oracle.compute_coalition_values(
        lambda rows: softmax(0.7 * forest.predict(rows), axis=1)[:, 2], X, background, player_of=[0, 0, 0, 1, 2, 2, 3]
    )
    expected = oracle.compute_values(coalition_values)
    assert_allclose(explainer.shap_values(X, tree_limit=6), expected)
    with override_execution("coalitions", SAMPLING):
        assert compute_relative_errors(explainer.shap_values(X, tree_limit=6), expected).max() < 0.04


@pytest.mark.kernels
@pytest.mark.parametrize("base_margin", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_sampled_values_add_up_and_are_near_brute_force(name, base_margin):
    explainer, arguments, coalition_values = create_case(name, base_margin=base_margin)
    expected = oracle.compute_values(coalition_values)
    with override_execution("coalitions", SAMPLING):
        values = explainer.shap_values(**arguments)
    assert_allclose(values.sum(axis=1), expected.sum(axis=1), 1e-12)
    assert compute_relative_errors(values, expected).max() < 0.04


@pytest.mark.kernels
@pytest.mark.parametrize("limits", [TableLimits(12, 12), TableLimits(0, 3, partition_bytes=2**14)])
def test_tables_give_the_same_control_variate_as_the_pairwise_algorithm(limits):
    explainer, arguments, _ = create_case("logistic loss", background_count=300)
    explainer.set_params(link_rtol=0.2)
    with override_execution("coalitions", SAMPLING):
        expected = explainer.shap_values(**arguments)
    with override_execution("coalitions", CoalitionSettings("tables", limits)):
        assert_allclose(explainer.shap_values(**arguments), expected)


@pytest.mark.kernels
def test_sampling_is_the_same_for_any_division_of_a_round(monkeypatch):
    explainer, arguments, _ = create_case("softmax")
    with override_execution("coalitions", SAMPLING):
        expected = explainer.shap_values(**arguments)
        monkeypatch.setattr(sampling, "_MAX_ROW_ENTRIES", 5000)
        assert_allclose(explainer.shap_values(**arguments), expected, 1e-13)


@functools.cache
@threadpool_limits.wrap(1)
def fit_wide_model(feature_count, class_count=2):
    """Return a model that uses all features but the last, and its rows."""
    rng = np.random.default_rng(feature_count)
    X = rng.normal(size=(2000, feature_count + 1))
    scores = X[:, :-1] @ rng.uniform(0.5, 1.5, (feature_count, class_count)) * np.linspace(-1, 1, class_count)
    X_train = X * (np.arange(feature_count + 1) < feature_count)
    model = HistGradientBoostingClassifier(max_iter=25, learning_rate=0.4, max_leaf_nodes=10, random_state=0)
    return model.fit(X_train, (scores + X[:, :1] * X[:, 1:2]).argmax(axis=1)), X


@pytest.mark.parametrize(
    ("feature_count", "background_count", "rtol"), [(17, 10, 0.03), (18, 4, 0.05), (11, 300, 0.03)]
)
def test_sampled_error_is_within_link_rtol_and_covered_by_error_std(feature_count, background_count, rtol):
    model, X = fit_wide_model(feature_count)
    explainer = TreeShapExplainer(model, X[-background_count:], "probability", link_method="exact", link_rtol=rtol)
    X = X[:6]
    expected = explainer(X)
    assert not expected.error_std.any()
    assert np.count_nonzero(expected.values.any(axis=0)) == feature_count
    scores, errors = [], []
    for seed in range(8):
        with override_execution("coalitions", SAMPLING):
            explanation = explainer.set_params(link_method="auto", random_state=seed)(X)
        assert not explanation.values[:, -1].any() and not explanation.error_std[:, -1].any()
        assert_allclose(explanation.values.sum(axis=1) + explanation.base_values, model.predict_proba(X)[:, 1], 1e-12)
        scores.append((explanation.values - expected.values)[:, :-1] / explanation.error_std[:, :-1])
        errors.append(compute_relative_errors(explanation.values, expected.values))
    assert 0.3 * rtol < np.sqrt(np.mean(np.square(errors))) < 0.9 * rtol
    assert 0.6 < np.mean(np.abs(scores) < 1) < 0.76
    assert 0.91 < np.mean(np.abs(scores) < 2) < 0.985


@pytest.mark.kernels
@pytest.mark.parametrize("player_count", [127, 128, 300])
def test_sampled_values_of_symmetric_players_are_equal(player_count):
    paths = [Path(8 / player_count, [Condition(player, lower=0.5)]) for player in range(player_count)]
    model = TreePaths.from_paths(paths, offset=-6.0, output=LOGISTIC)
    explainer = TreeShapExplainer(model, np.zeros((1, player_count)), "probability", link_rtol=0.05)
    expected = np.full((1, player_count), (expit(0.7 * 2) - expit(0.7 * -6)) / player_count)
    values = explainer.shap_values(np.ones((1, player_count)))
    assert_allclose(values.sum(), expected.sum(), 1e-12)
    assert compute_relative_errors(values, expected).max() < 0.05


@pytest.mark.parametrize("class_count", [2, 3])
def test_sampled_values_depend_only_on_the_row_and_the_seed(class_count):
    model, X = fit_wide_model(30, class_count)
    explainer = TreeShapExplainer(model, X[-20:], "probability", link_rtol=0.05, n_jobs=1)
    values = explainer.shap_values(X[:65])
    np.testing.assert_array_equal(explainer(X[:65]).values, values)
    np.testing.assert_array_equal(explainer.set_params(n_jobs=3).shap_values(X[:65]), values)
    assert_allclose(explainer.importances(X[:65]), abs(values).mean(axis=0), 1e-13)
    assert_allclose(explainer.set_params(device="cpu").shap_values(X[[40, 3]]), values[[40, 3]], 1e-13)
    assert (explainer.set_params(random_state=1).shap_values(X[:2])[:, :-1] != values[:2, :-1]).all()


@pytest.mark.any_backend
@pytest.mark.parametrize("random_state", [None, np.random.default_rng(0), np.random.RandomState(0)])
def test_explainer_without_an_integer_seed_repeats_its_values(random_state, tmp_path):
    model, X = fit_wide_model(30)
    explainer = TreeShapExplainer(model, X[-5:], "probability", random_state=random_state, output=0)
    explanation = explainer(X[:2])
    np.testing.assert_array_equal(explainer.shap_values(X[:2]), explanation.values)
    assert explanation.error_std.min() == 0 < explanation.error_std.max()
    explainer.save(tmp_path / "explainer")
    np.testing.assert_array_equal(TreeShapExplainer.load(tmp_path / "explainer").shap_values(X[:2]), explanation.values)


@pytest.mark.any_backend
def test_ten_players_and_256_background_rows_are_exact():
    model, X = fit_wide_model(10, 3)
    explanation = TreeShapExplainer(model, X[-256:], "probability")(X[:1])
    assert not explanation.error_std.any()
    coalition_values = oracle.compute_coalition_values(model.predict_proba, X[:1], X[-256:], player_of=[*range(10), 9])
    assert_allclose(explanation.values[:, :-1], oracle.compute_values(coalition_values))


@pytest.mark.any_backend
def test_enumeration_that_is_too_large_raises_and_names_the_alternatives():
    model, X = fit_wide_model(40)
    explainer = TreeShapExplainer(model, X[-5:], "probability")
    with pytest.raises(ValueError, match=r"Interactions.* 2\*\*\d\d evaluations.*link_method='rescale'"):
        explainer.shap_interaction_values(X)
    with pytest.raises(ValueError, match=r"Banzhaf values.*link_method='rescale'"):
        explainer.shap_values(X, index="banzhaf")
    with pytest.raises(ValueError, match=r"link_method='exact'.*link_method='auto'"):
        explainer.set_params(link_method="exact").shap_values(X)


@pytest.mark.any_backend
def test_only_tree_explainer_rescales_by_default():
    model, X = fit_wide_model(4)
    X, background = X[:5], X[-10:]
    exact = oracle.compute_values(oracle.compute_coalition_values(model.predict_proba, X, background))[..., 1]
    rescaled = TreeShapExplainer(model, background, "probability", link_method="rescale").shap_values(X)
    assert compute_relative_errors(rescaled, exact).max() > 0.05
    assert_allclose(TreeExplainer(model, background, "probability").shap_values(X), rescaled)
    candidates = {"booster": model, "forest": RandomForestClassifier(2).fit(background, np.arange(10) % 2)}
    assert_allclose(np.squeeze(compare_models(candidates, X, data=background).values["booster"]), exact)
    comparison = compare_models(candidates, X, data=background, link_method="rescale")
    assert_allclose(np.squeeze(comparison.values["booster"]), rescaled)


@pytest.mark.any_backend
@pytest.mark.parametrize(
    "parameters", [{"link_method": "sampled"}, *({"link_rtol": value} for value in (0, 1, np.nan, "0.1", None, True))]
)
def test_invalid_link_parameter_raises(parameters):
    with pytest.raises(ValueError, match=f"{next(iter(parameters))} must be"):
        TreeShapExplainer(RandomForest(1).paths(), **parameters).shap_values(np.zeros((1, 6)))


@pytest.mark.any_backend
@pytest.mark.parametrize("is_mixing", [False, True])
def test_default_secant_slopes_give_the_change_of_any_function(is_mixing):
    @dataclass(frozen=True)
    class ClippedLink(InverseLink):
        mixes_outputs = is_mixing

        def apply(self, margins, labels):
            return np.clip(margins * (margins.sum(axis=0) if is_mixing else margins), -1, 2)

    link = ClippedLink(3)
    rng = np.random.default_rng(0)
    a, b = rng.integers(-3, 4, (3, 20, 1)) / 2, rng.integers(-3, 4, (3, 1, 30)) / 2
    changes = link.compute_secant_slopes(a, b, None, 1) * (a - b)
    assert_allclose(changes.sum(axis=0) if is_mixing else changes[1], (link.apply(a, None) - link.apply(b, None))[1])


@pytest.mark.parametrize(
    ("module", "name", "parameters", "target", "model_output"),
    [
        ("xgboost", "XGBClassifier", {"enable_categorical": True}, "binary", "predict_proba"),
        ("xgboost", "XGBClassifier", {"enable_categorical": True}, "classes", "probability"),
        ("xgboost", "XGBRegressor", {"enable_categorical": True, "objective": "reg:gamma"}, "positive", "predict"),
        ("lightgbm", "LGBMClassifier", {"verbose": -1, "n_jobs": 1}, "binary", "predict_proba"),
        ("lightgbm", "LGBMClassifier", {"verbose": -1, "n_jobs": 1}, "classes", "log_loss"),
        ("lightgbm", "LGBMRegressor", {"verbose": -1, "n_jobs": 1, "objective": "tweedie"}, "positive", "predict"),
        ("catboost", "CatBoostClassifier", {"verbose": 0, "allow_writing_files": False}, "classes", "probability"),
        ("sklearn.ensemble", "HistGradientBoostingClassifier", {}, "binary", "log_loss"),
        ("sklearn.ensemble", "HistGradientBoostingRegressor", {"loss": "poisson"}, "positive", "predict"),
        ("sklearn.ensemble", "GradientBoostingClassifier", {}, "classes", "probability"),
    ],
)
def test_values_equal_brute_force_through_the_models_own_prediction(module, name, parameters, target, model_output):
    frame, y = models.make_categorical_table()
    if module == "catboost" or name.startswith("Gradient"):
        frame = frame.assign(shop=frame["shop"].cat.codes)
    y = models.make_target(y, target)
    round_count = {"max_iter" if name.startswith("Hist") else "n_estimators": 8}
    with threadpool_limits(1):
        model = getattr(pytest.importorskip(module), name)(**parameters, **round_count).fit(frame, y)
    X, background = frame[:4], frame[-5:]
    explainer = TreeShapExplainer(model, background, model_output)
    if model_output == "log_loss":
        all_losses = oracle.compute_coalition_values(lambda rows: -np.log(model.predict_proba(rows)), X, background)
        coalition_values = all_losses[range(4), :, y[:4]]
    else:
        predict = model.predict if model_output == "predict" else model.predict_proba
        coalition_values = oracle.compute_coalition_values(predict, X, background)
    tolerance = 1e-6 if module == "xgboost" else 1e-10
    assert_allclose(explainer.shap_values(X, y[:4]), oracle.compute_values(coalition_values), tolerance)
