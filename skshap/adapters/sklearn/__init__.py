"""scikit-learn's tree models."""

from skshap.adapters.sklearn.boosting import AdaBoostAdapter, GradientBoostingAdapter, HistGradientBoostingAdapter
from skshap.adapters.sklearn.ensembles import BaggingAdapter, VotingAdapter
from skshap.adapters.sklearn.forests import DecisionTreeAdapter, ForestAdapter, IsolationForestAdapter

ADAPTERS = (
    ForestAdapter,
    DecisionTreeAdapter,
    IsolationForestAdapter,
    GradientBoostingAdapter,
    HistGradientBoostingAdapter,
    AdaBoostAdapter,
    BaggingAdapter,
    VotingAdapter,
)
