"""The parameters of an explainer, validated: those that define the result, and those that only affect execution."""

from __future__ import annotations

import reprlib
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal, NoReturn, get_args

import numpy as np

from skshap.attribution.request import DEFAULT_LINK_RTOL, LinkSettings
from skshap.backends.devices import get_gpu_backend, parse_device
from skshap.engine import ExecutionOptions
from skshap.utils.progress import validate_progress

type ModelOutput = Literal["raw", "probability", "predict_proba", "predict", "log_loss"]
type FeaturePerturbation = Literal["auto", "interventional", "tree_path_dependent"]
type FeatureGroups = Literal["auto"] | Mapping[Any, Any] | None
type ResultDtype = Literal["float64", "float32"] | type[np.floating] | np.dtype
type LinkMethod = Literal["auto", "exact", "rescale"]
type BackgroundSampling = Literal["shared", "per_tree"]
type RandomState = int | np.random.RandomState | np.random.Generator | None

# A row takes about a minute at this tolerance, and a hundred times as long at a tenth of it.
_MIN_LINK_RTOL = 1e-4


def reject_value(parameter: str, requirement: str, value: Any) -> NoReturn:
    """Raise a `ValueError` that names the parameter, the requirement and the abbreviated value."""
    raise ValueError(f"{parameter} must be {requirement}, not {reprlib.repr(value)}.")


def check_choice(parameter: str, value: Any, choices: Collection[str]) -> None:
    """Raise unless `value` is one of the strings `choices`."""
    if not isinstance(value, str) or value not in choices:
        reject_value(parameter, f"one of {tuple(choices)}", value)


def is_integer(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_positive_integer(parameter: str, value: Any) -> None:
    if not is_integer(value) or value < 1:
        reject_value(parameter, "a positive integer", value)


def is_dtype(value: Any, name: str) -> bool:
    """Return whether `value` is the dtype `name`, given as a string, a scalar type or a dtype object."""
    return isinstance(value, str | type | np.dtype) and value in (name, getattr(np, name))


@dataclass(frozen=True, eq=False)
class ExplainerOptions:
    """The parameters that determine an explainer's results, apart from the model and the background rows.

    See `TreeShapExplainer` for their meanings. Collections are copied, so later changes to them have no effect.
    """

    model_output: ModelOutput = "raw"
    feature_perturbation: FeaturePerturbation = "auto"
    feature_names: Any = None
    dtype: Any = "float64"
    feature_groups: FeatureGroups = "auto"
    output: Hashable = None
    max_background: int | None = None
    background_sampling: BackgroundSampling = "shared"
    background_weight: Any = None
    random_state: RandomState = 0
    link_method: LinkMethod = "auto"
    link_rtol: float = DEFAULT_LINK_RTOL

    def __post_init__(self) -> None:
        check_choice("model_output", self.model_output, get_args(ModelOutput.__value__))
        check_choice("feature_perturbation", self.feature_perturbation, get_args(FeaturePerturbation.__value__))
        if not (is_dtype(self.dtype, "float64") or is_dtype(self.dtype, "float32")):
            reject_value("dtype", "'float64' or 'float32'", self.dtype)
        if not isinstance(self.output, Hashable):
            reject_value("output", "None, one class label or one output index", self.output)
        if self.max_background is not None and not (is_integer(self.max_background) and self.max_background > 0):
            reject_value("max_background", "None or a positive integer", self.max_background)
        check_choice("background_sampling", self.background_sampling, get_args(BackgroundSampling.__value__))
        if self.background_sampling == "per_tree":
            condition = "with background_sampling='per_tree'"
            if self.max_background is None:
                reject_value("max_background", f"the number of rows for each tree {condition}", None)
            if self.feature_perturbation == "tree_path_dependent":
                reject_value("feature_perturbation", f"'auto' or 'interventional' {condition}", "tree_path_dependent")
        is_seed = is_integer(self.random_state) and 0 <= self.random_state < 2**32  # type: ignore[operator]
        if not (is_seed or isinstance(self.random_state, np.random.RandomState | np.random.Generator | None)):
            reject_value("random_state", "None, an integer from 0 to 2**32 - 1 or a NumPy generator", self.random_state)
        check_choice("link_method", self.link_method, get_args(LinkMethod.__value__))
        if not (isinstance(self.link_rtol, Real) and _MIN_LINK_RTOL <= float(self.link_rtol) < 1):
            reject_value("link_rtol", f"a number from {_MIN_LINK_RTOL} to below 1", self.link_rtol)
        object.__setattr__(self, "link_rtol", float(self.link_rtol))
        object.__setattr__(self, "dtype", np.dtype(self.dtype).name)
        object.__setattr__(self, "feature_names", _copy_feature_names(self.feature_names))
        object.__setattr__(self, "feature_groups", _copy_feature_groups(self.feature_groups))

    def create_link_settings(self, drawn_seed: int | None = None) -> LinkSettings | None:
        """Return the settings for a nonlinear output. Without `drawn_seed`, the seed comes from `random_state`."""
        if self.link_method == "rescale":
            return None
        seed: Any = self.random_state if drawn_seed is None else drawn_seed
        if not is_integer(seed):
            seed = int.from_bytes((np.random if seed is None else seed).bytes(4))
        return LinkSettings(self.link_method, self.link_rtol, int(seed))


def _copy_feature_names(names: Any) -> tuple[str, ...] | None:
    if names is None:
        return None
    if isinstance(names, str | set | frozenset) or not isinstance(names, Iterable) or getattr(names, "ndim", 1) != 1:
        reject_value("feature_names", "None or a sequence with one name per column", names)
    return tuple(map(str, names))


def _copy_feature_groups(groups: Any) -> Any:
    if groups is None or (isinstance(groups, str) and groups == "auto"):
        return groups
    if not isinstance(groups, Mapping):
        reject_value("feature_groups", "'auto', None or a dict of name: columns", groups)
    # A tuple stays one, because it may be the label of a single column.
    return {
        name: list(keys) if isinstance(keys, Iterable) and not isinstance(keys, str | tuple) else keys
        for name, keys in groups.items()
    }


def create_execution_options(device: Any, n_jobs: Any, progress: Any) -> ExecutionOptions:
    """Validate the parameters that do not affect results. A requested GPU is started, so that a missing one raises."""
    if not isinstance(device, str):
        reject_value("device", "'auto', 'cpu', 'cuda' or 'cuda:N'", device)
    if n_jobs is not None and not (is_integer(n_jobs) and n_jobs != 0):
        reject_value("n_jobs", "None or an integer other than 0", n_jobs)
    if not np.isscalar(progress):
        reject_value("progress", "True, False or 'auto'", progress)
    validate_progress(progress)
    device_type, device_index = parse_device(device)
    if device_type == "cuda":
        get_gpu_backend(device_index)
    return ExecutionOptions(device, n_jobs, progress)  # type: ignore[arg-type]
