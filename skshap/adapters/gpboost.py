"""Converts the trees of GPBoost, which is a fork of LightGBM. Its random effects are no trees, and are left out."""

from __future__ import annotations

import copy
from types import SimpleNamespace
from typing import Any

import numpy as np

from skshap.adapters.lightgbm.adapter import LightGBMAdapter
from skshap.paths import OutputRules, TreePaths
from skshap.utils.arrays import Array
from skshap.utils.classes import is_instance


class GPBoostAdapter(LightGBMAdapter):
    """An estimator is replaced by its Booster, since its own prediction can need more than the rows."""

    model_classes = ("gpboost.Booster", "gpboost.GPBoostModel")

    def is_fitted(self) -> bool:
        return is_instance(self.model, "gpboost.Booster") or self.model._Booster is not None

    def convert(self) -> TreePaths:
        if is_instance(self.model, "gpboost.GPBoostModel"):
            self.model = self.model.booster_
        booster = self.model
        # With random effects, the export would include them, for which it needs the training data.
        trees = SimpleNamespace(handle=booster.handle, pandas_categorical=None, has_gp_model=False)
        self._export = type(booster).model_to_string(trees, num_iteration=-1)
        self._booster_attributes = {
            "best_iteration": booster.best_iteration,
            "pandas_categorical": copy.copy(booster.pandas_categorical),
        }
        return self.read_export(self._export)

    def _get_output_rules(self, objective: str, options: list[str], output_count: int) -> OutputRules:
        if self.model.has_gp_model:
            return OutputRules("none", unit="fixed effect")
        return super()._get_output_rules(objective, options, output_count)

    def predict_margins(self, model: Any, table: Any) -> Array:
        margins = model.predict(table, pred_latent=True, ignore_gp_model=True, num_threads=1)
        if isinstance(margins, dict):  # The objective is "mean_scale_regression".
            margins = np.column_stack([margins["pred_mean"], np.log(margins["pred_var"])])
        return margins / self.decision_scale

    def restore_model(self, thread_count: int | None = None) -> Any:
        import gpboost

        booster = gpboost.Booster(model_str=self._export, silent=True)
        vars(booster).update(self._booster_attributes)
        return booster


ADAPTERS = (GPBoostAdapter,)
