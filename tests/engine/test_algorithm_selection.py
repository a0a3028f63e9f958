import numpy as np
import pytest
from sklearn.ensemble import GradientBoostingRegressor

from skshap import OutputRules, TreeShapExplainer
from skshap.algorithms import ALGORITHMS, cost_model
from skshap.algorithms.base import CostEstimate, Plan, Step
from skshap.engine import override_execution
from tests.support import oracle
from tests.support.forests import RandomForest, make_chain
from tests.support.models import make_table
from tests.support.oracle import assert_allclose

pytestmark = pytest.mark.any_backend


def get_selected_algorithm(call, *arguments, **options):
    with override_execution() as reports:
        call(*arguments, **options)
    (report,) = reports
    return report.algorithm


def test_selection_depends_only_on_the_rows_of_the_call(monkeypatch):
    monkeypatch.setattr(cost_model, "COVER_TABLE_MIN_SPEEDUP", 0.1)  # Tables then win at every vector width.
    _, X, y = make_table()
    explain = TreeShapExplainer(
        GradientBoostingRegressor(max_depth=6, random_state=0).fit(X, y), device="cpu"
    ).shap_values
    with override_execution() as reports:
        first = explain(X[:100])
        large = explain(np.tile(X[:100], (100, 1)))
        last = explain(X[:100])
    assert [report.algorithm for report in reports] == ["quadrature", "tables", "quadrature"]
    assert np.array_equal(first, last)
    assert_allclose(large[:100], first, 1e-13)


@pytest.mark.parametrize(("row_count", "expected"), [(2, "pairwise"), (20_000, "tables")])
def test_link_uses_tables_only_in_a_long_call(row_count, expected):
    forest = RandomForest(3, n_trees=6)
    paths = forest.paths(output=OutputRules("logistic"))
    explainer = TreeShapExplainer(paths, forest.make_rows(500), "probability", device="cpu", link_method="rescale")
    assert get_selected_algorithm(explainer.shap_values, forest.make_rows(row_count)) == expected


@pytest.mark.parametrize("background_row_count", [100, 500])
def test_shallow_trees_use_background_tables_for_a_single_row(background_row_count):
    forest = RandomForest(3)
    explainer = TreeShapExplainer(forest.paths(), forest.make_rows(background_row_count), device="cpu")
    assert get_selected_algorithm(explainer.shap_values, forest.make_rows(1)) == "tables"


@pytest.mark.parametrize("algorithm", ["tables", "pairwise", "saabas"])
def test_forced_algorithm_raises_for_a_request_that_it_does_not_support(algorithm):
    with override_execution(algorithm), pytest.raises(ValueError, match=f"algorithm='{algorithm}' does not support"):
        TreeShapExplainer(make_chain(20, 20)).shap_values(np.ones((2, 20)))


def test_override_rejects_an_unknown_algorithm():
    with pytest.raises(ValueError, match="algorithm must be one of .* not 'fast'"), override_execution("fast"):
        pass


class EnumerationAlgorithm:
    """Enumerates the coalitions of one forest, on the CPU and for at most 10 rows."""

    def __init__(self, forest):
        self.forest = forest

    def supports(self, problem, workload):
        return workload.device.kind == "cpu" and workload.row_count <= 10

    def estimate_cost(self, problem, workload, best_seconds, settings=None):
        return CostEstimate(None, row_seconds=1e-12, call_seconds=1e-11, selection_seconds=1e-11)

    def build_plan(self, problem, settings, for_each):
        return Plan((Step(cpu=lambda backend: EnumerationStage(self.forest, problem.ensemble)),))


class EnumerationStage:
    def __init__(self, forest, ensemble):
        self.forest = forest
        self.ensemble = ensemble

    def run(self, tile):
        values = oracle.compute_values(self.forest.compute_coalition_values(tile.matrix))
        scaled_values = values[:, self.ensemble.accumulator_players] / self.ensemble.scale
        tile.accumulators["lanes"][0, :-1, : tile.row_count] += scaled_values.T


def test_new_algorithm_needs_only_a_registration(monkeypatch):
    forest = RandomForest(1)
    monkeypatch.setitem(ALGORITHMS, "enumeration", EnumerationAlgorithm(forest))
    explainer = TreeShapExplainer(forest.paths(), device="cpu")
    X = forest.make_rows(20)
    with override_execution() as reports:
        assert_allclose(explainer.shap_values(X[:10]), explainer.shap_values(X)[:10])
    assert [report.algorithm for report in reports] == ["enumeration", "quadrature"]


def test_deep_trees_build_background_tables_only_for_a_long_call():
    forest = RandomForest(3, n_features=30, n_trees=3, depth=14)
    explain = TreeShapExplainer(forest.paths(), forest.make_rows(100), device="cpu").shap_values
    X = forest.make_rows(2000)
    assert [get_selected_algorithm(explain, rows) for rows in (X[:1], X, X[:1])] == ["pairwise", "tables", "pairwise"]
