"""`Explainer`: shap's generic entry point, for tree models."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from typing import Any, Literal

from skshap.errors import UnsupportedModelError
from skshap.explainers.options import check_choice, reject_value
from skshap.explainers.tree_explainer import TreeExplainer


class Explainer(TreeExplainer):
    """A replacement for `shap.Explainer` on tree models: a `TreeExplainer` with that class's signature.

    Parameters
    ----------
    model : object
        A fitted model that `TreeShapExplainer` supports, and not one of its methods.
    masker : table of shape (n_background, n_features) or shap masker, optional
        The background rows, as `data` in `TreeExplainer`.
    link : object, optional
        Accepted, and without effect, as it is for trees in shap.
    algorithm : {"auto", "tree"}, default="auto"
        Both select the tree algorithms.
    output_names : sequence of str, optional
        A name for each output, which a call reports if there are several outputs.
    feature_names : sequence of str, optional
        Names for the columns of an array.
    linearize_link : bool, default=True
        Accepted, and without effect.
    seed : int, optional
        Accepted, and without effect, as it is for trees in shap.
    **kwargs : dict
        Further parameters of `TreeExplainer`, such as `model_output` and `feature_perturbation`.

    Raises
    ------
    UnsupportedModelError
        If `model` is a function, or has no exact tree explanation.
    ValueError
        If another parameter is invalid.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from skshap import Explainer
    >>> X = [[0, 0], [0, 1], [1, 0], [1, 1]]
    >>> Explainer(DecisionTreeRegressor().fit(X, [0, 0, 0, 4]), X)([[1, 1]]).values
    array([[1.5, 1.5]])
    """

    def __init__(
        self,
        model: Any,
        masker: Any = None,
        link: Any = None,
        algorithm: Literal["auto", "tree"] = "auto",
        output_names: Iterable[str] | None = None,
        feature_names: Iterable[str] | None = None,
        linearize_link: bool = True,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        check_choice("algorithm", algorithm, ("auto", "tree"))
        if inspect.isroutine(model):
            raise UnsupportedModelError(
                f"model is the function {model.__name__}, whose trees cannot be read. Pass the fitted model itself, "
                "and select its output with model_output."
            )
        super().__init__(model, masker, feature_names=feature_names, **kwargs)
        if output_names is not None:
            output_count = len(self._core.outputs.indices)
            self.output_names = [output_names] if isinstance(output_names, str) else list(output_names)
            if output_count > 1 and len(self.output_names) != output_count:
                reject_value("output_names", f"one name for each of the {output_count} outputs", self.output_names)
