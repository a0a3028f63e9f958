"""LightGBM's estimators and Boosters."""

from skshap.adapters.lightgbm.adapter import LightGBMAdapter

ADAPTERS = (LightGBMAdapter,)
