"""`OutputRules`: the meaning of a model's raw output."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np

type Link = Literal["identity", "logistic", "softmax", "exp", "expm1", "softplus", "signed_square", "none"]

_DEFAULT_UNITS = {
    "identity": "prediction",
    "logistic": "log-odds",
    "softmax": "log-odds",
    "exp": "log prediction",
    "expm1": "log(1 + prediction)",
    "softplus": "margin",
    "signed_square": "square root of the prediction",
    "none": "margin",
}


@dataclass(frozen=True)
class OutputRules:
    """How a model's raw output becomes its prediction, and how its outputs are labelled.

    Parameters
    ----------
    link : {"identity", "logistic", "softmax", "exp", "expm1", "softplus", "signed_square", "none"}, \
default="identity"
        The inverse link: the prediction is `link(link_scale * raw)`. "none" states that no such function exists.
    link_scale : float, default=1.0
        The factor applied to the raw output before the inverse link.
    unit : str, optional
        The unit of the raw output. By default it follows from `link` and `link_scale`.
    classes : tuple, optional
        The class labels of a single-target classifier.
    names : tuple of str, optional
        The name of each output, if the outputs are not the `classes`.

    Raises
    ------
    ValueError
        If `link` is unknown, or `link_scale` is not positive and finite.
    TypeError
        If `classes` or `names` is not a sequence of labels.

    Examples
    --------
    >>> from skshap import OutputRules
    >>> OutputRules("logistic", classes=("no", "yes")).unit
    'log-odds'
    """

    link: Link = "identity"
    link_scale: float = 1.0
    unit: str = ""
    classes: tuple[Hashable, ...] | None = None
    names: tuple[str, ...] | None = None

    def __post_init__(self) -> None:
        if self.link not in (links := get_args(Link.__value__)):
            raise ValueError(f"link must be one of {links}, not {self.link!r}.")
        if not 0 < self.link_scale < np.inf:
            raise ValueError(f"link_scale must be positive and finite, not {self.link_scale}.")
        if not self.unit:
            unit = _DEFAULT_UNITS[self.link]
            object.__setattr__(self, "unit", unit if self.link_scale == 1 else f"{unit} / {self.link_scale:g}")
        for name in ("classes", "names"):
            if (labels := getattr(self, name)) is None:
                continue
            if isinstance(labels, str | bytes | set | frozenset) or not np.iterable(labels):
                raise TypeError(f"{name} must be a sequence of labels, not {labels!r}.")
            object.__setattr__(self, name, tuple(labels))

    @property
    def gives_probabilities(self) -> bool:
        """Whether the prediction is a probability."""
        return self.link in ("logistic", "softmax") or self.unit == "probability"

    # The remaining members are not public API. The rules of a meta-estimator override them.

    @property
    def has_prediction(self) -> bool:
        """Whether the prediction is a known function of the margins."""
        return self.link != "none"

    @property
    def has_linear_raw_output(self) -> bool:
        """Whether the raw output is the margins themselves."""
        return True

    def count_outputs(self, margin_count: int) -> int:
        """Return the number of outputs of a model with `margin_count` margins."""
        return margin_count
