"""Reads the category labels that XGBoost 3.1 and later store."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from skshap.adapters.xgboost.ubjson import convert_to_numbers
from skshap.inputs import CategoryEncoder

# UBJSON has no unsigned integers of these sizes, so the export writes their bits as signed ones beside a type code.
_UNSIGNED_DTYPES = {10: np.uint8, 12: np.uint16, 14: np.uint32, 16: np.uint64}


@dataclass(frozen=True)
class CorruptLabelEncoder(CategoryEncoder):
    """For a column whose stored labels cannot be recovered, so that only an array of codes can be read."""

    def encode_label(self, label: Any, column_name: str) -> float:
        raise ValueError(
            f"The non-ASCII labels that the model stores for {column_name} are corrupt, as in XGBoost 3.1 to 3.3. "
            "Pass a NumPy array with the training codes, or train with XGBoost 3.4 or newer."
        )


def read_encoders(
    learner: dict[str, Any], model: dict[str, Any], version: tuple[int, ...]
) -> dict[int, CategoryEncoder]:
    """Return the encoder of each categorical column of an export."""
    # Up to 3.0 a frame's categories become plain numbers before `missing` is applied.
    frame_codes = CategoryEncoder(applies_missing_value=version < (3, 1))
    encoders = {column: frame_codes for column, kind in enumerate(learner["feature_types"]) if kind == "c"}
    for column, stored in enumerate(model.get("cats", {}).get("enc", [])):
        if (encoder := _read_encoder(stored, version)) is not None:
            encoders[column] = encoder
    return encoders


def _read_encoder(stored: dict[str, Any], version: tuple[int, ...]) -> CategoryEncoder | None:
    """Return the encoder for one column's entry, or None if it holds no labels."""
    if "offsets" in stored:
        text = convert_to_numbers(stored.get("utf8_bytes", stored.get("values"))).astype(np.uint8).tobytes()
        if version < (3, 4) and not text.isascii():
            return CorruptLabelEncoder(())
        labels = [text[start:stop].decode() for start, stop in pairwise(convert_to_numbers(stored["offsets"]))]
    else:
        numbers = convert_to_numbers(stored["values"])
        labels = numbers.astype(_UNSIGNED_DTYPES.get(stored.get("type", 0), numbers.dtype)).tolist()
    return CategoryEncoder(tuple(labels), "error") if labels else None
