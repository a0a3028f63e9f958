"""The conversion check, unknown and corrupt exports, shap's dict of trees, and third-party adapters."""

from dataclasses import replace

import lightgbm as lgb
import numpy as np
import pytest
import xgboost as xgb
from sklearn.ensemble import RandomForestRegressor

import skshap
from skshap import InputRules, Path, SelfCheckError, TreePaths, TreeShapExplainer, UnsupportedModelError, registry
from skshap.adapters.lightgbm import LightGBMAdapter
from skshap.adapters.xgboost import XGBoostAdapter
from tests.support.models import CAT, LGB, XGB, make_categorical_table, make_missing_table, make_table
from tests.support.oracle import assert_allclose

MODELS = {
    "xgboost": xgb.XGBRegressor(n_estimators=20, max_depth=4, **XGB),
    "lightgbm": lgb.LGBMRegressor(n_estimators=20, num_leaves=9, **LGB),
    "forest": RandomForestRegressor(5, max_depth=5, random_state=0),
}
CORRUPTIONS = {
    "offset": lambda paths: {"offset": paths.offset + 1e-3},
    "leaf scale": lambda paths: {"value": paths.value * 1.001},
    "comparison": lambda paths: {"threshold": np.nextafter(paths.threshold.astype(paths.inputs.dtype), np.inf)},
    "missing side": lambda paths: {"missing_left": ~paths.missing_left},
    "children": lambda paths: {"left": paths.right, "right": paths.left},
    "last tree": lambda paths: {"n_active_trees": paths.n_trees - 1},
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("name", MODELS)
def test_incorrect_conversion_raises_self_check_error(name, corruption, monkeypatch):
    _, X, y = make_missing_table()
    model = MODELS[name].fit(X, y)
    paths = TreePaths.from_model(model)
    monkeypatch.setattr(
        type(registry.find_adapter(model)), "convert", lambda _: replace(paths, **CORRUPTIONS[corruption](paths))
    )
    with pytest.raises(SelfCheckError, match="differs from the model's own prediction"):
        TreeShapExplainer(model)


def make_exports():
    frame, y = make_categorical_table()
    xgboost_model = xgb.XGBRegressor(n_estimators=3, max_depth=3, enable_categorical=True, **XGB).fit(frame, y)
    lightgbm_model = lgb.LGBMRegressor(n_estimators=3, num_leaves=6, min_data_per_group=5, **LGB).fit(frame, y)
    return {
        "xgboost": (XGBoostAdapter(xgboost_model).read_export, bytes(xgboost_model.get_booster().save_raw("ubj"))),
        "lightgbm": (
            lambda data: LightGBMAdapter(lightgbm_model).read_export(data.decode("latin-1")),
            lightgbm_model.booster_.model_to_string().partition("feature_importances")[0].encode(),
        ),
    }


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("xgboost", b"loss_changes", b"leaf_offsets"),
        ("lightgbm", b"split_gain", b"split_bias"),
        ("lightgbm", b"label_index", b"output_gain"),
    ],
)
def test_unknown_export_fields_are_rejected(name, old, new):
    read, data = make_exports()[name]
    with pytest.raises(UnsupportedModelError, match=new.decode()):
        read(data.replace(old, new))


def is_rejected(read, data):
    """Return whether `read` raises ValueError. If not, assert zero values for rows that equal their background."""
    try:
        paths = read(data)
        X = np.ones((5, min(paths.n_features, 10**4)))
        values = TreeShapExplainer(paths, X).shap_values(X)
    except SelfCheckError:
        raise
    except ValueError:
        return True
    assert_allclose(values, np.zeros((*X.shape, paths.n_outputs)).squeeze(), 1e-9 * paths.output_magnitude.max())
    return False


@pytest.mark.any_backend
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ["xgboost", "lightgbm"])
def test_corrupt_exports_are_rejected_or_explained_safely(name):
    read, data = make_exports()[name]
    rng = np.random.default_rng(0)
    rejection_count = 0
    for length in rng.integers(len(data) - 20, size=50):
        assert is_rejected(read, data[:length])
    for _ in range(600):
        corrupt_data = bytearray(data)
        corrupt_data[rng.integers(len(data))] = (
            rng.integers(256) if name == "xgboost" else rng.choice(list(b"0179-. =\nx"))
        )
        rejection_count += is_rejected(read, bytes(corrupt_data))
    assert rejection_count > 100


@pytest.mark.any_backend
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise"])
def test_corrupt_catboost_exports_are_rejected_or_explained_safely(policy, tmp_path):
    catboost = pytest.importorskip("catboost")
    rng, X, y = make_table()
    model = catboost.CatBoostRegressor(iterations=2, depth=2, grow_policy=policy, **CAT).fit(X, y)
    for key in list(model.get_metadata()):
        del model.get_metadata()[key]
    model.save_model(tmp_path / "model")
    data = (tmp_path / "model").read_bytes()
    read = registry.find_adapter(model).read_export
    assert not is_rejected(read, data)
    rejection_count = 0
    for _ in range(300):
        corrupt_data = bytearray(data)
        corrupt_data[rng.integers(len(data))] = rng.integers(256)
        rejection_count += is_rejected(read, bytes(corrupt_data))
    assert rejection_count > 60
    with pytest.raises(UnsupportedModelError, match="format version 'FlabuffersModel_v2'"):
        read(data.replace(b"Model_v1", b"Model_v2"))


def test_shap_dict_of_trees_matches_the_source_forest():
    _, X, y = make_missing_table()
    model = MODELS["forest"].fit(X, y)
    trees = [
        {
            "children_left": tree.children_left,
            "children_right": tree.children_right,
            "children_default": np.where(tree.missing_go_to_left, tree.children_left, tree.children_right),
            "feature": tree.feature,
            "thresholds": tree.threshold,
            "values": tree.value[:, 0] / 5,
            "node_sample_weight": tree.weighted_n_node_samples,
        }
        for tree in (member.tree_ for member in model.estimators_)
    ]
    explainer = TreeShapExplainer({"trees": trees, "base_offset": 2.0, "input_dtype": np.float32})
    assert_allclose(explainer.shap_values(X), TreeShapExplainer(model).shap_values(X))
    assert_allclose(explainer.shap_values(X).sum(axis=1) + explainer.expected_value, model.predict(X) + 2)
    with pytest.raises(UnsupportedModelError, match="scaling"):
        TreeShapExplainer({"trees": trees, "scaling": 2})


class Stump:
    def predict(self, X):
        return np.where(X[:, 1] < 0.5, -1.0, 3.0)


def test_registered_third_party_adapter_is_used(monkeypatch):
    monkeypatch.setattr(registry, "_registered_adapters", [])

    @skshap.register_adapter
    class StumpAdapter(skshap.Adapter):
        model_classes = ("tests.Stump",)

        def convert(self):
            paths = [Path(-1.0, [(1, None, 0.5, 0.75)]), Path(3.0, [(1, 0.5, None, 0.25)])]
            return TreePaths.from_paths(paths, inputs=InputRules(2, allow_nan=False))

        def raw_predict(self, X):
            return self.model.predict(X)

    assert_allclose(TreeShapExplainer(Stump()).shap_values([[9, 0], [9, 1]]), [[0, -1], [0, 3]])
