"""Validation of `TreePaths`, and ownership of its arrays."""

import pickle
from dataclasses import replace

import numpy as np
import pytest

from skshap import InputRules, OutputRules, TreeShapExplainer
from skshap.paths import ARRAY_TYPES
from tests.support.forests import RandomForest, make_stump
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend
ROWS = [[-1, 0], [1, 0]]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"left": [0, -1, -1]}, "cycle"),
        ({"right": [1, -1, -1]}, "shared child"),
        ({"right": [3, -1, -1]}, r"child index out of range \(left=1, right=3\)"),
        ({"right": [-1, -1, -1]}, "child index out of range"),
        ({"right": [2**32 + 2, -1, -1]}, "right holds 4294967298"),
        ({"right": [2**70, -1, -1]}, "right cannot be converted"),
        ({"feature": [0.5, -1, -1]}, "feature holds 0.5"),
        ({"feature": [np.nan, -1, -1]}, "feature holds nan"),
        ({"feature": [2, -1, -1]}, r"feature index out of range \(feature=2\)"),
        ({"threshold": [np.nan, 0, 0]}, "NaN threshold"),
        ({"threshold": [[0, 0, 0]]}, r"threshold must have one dimension, but has shape \(1, 3\)"),
        ({"value": [0, np.inf, 2]}, "non-finite value"),
        ({"cover": [2, -1, 3]}, "negative"),
        ({"cover": [2, 1]}, "cover has 2 entries for 3 nodes"),
        ({"category_set": [0, -1, -1]}, "category set"),
        ({"tree_bounds": [0, 4]}, "tree_bounds"),
        ({"tree_root": [3]}, r"tree_root\[0\] must be between 0 and 2, not 3"),
        ({"tree_output": [1]}, "tree_output"),
        ({"offset": [np.nan]}, "offset"),
        ({"n_active_trees": 2}, "n_active_trees"),
        ({"n_active_trees": 0.5}, "n_active_trees"),
        ({"lowest_code": -1}, "lowest_code"),
        ({"output": OutputRules(classes=(1, 2, 3))}, "output.classes has 3 entries for 1 outputs"),
    ],
)
def test_invalid_argument_raises_value_error(overrides, message):
    with pytest.raises(ValueError, match=message):
        make_stump(**overrides)


@pytest.mark.parametrize(
    ("name", "value"), [("value", [0, 1j, 2]), ("cover", None), ("inputs", 2), ("output", "logistic")]
)
def test_argument_of_the_wrong_type_raises_type_error(name, value):
    with pytest.raises(TypeError, match=f"^{name} must"):
        make_stump(**{name: value})


def test_unreachable_nodes_are_ignored():
    paths = make_stump(tree_root=[2], feature=[99, -1, -1], value=[0, np.nan, 2])
    assert paths.reachable.tolist() == [False, False, True]
    assert_allclose(paths.predict(ROWS), [2, 2])


@pytest.mark.parametrize("shape", [(3,), (3, 1)])
@pytest.mark.parametrize("source", ["array", "read-only array", "read-only view", "buffer", "memory map"])
def test_later_writes_to_an_argument_do_not_change_the_model(source, shape, tmp_path):
    memory = (
        np.memmap(tmp_path / "values", np.float64, "w+", shape=shape) if source == "memory map" else np.empty(shape)
    )
    memory.flat = [0, 1, 2]
    argument = {
        "read-only view": memory.view,
        "buffer": lambda: np.asarray(memoryview(memory).toreadonly()),
        "memory map": lambda: np.memmap(tmp_path / "values", np.float64, "r", shape=shape),
    }.get(source, lambda: memory)()
    argument.flags.writeable = source == "array"
    paths = make_stump(value=argument)
    memory.flags.writeable = True
    memory[:] = 9
    assert_allclose(paths.predict(ROWS), [1, 2])


def test_arrays_are_read_only_after_construction_and_unpickling():
    paths = RandomForest(1).paths()
    for model in (paths, pickle.loads(pickle.dumps(paths))):
        assert [name for name in ARRAY_TYPES if getattr(model, name).flags.writeable] == []


def test_replace_shares_the_unchanged_arrays():
    paths = make_stump()
    clone = replace(paths, inputs=InputRules(3))
    assert [name for name in ARRAY_TYPES if getattr(clone, name) is not getattr(paths, name)] == []


def test_output_rules_copy_their_labels():
    classes = ["no", "yes"]
    rules = OutputRules("logistic", classes=classes)
    classes.reverse()
    assert rules.classes == ("no", "yes")
    with pytest.raises(TypeError, match="classes must be a sequence of labels, not 'ny'"):
        OutputRules(classes="ny")


def test_covers_whose_sum_overflows_keep_their_ratio():
    explainer = TreeShapExplainer(make_stump(cover=[1.5e308, 1.5e308, 0.5e308]))
    assert_allclose(explainer.expected_value, 1.25)
    assert_allclose(explainer.shap_values(ROWS), [[-0.25, 0], [0.75, 0]])
