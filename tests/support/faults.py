"""Fault injection for the tests of the additivity check."""

from skshap.engine import planner


def inject_projection_error(monkeypatch, relative_error):
    """Scale all values of explainers that are first called from now on by 1 + `relative_error`."""
    build_projection = planner.build_value_projection

    def build_wrong_projection(*arguments):
        projection = build_projection(*arguments)
        return projection._replace(factors=projection.factors * (1 + relative_error))

    monkeypatch.setattr(planner, "build_value_projection", build_wrong_projection)
