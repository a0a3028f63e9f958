"""`TreePaths.save` and `TreePaths.load`."""

import datetime
import errno
import io
import os
import subprocess
import sys

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest

from skshap import OutputRules, TreePaths, TreeShapExplainer
from skshap.paths import ARRAY_TYPES
from tests.support.forests import RandomForest, make_stump
from tests.support.models import LGB, make_categorical_table
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend


@pytest.fixture
def file(tmp_path):
    return tmp_path / "model.skshap"


def test_arrays_round_trip_exactly(file):
    paths = RandomForest(1, width=2, n_outputs=3).paths(n_active_trees=3, lowest_code=-0.5)
    paths.save(file)
    loaded = TreePaths.load(file)
    for name in (*ARRAY_TYPES, "n_active_trees", "lowest_code"):
        np.testing.assert_array_equal(getattr(loaded, name), getattr(paths, name), strict=True)


def test_saved_model_is_explained_without_its_library(file):
    frame, y = make_categorical_table()
    model = lgb.LGBMClassifier(n_estimators=4, num_leaves=6, **LGB).fit(frame, np.where(y > 1, "yes", "no"))
    TreePaths.from_model(model).save(file)
    explainer = TreeShapExplainer(TreePaths.load(file), frame[:9], "predict_proba")
    explanation = explainer(frame)
    assert_allclose(explanation.values.sum(axis=1) + explainer.expected_value, model.predict_proba(frame))
    assert list(explanation.output_names) == ["no", "yes"]
    script = (
        "import sys, skshap; paths = skshap.TreePaths.load(sys.argv[1]);"
        "print(skshap.TreeShapExplainer(paths).shap_values([0, 1, 2, 3]).shape, 'lightgbm' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script, file], text=True) == "(4,) False\n"


@pytest.mark.parametrize(
    "label",
    [
        "é",
        np.str_("a"),
        2**70,
        np.uint64(2**64 - 1),
        np.float32(0.1),
        np.inf,
        np.True_,
        None,
        (1, ("a", np.int8(2))),
        b"\xff",
        (1, b"a"),
        datetime.date(2020, 1, 1),
        datetime.timedelta(-1, 2, 3),
        np.datetime64(1, "ns"),
        np.timedelta64(1, "ns"),
        pd.Timestamp("2020-01-01 01:02:03.000004"),
        pd.Timestamp("2020-07-01", tz="Europe/Paris"),
        pd.Timedelta(hours=-1),
    ],
    ids=repr,
)
def test_class_label_round_trips(label, file):
    make_stump(output=OutputRules("logistic", classes=("other", label))).save(file)
    assert set(TreePaths.load(file).output.classes) == {"other", label}


@pytest.mark.parametrize(
    "label",
    [np.complex64(1j), (1, 1j), pd.Interval(0, 1), pd.Timestamp(1), pd.Timedelta(1), pd.NaT],
    ids=repr,
)
def test_class_label_of_an_unsupported_type_is_rejected(label, file):
    paths = make_stump(output=OutputRules("logistic", classes=("other", label)))
    with pytest.raises(TypeError, match=r"Cannot save the label .* in trees\.output\.classes"):
        paths.save(file)
    assert list(file.parent.iterdir()) == []


def test_file_over_max_bytes_is_rejected(file):
    make_stump().save(file)
    with pytest.raises(ValueError, match="over the limit"):
        TreePaths.load(file, max_bytes=file.stat().st_size - 1)


def test_max_bytes_that_is_not_a_number_is_rejected(file):
    with pytest.raises(TypeError, match="max_bytes must be a number, not None"):
        TreePaths.load(file, max_bytes=None)


def test_binary_file_is_written_and_read_at_its_position():
    stream = io.BytesIO()
    stream.write(b"abc")
    make_stump().save(stream)
    stream.seek(3)
    assert TreePaths.load(stream, max_bytes=len(stream.getvalue()) - 3).predict([[1, 0]]) == [2]
    stream.seek(3)
    with pytest.raises(ValueError, match="The BytesIO is over the limit"):
        TreePaths.load(stream, max_bytes=len(stream.getvalue()) - 4)


@pytest.mark.parametrize("target", [io.StringIO(), b"bytes", 1, None], ids=lambda target: type(target).__name__)
def test_file_that_is_neither_a_path_nor_binary_is_rejected(target):
    for method in (make_stump().save, TreePaths.load):
        with pytest.raises(TypeError, match="file must be a path, or a binary file"):
            method(target)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_named_pipe_is_written_and_not_replaced(file):
    os.mkfifo(file)
    with open(os.open(file, os.O_RDONLY | os.O_NONBLOCK), "rb") as stream:
        make_stump().save(file)
        assert TreePaths.load(stream).predict([[1, 0]]) == [2]
    assert file.is_fifo()


def test_corrupt_file_is_rejected(file):
    RandomForest(1).paths().save(file)
    data = file.read_bytes()
    rng = np.random.default_rng(0)
    cases = [
        (data[:8] + b"\xff" + data[9:], "newer"),
        (b"\x80\x04N.", "not a file written"),
        (data + b"\0", "altered"),
    ]
    for length in (0, 15, 16, *rng.integers(len(data), size=30)):
        cases.append((data[:length], "truncated"))
    for index in rng.integers(12, len(data), 90):
        cases.append((data[:index] + bytes([data[index] ^ 4]) + data[index + 1 :], "altered"))
    for content, message in cases:
        file.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            TreePaths.load(file)


def test_failed_save_keeps_the_existing_file(file, monkeypatch):
    make_stump().save(file)

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match=r"No space left on device: .*model\.skshap"):
        make_stump(offset=[5.0]).save(file)
    assert list(file.parent.iterdir()) == [file]
    assert TreePaths.load(file).offset == [0]


def test_missing_directory_error_names_the_file(tmp_path):
    file = tmp_path / "missing" / "model.skshap"
    with pytest.raises(FileNotFoundError) as raised:
        make_stump().save(file)
    assert raised.value.filename == str(file)
