"""Merges the trees of an ensemble's members into one `TreePaths`."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skshap.adapters.base import Adapter
from skshap.inputs import InputRules, NameMatcher
from skshap.paths import OutputRules, TreePaths
from skshap.utils.arrays import Array, compute_offsets, floor_to_float32


class WeightedTrees(NamedTuple):
    """One member of an ensemble.

    Attributes:
        paths: Its trees.
        weights: The (ensemble's outputs, own outputs) matrix that it is multiplied by.
        columns: The ensemble's column for each of its own. It may repeat one.
    """

    paths: TreePaths
    weights: Array
    columns: Array


def list_voting_weights(model: Any) -> Array:
    """Return the weight of each of the `estimators_` of a voting ensemble. The weights sum to one."""
    is_active = [not isinstance(member, str) for _, member in model.estimators]
    weights = np.ones(sum(is_active)) if model.weights is None else np.array(model.weights, float)[is_active]
    return weights / weights.sum()


def build_class_matrix(class_count: int, member_classes: Any) -> Array:
    """Return the matrix that moves the probabilities of a bagged member, which may have missed classes, to theirs."""
    identity = np.eye(class_count)
    return identity if len(member_classes) == class_count else identity[:, np.array(member_classes, np.intp)]


def merge_members(
    members: list[WeightedTrees], rules: InputRules, output: OutputRules, offset: Array | float = 0.0
) -> TreePaths:
    """Return `offset` plus the weighted sum of the members' active trees, for rows that are read under `rules`."""
    spans = [_find_output_spans(member) for member in members]
    leaf_size = max((span.stop - span.start for each in spans for span in each.values()), default=1)
    parts = [
        _extract_active_nodes(member, rules, member_spans, leaf_size)
        for member, member_spans in zip(members, spans, strict=True)
    ]
    set_offsets = compute_offsets([len(member.paths.category_bounds) - 1 for member in members])
    for part, set_offset in zip(parts, set_offsets[:-1], strict=True):
        part["category_set"] = np.where(part["category_set"] < 0, -1, part["category_set"] + set_offset)
    arrays: dict[str, Any] = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    arrays["tree_bounds"] = compute_offsets(arrays.pop("tree_sizes"))
    arrays["category_bounds"] = compute_offsets(arrays.pop("set_sizes"))
    arrays["offset"] = np.sum([member.weights @ member.paths.offset for member in members], axis=0) + offset
    if not all(member.paths.has_covers for member in members):
        arrays["cover"] = np.zeros(0)
    return TreePaths(**arrays, lowest_code=min(_list_lowest_codes(members), default=0.0), inputs=rules, output=output)


def _list_lowest_codes(members: list[WeightedTrees]) -> set[float]:
    return {member.paths.lowest_code for member in members if len(member.paths.category_words)}


def merge_input_rules(
    adapter: Adapter, members: list[WeightedTrees], feature_count: int, feature_names: tuple[str, ...] | None
) -> InputRules:
    """Return rules under which every member can read a table, or reject the model of `adapter`."""
    member_rules = [member.paths.inputs for member in members]
    for rules in member_rules:
        if rules.derived_features is not None:
            raise adapter.reject(f"one of its members has {rules.derived_features.description}")
    if len({rules.missing_value for rules in member_rules}) > 1:
        raise adapter.reject("its members use different values for missing data")
    has_labels = any(rules.label_encoders or rules.ordered_encoders for rules in member_rules)
    is_reordered = any(not np.array_equal(member.columns, np.arange(feature_count)) for member in members)
    # Members of one library that saw the same frame agree on the ordered labels, if not on which columns are certain.
    encodings = [rules.ordered_encoders or rules.encoders for rules in member_rules]
    have_same_encoding = not is_reordered and all(encoding == encodings[0] for encoding in encodings)
    if (has_labels and not have_same_encoding) or len(_list_lowest_codes(members)) > 1:
        raise adapter.reject("its members encode categories differently")

    def get_common(field: str, default: Any) -> Any:
        values = {getattr(rules, field) for rules in member_rules}
        return values.pop() if len(values) == 1 else default

    # The ensemble takes its names from its last member, so they may be in that library's spelling.
    name_matcher = member_rules[-1].name_matcher if feature_names == member_rules[-1].feature_names else NameMatcher()
    via_float32 = {rules.integers_via_float32 for rules in member_rules if rules.dtype == "float64"} or {False}
    return replace(
        member_rules[0] if has_labels else InputRules(0, arrays_hold_labels=get_common("arrays_hold_labels", False)),
        n_features=feature_count,
        feature_names=feature_names,
        dtype=get_common("dtype", "float64"),
        allow_nan=get_common("allow_nan", False),
        allow_inf=get_common("allow_inf", False),
        missing_value=member_rules[0].missing_value,
        implicit_value=get_common("implicit_value", "rejected"),
        zero_threshold=get_common("zero_threshold", 0.0),
        integers_via_float32=via_float32.pop() if len(via_float32) == 1 else None,
        name_matcher=name_matcher,
    )


def _find_output_spans(member: WeightedTrees) -> dict[int, slice]:
    """Return the range of the ensemble's outputs that the member's trees add to, by their `tree_output`."""
    paths = member.paths
    spans = {}
    for first in np.unique(paths.tree_output[: paths.n_active_trees]).tolist():
        outputs = np.flatnonzero(member.weights[:, first : first + paths.value.shape[1]].any(axis=1))
        spans[first] = slice(outputs[0], outputs[-1] + 1) if len(outputs) else slice(0, 1)
    return spans


@np.errstate(invalid="ignore", over="ignore")  # The values of splits are arbitrary.
def _extract_active_nodes(
    member: WeightedTrees, rules: InputRules, output_spans: dict[int, slice], leaf_size: int
) -> dict[str, Array]:
    paths = member.paths
    tree_count = paths.n_active_trees
    span = slice(paths.tree_bounds[tree_count])
    tree_sizes = np.diff(paths.tree_bounds)[:tree_count]
    tree_output = np.zeros(tree_count, np.int32)
    value = np.zeros((span.stop, leaf_size))
    for first, outputs in output_spans.items():
        is_selected = paths.tree_output[:tree_count] == first
        nodes = np.repeat(is_selected, tree_sizes) if len(output_spans) > 1 else slice(None)
        tree_output[is_selected] = start = min(outputs.start, len(member.weights) - leaf_size)
        weights = member.weights[start : start + leaf_size, first : first + paths.value.shape[1]]
        value[nodes] = paths.value[span][nodes] @ weights.T
    copied_fields = ("left", "right", "cover", "missing_left", "zero_missing", "category_set")
    return {
        **{name: getattr(paths, name)[span] for name in copied_fields},
        "feature": member.columns[np.clip(paths.feature[span], 0, len(member.columns) - 1)],
        "threshold": _convert_thresholds(paths, rules)[span],
        "value": value,
        "tree_output": tree_output,
        "tree_root": paths.tree_root[:tree_count],
        "tree_sizes": tree_sizes,
        "set_sizes": np.diff(paths.category_bounds),
        "category_words": paths.category_words,
    }


def _convert_thresholds(paths: TreePaths, rules: InputRules) -> Array:
    """Return thresholds that route values read under `rules` as `paths` routes them after its own casts."""
    threshold = paths.threshold
    zero_threshold = paths.inputs.zero_threshold
    if zero_threshold != rules.zero_threshold:
        is_near_zero = (-zero_threshold <= threshold) & (threshold < zero_threshold)
        outside = np.where(threshold < 0, np.nextafter(-zero_threshold, -1), zero_threshold)
        threshold = np.where(is_near_zero, outside, threshold)
    if paths.inputs.dtype != rules.dtype:
        lower = floor_to_float32(threshold)
        with np.errstate(over="ignore"):
            midpoint = (lower.astype(np.float64) + np.nextafter(lower, np.float32(np.inf))) / 2
            threshold = np.where(midpoint.astype(np.float32) == lower, midpoint, np.nextafter(midpoint, -np.inf))
    return threshold
