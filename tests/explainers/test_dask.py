"""Dask collections, on a local cluster of worker processes and on the local schedulers."""

import os
import pickle
import signal

import lightgbm as lgb
import numpy as np
import pandas as pd
import pytest
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.tree import DecisionTreeRegressor

from skshap import TreeExplainer, TreeShapExplainer
from skshap.explainers.dask import PartitionTask
from tests.support.models import LGB, make_categorical_table, make_table, make_target
from tests.support.oracle import assert_allclose

distributed = pytest.importorskip("distributed")
da = pytest.importorskip("dask.array")
dd = pytest.importorskip("dask.dataframe")
pytestmark = pytest.mark.any_backend

_, X, Y = make_table()
LABELS = make_target(Y, "classes")
CHUNKS = (7, 0, 200, 1, 92)
MODEL = lgb.LGBMClassifier(n_estimators=5, **LGB).fit(X, LABELS)


@pytest.fixture(scope="module")
def client():
    with distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        yield client


@pytest.mark.parametrize("data", [None, X[:9]])
@pytest.mark.parametrize("method", ["shap_values", "shap_interaction_values", "transform", "base_values"])
def test_array_with_empty_and_uneven_partitions_matches_numpy(client, method, data):
    explain = getattr(TreeShapExplainer(MODEL, data), method)
    result = explain(da.from_array(X, (CHUNKS, 3)))
    assert isinstance(result, da.Array) and result.shape == explain(X).shape
    assert_allclose(result.compute(), explain(X))


def test_importances_fit_and_losses_match_numpy(client):
    explainer = TreeShapExplainer(MODEL)
    rows = da.from_array(X, (CHUNKS, 4))
    assert_allclose(explainer.importances(rows), np.abs(explainer.shap_values(X)).mean(axis=0))
    assert_allclose(explainer.interaction_importances(rows), np.abs(explainer.shap_interaction_values(X)).mean(axis=0))
    assert_allclose(explainer.fit(rows).feature_importances_, explainer.importances(X).mean(axis=1))
    loss_explainer = TreeShapExplainer(MODEL, X[:9], "log_loss")
    assert_allclose(
        loss_explainer.shap_values(rows, da.from_array(LABELS, (CHUNKS,))).compute(),
        loss_explainer.shap_values(X, LABELS),
    )
    with pytest.raises(ValueError, match="3 features"):
        explainer.shap_values(rows[:, :3])


def test_categories_are_matched_by_label_in_each_partition(client):
    frame, _ = make_categorical_table()
    frame = frame.sort_values("shop").reset_index(drop=True)
    explainer = TreeShapExplainer(lgb.LGBMRegressor(n_estimators=5, **LGB).fit(*make_categorical_table()))
    rows = dd.from_pandas(frame.astype({"shop": object}), npartitions=6).astype({"shop": "category"})
    rows = rows[rows["shop"] != "north"].dropna()
    filtered = frame[frame["shop"] != "north"].dropna()
    assert_allclose(explainer.shap_values(rows).compute(), explainer.shap_values(filtered))
    expected = pd.DataFrame(explainer.shap_values(filtered), filtered.index, frame.columns)
    pd.testing.assert_frame_equal(explainer.transform(rows).compute(), expected)


def test_explainer_is_pickled_once_and_uses_one_thread(monkeypatch):
    result = TreeShapExplainer(MODEL).shap_values(da.from_array(X, (10, 4)))
    pickled_thread_counts = []
    monkeypatch.setattr(
        PartitionTask, "__getstate__", lambda task: pickled_thread_counts.append(task.execution.n_jobs), raising=False
    )
    for task in dict(result.dask).values():
        pickle.dumps(task)
    assert pickled_thread_counts == [1]


def test_job_completes_after_a_worker_is_killed(client, tmp_path):
    def kill_worker_once(block, block_id=None):
        if block_id == (15, 0) and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    explainer = TreeShapExplainer(MODEL, X[:9])
    assert_allclose(
        explainer.shap_values(da.from_array(X, (10, 4)).map_blocks(kill_worker_once, meta=X[:0])).compute(),
        explainer.shap_values(X),
    )
    assert (tmp_path / "killed").exists()


FRAME = pd.DataFrame(X, columns=list("abcd"))
REGRESSOR = lgb.LGBMRegressor(n_estimators=5, **LGB).fit(FRAME, Y)


def make_merged_frame():
    """Return the rows with their labels, in an order that differs between executions of the shuffle."""
    labels = pd.DataFrame({"id": np.arange(300), "y": Y}).sample(frac=1, random_state=0, ignore_index=True)
    features = dd.from_pandas(FRAME.assign(id=np.arange(300)), npartitions=4)
    return features.merge(dd.from_pandas(labels, npartitions=4), on="id", shuffle_method="disk", broadcast=False)


@pytest.mark.parametrize("parameter", ["y", "base_margin"])
def test_per_row_argument_stays_aligned_after_a_merge(parameter):
    explainer = TreeShapExplainer(REGRESSOR, FRAME[:5], "log_loss")
    merged = make_merged_frame()
    arguments = {"y": merged["y"], parameter: merged["y"] / 2}
    expected = explainer.shap_values(FRAME, **{"y": Y, parameter: Y / 2})
    for _ in range(5):
        values = explainer.shap_values(merged[list("abcd")], **arguments).compute(scheduler="threads", num_workers=2)
        assert_allclose(np.sort(values, axis=0), np.sort(expected, axis=0))


def test_labels_stay_aligned_after_a_shuffle_on_a_cluster(client):
    explainer = TreeShapExplainer(REGRESSOR, FRAME[:5], "log_loss")
    shuffled = dd.from_pandas(FRAME.assign(y=Y, key=np.arange(300) % 17), npartitions=4).shuffle("key")
    values = explainer.shap_values(shuffled[list("abcd")], shuffled["y"]).compute()
    assert_allclose(np.sort(values, axis=0), np.sort(explainer.shap_values(FRAME, Y), axis=0))


def test_labels_are_aligned_by_index_within_a_partition():
    explainer = TreeShapExplainer(REGRESSOR, FRAME[:5], "log_loss")
    labels = dd.from_pandas(pd.Series(Y), npartitions=3).map_partitions(lambda part: part[::-1])
    values = explainer.shap_values(dd.from_pandas(FRAME, npartitions=3), labels).compute(scheduler="synchronous")
    assert_allclose(values, explainer.shap_values(FRAME, Y))


def test_arrays_from_separate_shuffles_are_rejected():
    merged = make_merged_frame()
    with pytest.raises(ValueError, match="separate shuffles"):
        TreeShapExplainer(REGRESSOR, FRAME[:5], "log_loss").shap_values(merged[list("abcd")], merged["y"].values)


def test_labels_from_the_same_parquet_files_stay_aligned(tmp_path):
    explainer = TreeShapExplainer(REGRESSOR, FRAME[:5], "log_loss")
    dd.from_pandas(FRAME.assign(y=Y), npartitions=8).to_parquet(tmp_path, compute_kwargs={"scheduler": "synchronous"})
    frame = dd.read_parquet(tmp_path)
    expected = explainer.shap_values(FRAME, Y)
    assert_allclose(explainer.shap_values(frame[list("abcd")], frame["y"]).compute(scheduler="synchronous"), expected)
    assert_allclose(explainer.fit_transform(frame[list("abcd")], frame["y"]).compute(scheduler="synchronous"), expected)
    assert_allclose(explainer.feature_importances_, np.abs(expected).mean(axis=0))


def test_base_values_follow_tree_limit_and_base_margin():
    explainer = TreeShapExplainer(REGRESSOR, FRAME[:5])
    rows = dd.from_pandas(FRAME.assign(margin=Y), npartitions=3)
    actual = explainer.base_values(rows[list("abcd")], tree_limit=2, base_margin=rows["margin"])
    assert_allclose(actual.compute(scheduler="synchronous"), REGRESSOR.predict(FRAME[:5], num_iteration=2).mean() + Y)


def test_labels_in_memory_or_with_other_partitions_are_rejected():
    explainer = TreeShapExplainer(REGRESSOR, FRAME[:5], "log_loss")
    rows = dd.from_pandas(FRAME, npartitions=3)
    with pytest.raises(ValueError, match="y must be a Dask collection, not ndarray"):
        explainer.shap_values(rows, Y)
    with pytest.raises(ValueError, match="y must have the same partitions as X, but it has 2"):
        explainer.shap_values(rows, da.from_array(Y, 150))
    with pytest.raises(ValueError, match="pass y"):
        explainer.shap_values(rows)


def test_column_named_chunks_is_an_ordinary_column():
    frame = FRAME.rename(columns={"a": "chunks"})
    model = DecisionTreeRegressor(max_depth=3).fit(frame, Y)
    explainer = TreeShapExplainer(model)
    values = explainer.shap_values(dd.from_pandas(frame, npartitions=2)).compute(scheduler="synchronous")
    assert_allclose(values.sum(axis=1) + explainer.expected_value, model.predict(frame))


def test_xarray_is_lazy_only_if_it_wraps_a_dask_array():
    rows = pytest.importorskip("xarray").DataArray(X)
    explainer = TreeShapExplainer(MODEL)
    values = explainer.shap_values(rows)
    assert isinstance(values, np.ndarray)
    assert_allclose(values.sum(axis=1) + explainer.expected_value, MODEL.predict(X, raw_score=True))
    assert_allclose(explainer.shap_values(rows.chunk({"dim_0": 100})).compute(scheduler="synchronous"), values)


@pytest.mark.parametrize("container", ["array", "frame"])
@pytest.mark.parametrize("method", ["shap_values", "transform"])
def test_step_that_reads_other_rows_receives_all_partitions(container, method):
    table = X if container == "array" else FRAME
    step = FunctionTransformer(lambda rows: rows - rows.mean(axis=0))
    pipeline = make_pipeline(step, DecisionTreeRegressor(max_depth=5)).fit(table, Y)
    rows = da.from_array(X, (CHUNKS, 2)) if container == "array" else dd.from_pandas(FRAME, npartitions=9)
    explainer = TreeShapExplainer(pipeline)
    with pytest.warns(UserWarning, match="FunctionTransformer step is not known to work row by row"):
        result = getattr(explainer, method)(rows)
    values = np.asarray(result.compute(scheduler="synchronous"))
    assert_allclose(values.sum(axis=1) + explainer.expected_value, pipeline.predict(table))
    assert container == "frame" or result.chunks[0] == CHUNKS


def test_tree_explainer_checks_the_names_of_a_dask_frame():
    with pytest.raises(ValueError, match="out of order"):
        TreeExplainer(REGRESSOR).shap_values(dd.from_pandas(FRAME[list("dcba")], npartitions=2))
