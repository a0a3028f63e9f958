"""Encodes category labels as the codes that a model's splits test."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from skshap.inputs.missing import is_missing
from skshap.utils.arrays import AnyArray, Array, get_array_module, to_host

type Labels = tuple[Hashable, ...]


@dataclass(frozen=True)
class CategoryEncoder:
    """How a model library encodes one categorical column. An adapter subclasses it to override `encode_label`.

    Parameters
    ----------
    labels : tuple or None, default=None
        The labels in the order of their codes. None if the model stores no labels, and uses a frame's own codes.
    unknown_label : {"missing", "error"}, default="missing"
        What becomes of a label that the model has not seen.
    applies_missing_value : bool, default=False
        Whether `InputRules.missing_value` also applies to the codes of a frame's column.

    Raises
    ------
    ValueError
        If `unknown_label` is not one of its options.

    Examples
    --------
    >>> from skshap import CategoryEncoder
    >>> CategoryEncoder(("low", "high")).encode_label("high", "column 0")
    1
    """

    labels: Labels | None = None
    unknown_label: Literal["missing", "error"] = "missing"
    applies_missing_value: bool = False

    def __post_init__(self) -> None:
        if self.unknown_label not in ("missing", "error"):
            raise ValueError(f"unknown_label must be 'missing' or 'error', not {self.unknown_label!r}.")

    @property
    def uses_frame_codes(self) -> bool:
        """Whether the model stores no labels for the column."""
        return self.labels is None

    @cached_property
    def code_by_label(self) -> dict[Hashable, int]:
        """The inverse of `labels`."""
        return {label: code for code, label in enumerate(self.labels or ())}

    @cached_property
    def has_text_labels(self) -> bool:
        """Whether every label is text, so that a number in the column can only be a code."""
        return all(isinstance(label, str) for label in self.labels or ())

    def normalize_label(self, label: Any) -> Any:
        """Return `label` in the form that it has in `labels`, and in an array of objects for the library."""
        return label

    def encode_label(self, label: Any, column_name: str) -> float:
        """Return the code of `label`, or NaN. A missing value arrives as NaN; errors name `column_name`."""
        label = self.normalize_label(label)
        try:
            if label in self.code_by_label:
                return self.code_by_label[label]
        except TypeError as error:
            raise TypeError(f"Found the unhashable value {label!r} in {column_name}, which holds labels.") from error
        if is_missing(label):
            return np.nan
        if self.labels and all(isinstance(known, str) != isinstance(label, str) for known in self.labels):
            raise ValueError(
                f"Found {label!r} in {column_name}, but the model knows labels such as {self.labels[0]!r}."
            )
        if self.unknown_label == "error":
            raise ValueError(f"Found the category {label!r} in {column_name}, which the model has not seen.")
        return np.nan

    def list_probe_labels(self) -> Labels:
        """Return labels with which the conversion check fills the column."""
        labels = self.labels or ()
        return (
            (*labels, "a label that was never seen", np.nan) if labels and self.has_text_labels else (*labels, np.nan)
        )


def encode_factors(encoder: CategoryEncoder, indices: Array, labels: Sequence[Any], column_name: str) -> Array:
    """Return the code of `labels[index]` for each of `indices`, where the index -1 is a missing value."""
    indices = indices.astype(np.intp, copy=False)
    occurs = np.zeros(len(labels) + 1, bool)
    occurs[indices] = True
    codes = [np.nan] * len(occurs)
    for index in occurs.nonzero()[0].tolist():
        codes[index] = encoder.encode_label(labels[index] if index < len(labels) else np.nan, column_name)
    return np.array(codes, np.float64).take(indices)


def encode_array(encoder: CategoryEncoder, values: AnyArray, column_name: str) -> AnyArray:
    """Return the code of each label in the one-dimensional host or device array `values`."""
    if values.dtype.kind in "OUS":
        # 1, 1.0 and True are equal but can be different labels, so the key holds the type. None can be a label too.
        index_by_key: dict[tuple[type, Any], int] = {}
        try:
            indices = [
                index_by_key.setdefault((type(label), label), len(index_by_key))
                if label is None or not is_missing(label)
                else -1
                for label in values.tolist()
            ]
        except TypeError:  # A value is unhashable, and the encoder raises the error that names it.
            return encode_factors(encoder, np.arange(len(values)), values.tolist(), column_name)
        return encode_factors(encoder, np.array(indices, np.intp), [label for _, label in index_by_key], column_name)
    xp = get_array_module(values)
    distinct, inverse = xp.unique(values, return_inverse=True)
    labels = to_host(distinct).tolist()
    return xp.asarray(encode_factors(encoder, np.arange(len(labels)), labels, column_name))[inverse]


def set_categorical_dtypes(frame: Any, cells: Array, encoders: Mapping[int, CategoryEncoder]) -> bool:
    """Make the columns `encoders` of a private pandas `frame` of `cells` categorical. Return whether there are any."""
    import pandas

    for index, encoder in encoders.items():
        labels = [None if is_missing(label) else label for label in cells[:, index]]
        # A library that stores its labels expects the categorical dtype that the column had in training.
        if all(label is None or label in encoder.code_by_label for label in labels):
            categories = [label for label in encoder.labels or () if not is_missing(label)]
            frame.isetitem(index, pandas.Categorical(labels, categories))
        else:
            frame.isetitem(index, frame.iloc[:, index].astype("category"))
    return bool(encoders)
