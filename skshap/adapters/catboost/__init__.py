"""CatBoost's models."""

from skshap.adapters.catboost.adapter import CatBoostAdapter

ADAPTERS = (CatBoostAdapter,)
