"""Forces each algorithm in turn, and asserts that it ran."""

import contextlib

import pytest

from skshap.algorithms.tables import TableLimits
from skshap.engine import override_execution

# The small partitions and batches make the streamed tables take several of each.
CONFIGURATIONS = {
    "quadrature": ("quadrature", None),
    "pairwise": ("pairwise", None),
    "whole trees": ("whole_tree_tables", None),
    "cached": ("tables", TableLimits(12, 12)),
    "streamed": ("tables", TableLimits(0, 12, partition_bytes=2**14, batch_bytes=2**16)),
    "mixed": ("tables", TableLimits(2, 4, partition_bytes=2**14, batch_bytes=2**16)),
}
PATH_DEPENDENT = ["quadrature", "cached", "streamed"]
INTERVENTIONAL = ["pairwise", "cached", "streamed", "mixed"]


@contextlib.contextmanager
def force_algorithm(configuration):
    algorithm, settings = CONFIGURATIONS[configuration]
    with override_execution(algorithm, settings) as reports:
        yield
    assert {report.algorithm for report in reports} == {algorithm}
    if settings is not None:
        assert all((report.settings.max_cached_players > 0) == (configuration != "streamed") for report in reports)


def create_algorithm_fixture(configurations):
    @pytest.fixture(params=configurations)
    def algorithm(request):
        with force_algorithm(request.param):
            yield

    return algorithm
