import pickle

import numpy as np
import pytest

from skshap import InputRules
from skshap.attribution import Background
from skshap.inputs import create_reader

pytestmark = pytest.mark.any_backend


@pytest.mark.parametrize(("row_count", "fill_value"), [(90, 0.0), (9000, 0.0), (9000, np.nan), (9000, 1.0)])
def test_background_is_a_private_copy_of_the_selected_rows(row_count, fill_value):
    rng = np.random.default_rng(0)
    X = np.full((row_count, 1000), fill_value)
    X[rng.integers(row_count, size=500), rng.integers(1000, size=500)] = rng.choice([0.0, np.nan, 2.5], 500)
    row_indices = np.flatnonzero(np.arange(row_count) % 3)
    expected = X[row_indices]
    reader = create_reader(X, InputRules(1000), np.arange(1000))
    background = Background.from_reader(reader, row_indices, np.full(len(row_indices), 3.0))
    X[:] = 7
    background = pickle.loads(pickle.dumps(background))

    assert background.weights == pytest.approx(1 / len(row_indices))
    assert (background.nbytes < expected.nbytes / 100) == (row_count > 90 and fill_value != 1)
    for batch_rows in (37, 2500):
        actual = np.concatenate([background.read(rows) for rows in background.iter_slices(batch_rows)])
        assert np.array_equal(actual, expected, equal_nan=True)
