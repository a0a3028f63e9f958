"""Definitions without kernels: requests, backgrounds, quadrature rules, inverse links and losses."""

from skshap.attribution.background import Background
from skshap.attribution.context import RowContext
from skshap.attribution.request import INTERACTION_INDICES, VALUE_INDICES, AttributionRequest, LinkSettings

__all__ = ["INTERACTION_INDICES", "VALUE_INDICES", "AttributionRequest", "Background", "LinkSettings", "RowContext"]
