"""The benchmarks' models. Each is trained on first use, and cached in the data directory."""

from __future__ import annotations

import functools
import importlib
from typing import Any, NamedTuple

import joblib

from benchmarks.datasets import DATA_DIRECTORY, DATASET_NAMES, load_array, load_frame, sample_rows

# (rounds, depth), trained at learning rate 0.01. Small, medium and large are the sizes in the GPUTreeShap paper.
BOOSTING_SIZES = {"small": (10, 3), "medium": (100, 8), "large": (1000, 16), "deep": (20, 24), "stumps": (5000, 1)}
# For each model family, its module and the prefix of its estimators' class names.
_ESTIMATORS = {
    "XGBoost": ("xgboost", "XGB"),
    "LightGBM": ("lightgbm", "LGBM"),
    "CatBoost": ("catboost", "CatBoost"),
    "RandomForest": ("sklearn.ensemble", "RandomForest"),
    "ExtraTrees": ("sklearn.ensemble", "ExtraTrees"),
    "HistGradientBoosting": ("sklearn.ensemble", "HistGradientBoosting"),
    "GradientBoosting": ("sklearn.ensemble", "GradientBoosting"),
}


class Case(NamedTuple):
    """A model and its data set.

    `size` is "default", a key of `BOOSTING_SIZES`, or a description like "10 trees" or "200 trees of depth 8".
    """

    family: str
    dataset: str
    size: str = "default"
    categorical: bool = False

    def __str__(self) -> str:
        size = "" if self.size == "default" else f" ({self.size})"
        return f"{self.family}{size}, {DATASET_NAMES[self.dataset]}" + (" with categories" if self.categorical else "")

    @property
    def model(self) -> Any:
        return _load_model(self)

    def load_data(self) -> tuple[Any, Any]:
        return (load_frame if self.categorical else load_array)(self.dataset)

    def sample_rows(self, row_count: int) -> Any:
        return sample_rows(self.load_data()[0], row_count)

    def sample_background(self, row_count: int) -> Any:
        return sample_rows(self.load_data()[0], row_count, seed=1)

    def create_estimator(self) -> Any:
        parameters: dict[str, Any] = {"random_state": 0}
        if self.size in BOOSTING_SIZES:
            round_count, depth = BOOSTING_SIZES[self.size]
            parameters |= {"n_estimators": round_count, "max_depth": depth, "learning_rate": 0.01}
            if self.family == "LightGBM":
                parameters["num_leaves"] = 2 ** min(depth, 12)
        elif self.size != "default":
            tree_count, _, max_depth = self.size.partition(" trees")
            parameters["n_estimators"] = int(tree_count)
            if max_depth:
                parameters["max_depth"] = int(max_depth.removeprefix(" of depth "))
        if self.family == "LightGBM":
            parameters["verbose"] = -1
        elif self.family == "XGBoost":
            parameters["enable_categorical"] = self.categorical
        elif self.family == "CatBoost":
            parameters |= {"verbose": 0, "allow_writing_files": False}
            if self.categorical:
                parameters["cat_features"] = list(self.load_data()[0].select_dtypes("category"))
        module_name, class_prefix = _ESTIMATORS[self.family]
        class_suffix = "Regressor" if self.dataset.startswith(("california", "fashion_targets")) else "Classifier"
        return getattr(importlib.import_module(module_name), class_prefix + class_suffix)(**parameters)


@functools.lru_cache(2)
def _load_model(case: Case) -> Any:
    # A pickled model is valid only for the library version that wrote it.
    version = importlib.import_module(_ESTIMATORS[case.family][0].partition(".")[0]).__version__
    path = DATA_DIRECTORY / f"{'-'.join(map(str, case))}-{version}.joblib"
    if not path.exists():
        joblib.dump(case.create_estimator().fit(*case.load_data()), path)
    model = joblib.load(path)
    # skshap's self-checks call the model's own `predict`, which must not use more threads than the peers.
    return model.set_params(n_jobs=1) if case.family in ("XGBoost", "LightGBM") else model


def list_cases(*families: str, size: str = "default") -> list[Case]:
    """Return each family's cases for California and Adult."""
    return [Case(family, dataset, size) for family in families for dataset in ("california", "adult")]
