"""Converts `InputRules` to and from the plain values of a saved file's header."""

from __future__ import annotations

from dataclasses import fields
from typing import Any

from skshap.errors import UnsupportedModelError
from skshap.inputs.categories import CategoryEncoder
from skshap.inputs.names import NameMatcher
from skshap.inputs.rules import InputRules
from skshap.registry import import_adapter_module


def serialize_rules(rules: InputRules) -> dict[str, Any]:
    """Return `rules` as dicts, tuples and scalars. Encoders and the name matcher record their class."""
    if rules.derived_features is not None:
        raise UnsupportedModelError(
            f"Cannot save this model: it has {rules.derived_features.description}. Pickle the explainer instead."
        )
    ordered = rules.ordered_encoders
    return {
        **{name: value for name, value in _get_fields(rules).items() if name != "derived_features"},
        "name_matcher": _serialize_object(rules.name_matcher),
        "encoders": {str(column): _serialize_object(encoder) for column, encoder in rules.encoders.items()},
        "ordered_encoders": None if ordered is None else tuple(map(_serialize_object, ordered)),
    }


def deserialize_rules(stored: dict[str, Any], format_version: int) -> InputRules:
    """Return the rules from a header of `format_version`, in which every sequence is a tuple."""
    if format_version == 1:
        stored = _migrate_format_1(dict(stored))
    ordered = stored["ordered_encoders"]
    objects = {
        "name_matcher": _deserialize_object(stored["name_matcher"], NameMatcher),
        "encoders": {int(key): _deserialize_object(item, CategoryEncoder) for key, item in stored["encoders"].items()},
        "ordered_encoders": ordered and tuple(_deserialize_object(item, CategoryEncoder) for item in ordered),
    }
    return InputRules(**{**stored, **objects})


def _get_fields(instance: Any) -> dict[str, Any]:
    return {field.name: getattr(instance, field.name) for field in fields(instance)}


def _get_type_name(cls: type) -> str:
    """Return "library.ClassName" for a class of a built-in adapter, and the qualified name for any other."""
    if cls in (CategoryEncoder, NameMatcher):
        return cls.__name__
    if cls.__module__.startswith("skshap.adapters."):
        return f"{cls.__module__.split('.')[2]}.{cls.__name__}"
    return f"{cls.__module__}.{cls.__qualname__}"


def _serialize_object(instance: Any) -> dict[str, Any]:
    return {"type": _get_type_name(type(instance)), **_get_fields(instance)}


def _deserialize_object[Base](stored: dict[str, Any], base: type[Base]) -> Base:
    """Instantiate a subclass of `base`. A file can cause the import of a built-in adapter, and of nothing else."""
    arguments = dict(stored)
    type_name = arguments.pop("type")
    import_adapter_module(type_name.partition(".")[0])
    classes = [base]
    for cls in classes:
        if _get_type_name(cls) == type_name:
            return cls(**arguments)
        classes += cls.__subclasses__()
    raise ValueError(f"it needs the class {type_name}; import the module that defines it first")


def _migrate_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the header of format 1, which described encoders and names by flags, in the current format."""
    encoder = {
        "type": "catboost.HashEncoder" if stored.pop("hashed_labels") else "CategoryEncoder",
        "unknown_label": stored.pop("unknown_label"),
    }
    frame_codes = {"type": "CategoryEncoder", "applies_missing_value": True}
    ordered_labels = stored.pop("labels_by_order")
    implicit_value = stored.pop("absent")
    migrated = {
        "allow_extra_features": stored.pop("open_width"),
        "implicit_value": "rejected" if implicit_value == "refused" else implicit_value,
        "zero_threshold": stored.pop("zero_band"),
        "name_matcher": {"type": "lightgbm.UnderscoreMatcher" if stored.pop("underscored_names") else "NameMatcher"},
        "encoders": {
            **dict.fromkeys(stored.pop("own_codes"), frame_codes),
            **{column: {**encoder, "labels": labels} for column, labels in stored.pop("labels").items()},
            **{column: {"type": "xgboost.CorruptLabelEncoder", "labels": ()} for column in stored.pop("lost_labels")},
        },
        "ordered_encoders": ordered_labels and tuple({**encoder, "labels": labels} for labels in ordered_labels),
    }
    return {**stored, **migrated}
