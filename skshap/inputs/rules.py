"""How a model reads its input, stated as data."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from typing import Literal

from skshap.inputs.categories import CategoryEncoder
from skshap.inputs.derived import DerivedFeatures
from skshap.inputs.names import NameMatcher

_OPTIONS = {"dtype": ("float32", "float64"), "implicit_value": ("zero", "missing", "rejected")}


@dataclass(frozen=True)
class InputRules:
    """What a model library does to a table before it compares values with thresholds.

    Parameters
    ----------
    n_features : int
        The number of input columns.
    feature_names : tuple of str, optional
        The column names that a frame must have, in order, as `name_matcher` spells them.
    dtype : {"float64", "float32"}, default="float64"
        Values are rounded to this type.
    allow_extra_features : bool, default=False
        Whether `n_features` is only a minimum, because the model does not record its width.
    allow_nan, allow_inf : bool, default=True
        Whether the library accepts missing values and infinite values.
    missing_value : float, optional
        A number that also means missing.
    implicit_value : {"zero", "missing", "rejected"}, default="zero"
        The meaning of an entry that a sparse matrix does not store.
    zero_threshold : float, default=0.0
        Dense values up to this magnitude count as zero.
    integers_via_float32 : bool or None, default=False
        Whether integer arrays are rounded to float32 whatever `dtype` says. None if the members of an ensemble
        differ, which rejects integers that would be rounded.
    name_matcher : NameMatcher, optional
        How the library spells column labels.
    encoders : mapping of int to CategoryEncoder, optional
        The encoder of each categorical column.
    ordered_encoders : tuple of CategoryEncoder, optional
        For a library that stores only the order of the categorical columns: the encoders of a frame's first, second,
        ... column that holds categories or text. `encoders` then has those whose column is certain.
    arrays_hold_labels : bool, default=False
        Whether numbers in a categorical column are labels. Otherwise they are codes.
    derived_features : object, optional
        The features that the library computes from the input columns, such as CatBoost's CTRs. Splits number them
        from `n_features` up. Only the built-in adapters set this.

    Raises
    ------
    ValueError
        If an option is unknown, or the names or encoders do not fit `n_features`.

    Examples
    --------
    >>> from skshap import CategoryEncoder, InputRules
    >>> rules = InputRules(2, ("age", "housing"), "float32", encoders={1: CategoryEncoder(("owns", "rents"))})
    >>> rules.encoders[1].labels
    ('owns', 'rents')
    """

    n_features: int
    feature_names: tuple[str, ...] | None = None
    dtype: Literal["float32", "float64"] = "float64"
    _: KW_ONLY
    allow_extra_features: bool = False
    allow_nan: bool = True
    allow_inf: bool = True
    missing_value: float | None = None
    implicit_value: Literal["zero", "missing", "rejected"] = "zero"
    zero_threshold: float = 0.0
    integers_via_float32: bool | None = False
    name_matcher: NameMatcher = field(default_factory=NameMatcher)
    encoders: Mapping[int, CategoryEncoder] = field(default_factory=dict)
    ordered_encoders: tuple[CategoryEncoder, ...] | None = None
    arrays_hold_labels: bool = False
    derived_features: DerivedFeatures | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "encoders", dict(self.encoders))
        if self.feature_names is not None:
            object.__setattr__(self, "feature_names", tuple(self.feature_names))
        for name, options in _OPTIONS.items():
            if getattr(self, name) not in options:
                raise ValueError(f"{name} must be one of {options}, not {getattr(self, name)!r}.")
        if not 0 <= self.n_features < 2**31:
            raise ValueError(f"n_features must be between 0 and {2**31 - 1}, not {self.n_features}.")
        if self.feature_names is not None and len(self.feature_names) != self.n_features:
            raise ValueError(f"feature_names has {len(self.feature_names)} names for {self.n_features} features.")
        for column in self.encoders:
            if not 0 <= column < self.n_features:
                raise ValueError(f"encoders has column {column}, which is out of range for {self.n_features} features.")

    @cached_property
    def rejects_values(self) -> bool:
        """Whether the library rejects NaN or infinity."""
        return not (self.allow_nan and self.allow_inf)

    @cached_property
    def label_encoders(self) -> dict[int, CategoryEncoder]:
        """The entries of `encoders` that store labels."""
        return {column: encoder for column, encoder in self.encoders.items() if not encoder.uses_frame_codes}

    def check_columns(self, column_count: int, labels: Sequence[Hashable] | None, parameter: str = "X") -> None:
        """Raise ValueError unless the table `parameter`, with these column `labels` if it has any, fits the model."""
        if labels is not None:
            self.name_matcher.check_labels(labels, self.feature_names, parameter)
        if column_count < self.n_features or (column_count > self.n_features and not self.allow_extra_features):
            qualifier = "at least " if self.allow_extra_features else ""
            raise ValueError(
                f"{parameter} has {column_count} features, but the model is expecting {qualifier}{self.n_features} "
                "features as input."
            )
