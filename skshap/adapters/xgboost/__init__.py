"""XGBoost's estimators, Boosters and DMatrix."""

from skshap.adapters.xgboost.adapter import XGBoostAdapter
from skshap.adapters.xgboost.dmatrix import DMatrixReader

ADAPTERS = (XGBoostAdapter,)
READERS = (DMatrixReader,)
