"""Partial dependence and ICE curves in the columns of the user's table."""

from skshap.inspection.partial_dependence.api import PartialDependence, partial_dependence

__all__ = ["PartialDependence", "partial_dependence"]
