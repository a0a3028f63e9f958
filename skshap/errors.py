"""The exceptions that skshap raises besides `ValueError` and `TypeError`. Each is also a `ValueError`."""


class UnsupportedModelError(ValueError, TypeError):
    """The model, or a part of it, has no exact tree explanation.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> from skshap import TreePaths, UnsupportedModelError
    >>> try:
    ...     TreePaths.from_model(LinearRegression().fit([[0], [1]], [0, 1]))
    ... except UnsupportedModelError:
    ...     print("not a tree model")
    not a tree model
    """


class SelfCheckError(ValueError):
    """A converted model or a result disagrees with the prediction that it must reproduce.

    Examples
    --------
    >>> from sklearn.tree import DecisionTreeRegressor
    >>> from skshap import SelfCheckError, TreeShapExplainer
    >>> class SquaredTree(DecisionTreeRegressor):
    ...     def predict(self, X):
    ...         return super().predict(X) ** 2
    >>> model = SquaredTree().fit([[0], [1]], [2, 3])
    >>> try:
    ...     TreeShapExplainer(model).shap_values([[0], [1]])
    ... except SelfCheckError:
    ...     print("the trees do not reproduce predict")
    the trees do not reproduce predict
    """


class ResultTooLargeError(ValueError, MemoryError):
    """The requested result does not fit in the available memory. It is raised before any computation.

    Examples
    --------
    >>> import numpy as np
    >>> from skshap import Path, ResultTooLargeError, TreePaths, TreeShapExplainer
    >>> explainer = TreeShapExplainer(TreePaths.from_paths([Path(1.0)], n_features=1000))
    >>> try:
    ...     explainer.shap_values(np.broadcast_to(0.0, (10**12, 1000)))
    ... except ResultTooLargeError:
    ...     print("explain the rows in batches")
    explain the rows in batches
    """


class DeviceError(ValueError, RuntimeError):
    """The requested GPU is not available, or it failed.

    Examples
    --------
    >>> from skshap import DeviceError, Path, TreePaths, TreeShapExplainer
    >>> model = TreePaths.from_paths([Path(1.0)], n_features=1)
    >>> try:
    ...     TreeShapExplainer(model, device="cuda:99").shap_values([[0]])
    ... except DeviceError:
    ...     print("no such GPU")
    no such GPU
    """
