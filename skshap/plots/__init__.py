"""The plots that shap lacks. Each function imports matplotlib when it is called, and returns its axes.

`skshap.utils.plotting` has the helpers that they share with `Comparison.plot`: axes, unit labels and literal text.
"""

from skshap.plots.dependence import dependence
from skshap.plots.partial_dependence import partial_dependence
from skshap.plots.summary import summary

__all__ = ["dependence", "partial_dependence", "summary"]
