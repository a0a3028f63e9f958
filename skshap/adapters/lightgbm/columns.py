"""How LightGBM matches a table's columns: by names with underscores, and categorical ones by their order."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

from skshap.inputs import CategoryEncoder, InputRules, NameMatcher
from skshap.paths.traversal import ZERO_THRESHOLD


@dataclass(frozen=True)
class UnderscoreMatcher(NameMatcher):
    """LightGBM stores names with underscores in place of spaces."""

    def normalize_name(self, label: Hashable) -> str:
        return super().normalize_name(label).replace(" ", "_")


def build_input_rules(header: dict[str, str], label_lists: list[list[Hashable]] | None) -> InputRules:
    """Return the rules for the `header` of an export, and for the Booster's `pandas_categorical`."""
    names = tuple(header["feature_names"].split(" "))
    is_unnamed = all(name == f"Column_{column}" for column, name in enumerate(names))
    feature_infos = header["feature_infos"].split(" ")
    if label_lists is None:
        ordered_encoders = None
        encoders = {column: CategoryEncoder() for column, info in enumerate(feature_infos) if not info.startswith("[")}
    else:
        ordered_encoders = tuple(CategoryEncoder(tuple(labels)) for labels in label_lists)
        encoders = _locate_encoders(ordered_encoders, feature_infos)
    return InputRules(
        n_features=int(header["max_feature_idx"]) + 1,
        feature_names=None if is_unnamed else names,
        zero_threshold=ZERO_THRESHOLD,
        integers_via_float32=True,
        name_matcher=UnderscoreMatcher(),
        encoders=encoders,
        ordered_encoders=ordered_encoders,
    )


def _locate_encoders(encoders: Sequence[CategoryEncoder], feature_infos: list[str]) -> dict[int, CategoryEncoder]:
    """Return the encoders whose column is certain. LightGBM stores their order, but not their columns.

    A column's info is "a:b:c" for the codes of a categorical column, "[low:high]" for a numeric one, and "none" for
    a constant one. An ordered categorical column is numeric in its codes.
    """
    columns = range(len(feature_infos))
    categorical = [column for column in columns if feature_infos[column][:1] not in "[n"]
    # A number in a column of text labels raises an error, so a wrong match of these could not go unnoticed.
    if len(categorical) == len(encoders) and all(encoder.has_text_labels for encoder in encoders):
        return dict(zip(categorical, encoders, strict=True))
    earliest = _match_in_order(encoders, columns, feature_infos)
    latest = _match_in_order(encoders[::-1], columns[::-1], feature_infos)[::-1]
    if len(earliest) < len(encoders):
        return {}
    if len(categorical) == len(encoders) and _match_in_order(encoders, categorical, feature_infos) == categorical:
        # Only a numeric column that spans exactly the same codes is a plausible alternative.
        spans = [f"[0:{len(encoder.labels or ()) - 1}]" for encoder in encoders]
        return {
            column: encoder
            for column, encoder, span, first, last in zip(categorical, encoders, spans, earliest, latest, strict=True)
            if encoder.has_text_labels or span not in feature_infos[first : last + 1]
        }
    return {first: encoder for encoder, first, last in zip(encoders, earliest, latest, strict=True) if first == last}


def _match_in_order(encoders: Sequence[CategoryEncoder], columns: Iterable[int], feature_infos: list[str]) -> list[int]:
    """Give each encoder in turn the next of `columns` whose values could be its codes, while there is one."""
    remaining = iter(columns)
    matches = []
    for encoder in encoders:
        candidates = (column for column in remaining if _could_hold_codes(feature_infos[column], encoder))
        if (column := next(candidates, None)) is not None:
            matches.append(column)
    return matches


def _could_hold_codes(info: str, encoder: CategoryEncoder) -> bool:
    values = [] if info == "none" else map(float, info.strip("[]").split(":"))
    return all(value.is_integer() and -1 <= value < len(encoder.labels or ()) for value in values)
