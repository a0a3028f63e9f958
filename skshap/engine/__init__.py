"""Selects an algorithm and a device by cost, caches plans, executes them in tiles and checks the results."""

from skshap.engine.engine import Engine
from skshap.engine.options import ExecutionOptions
from skshap.engine.override import ExecutionReport, override_execution

__all__ = ["Engine", "ExecutionOptions", "ExecutionReport", "override_execution"]
