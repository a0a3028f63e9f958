import signal
import sys
import threading
import tracemalloc

import numpy as np
import pytest
from scipy import sparse

from skshap import OutputRules, ResultTooLargeError, TreeShapExplainer
from skshap.algorithms import cost_model
from skshap.attribution import AttributionRequest, RowContext
from skshap.backends.cpu import CPU
from skshap.engine import Engine, ExecutionOptions
from skshap.inputs import RowReader
from skshap.utils import progress
from tests.support import oracle
from tests.support.algorithms import force_algorithm
from tests.support.forests import RandomForest
from tests.support.oracle import assert_allclose

FOREST = RandomForest(1, n_trees=4, depth=4)
PATHS = FOREST.paths(output=OutputRules("logistic"))
X = FOREST.make_rows(1000)


def measure_working_bytes(call, rows):
    tracemalloc.start()
    size = call(rows).nbytes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak - size


@pytest.mark.parametrize("kind", ["mapped", "sparse"])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("shap_values", {}),
        ("interaction_importances", {}),
        ("transform", {"data": X[:5], "model_output": "probability"}),
    ],
)
def test_working_memory_does_not_grow_with_the_rows(method, options, kind, tmp_path, backend):
    rows = np.tile(X.astype(np.float32), (2000, 1))
    np.save(tmp_path / "rows.npy", rows)
    rows = sparse.csr_matrix(rows) if kind == "sparse" else np.load(tmp_path / "rows.npy", mmap_mode="r")
    call = getattr(TreeShapExplainer(PATHS, n_jobs=1, **options), method)
    call(X)
    small_bytes = measure_working_bytes(call, rows[:1_000_000])
    large_bytes = measure_working_bytes(call, rows)
    # Timing decides how many of a GPU's large tiles wait in the queue.
    assert large_bytes < min(small_bytes + (6e6 if backend is CPU else 32e6), 256e6)


@pytest.mark.parametrize(
    ("setting", "is_terminal", "delay", "is_shown"),
    [
        ("auto", True, 0, True),
        ("auto", True, 60, False),
        ("auto", False, 0, False),
        (True, False, 60, True),
        (False, True, 0, False),
    ],
)
def test_progress_bar_follows_the_setting(setting, is_terminal, delay, is_shown, monkeypatch, capsys):
    monkeypatch.setattr(progress, "AUTO_DELAY_SECONDS", delay)
    monkeypatch.setattr(cost_model, "MAX_INLINE_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    TreeShapExplainer(PATHS, progress=setting).shap_values(X)
    written = capsys.readouterr().err
    assert "1000/1000" in written if is_shown else not written


class RecordingReader(RowReader):
    """Repeats the rows of X, and passes each range that is read to `on_read`."""

    max_batch_rows = 50

    def __init__(self, paths, row_count, on_read):
        super().__init__((row_count, paths.n_features), paths.inputs, paths.used_features, "X")
        self.matrix = paths.create_reader(X).read(0, len(X))
        self.on_read = on_read

    def read(self, start, stop):
        self.on_read(start, stop)
        return self.matrix[np.arange(start, stop) % len(X)]


def explain_reader(engine, reader, n_jobs=None):
    request = AttributionRequest(engine.paths.n_trees, (0,), engine.paths.n_features)
    return engine.explain(reader, request, RowContext(), ExecutionOptions(n_jobs=n_jobs), True)[..., 0]


@pytest.mark.parametrize("configuration", ["quadrature", "cached", "streamed"])
@pytest.mark.parametrize("row_count", [1, 100, 1000])
def test_each_row_is_read_once_within_the_batch_limit(row_count, configuration):
    ranges = []
    reader = RecordingReader(PATHS, row_count, lambda start, stop: ranges.append(range(start, stop)))
    with force_algorithm(configuration):
        values = explain_reader(Engine(PATHS, np.arange(6), None, "raw"), reader)
    assert [row for rows in ranges for row in rows] == list(range(row_count))
    assert max(map(len, ranges)) <= reader.max_batch_rows
    assert_allclose(values, oracle.compute_values(FOREST.compute_coalition_values(X[:row_count])))


def test_interrupt_stops_the_threads_and_leaves_the_engine_usable():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell starts background jobs with it ignored.
    paths = RandomForest(1, n_trees=200).paths()
    engine = Engine(paths, np.arange(6), None, "raw")
    expected = explain_reader(engine, RecordingReader(paths, 9, lambda start, stop: None))
    starts = []

    def interrupt_once(start, stop):
        starts.append(start)
        if start <= 200_000 < stop:
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        explain_reader(engine, RecordingReader(paths, 5_000_000, interrupt_once), n_jobs=2)
    assert starts[-1] <= 200_000
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("skshap")]
    assert np.array_equal(explain_reader(engine, RecordingReader(paths, 9, lambda start, stop: None)), expected)


def test_result_larger_than_the_free_memory_is_rejected():
    with pytest.raises(ResultTooLargeError, match=r"shape \(1000000000000, 6, 1\)"):
        explain_reader(Engine(PATHS, np.arange(6), None, "raw"), RecordingReader(PATHS, 10**12, print))
