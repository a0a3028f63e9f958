"""`Path` and `Condition`, and the listing of a tree's root-to-leaf paths."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from skshap.paths.category_sets import unpack_codes
from skshap.paths.tree_arrays import TreeArrays


@dataclass(frozen=True)
class Condition:
    """A path's test of one feature: `lower <= x < upper`, or membership in a set of category codes.

    Parameters
    ----------
    feature : int
        The index of the input column.
    lower : float, optional
        The inclusive lower bound.
    upper : float, optional
        The exclusive upper bound.
    cover : float, default=1.0
        The fraction of the training weight that satisfies this condition, given the path's earlier conditions.
    missing : bool, default=False
        Whether a missing value satisfies the condition.
    categories : frozenset of int, optional
        The category codes that satisfy the condition.
    negated : bool, default=False
        Whether `categories` lists the codes that fail the condition instead.
    zero_is_missing : bool, default=False
        Whether zero counts as a missing value.

    Examples
    --------
    >>> from skshap import Condition, Path, TreePaths
    >>> condition = Condition(0, lower=18, upper=65, cover=0.6, missing=True)
    >>> TreePaths.from_paths([Path(1.0, [condition])]).predict([[18], [65], [float("nan")]])
    array([1., 0., 1.])
    """

    feature: int
    lower: float | None = None
    upper: float | None = None
    cover: float = 1.0
    missing: bool = False
    categories: frozenset[int] | None = None
    negated: bool = False
    zero_is_missing: bool = False


@dataclass(frozen=True)
class Path:
    """A leaf value, and the conditions under which a row receives it.

    Parameters
    ----------
    value : float or sequence of float
        The leaf's value. A sequence is added to consecutive outputs.
    conditions : sequence of Condition, default=()
        The conditions, or tuples of their fields such as `(feature, lower, upper, cover)`.
    output : int, default=0
        The index of the first output that `value` is added to.
    tree : int, default=0
        The index of the tree that the path belongs to.

    Examples
    --------
    >>> from skshap import Condition, Path, TreePaths
    >>> path = Path(4.0, [Condition(0, lower=0.5, cover=0.5), Condition(1, categories=frozenset([2]), cover=0.25)])
    >>> TreePaths.from_paths([path]).predict([[1, 2], [1, 3]])
    array([4., 0.])
    """

    value: float | Sequence[float]
    conditions: Sequence[Condition] = ()
    output: int = 0
    tree: int = 0


# Conditions are intersected if they agree in feature, in being numeric, and in `zero_is_missing`.
type _ConditionKey = tuple[int, bool, bool]


def iter_tree_paths(trees: TreeArrays, tree: int) -> Iterator[Path]:
    """Yield the paths of one tree from left to right, with the conditions on a repeated feature intersected."""
    first_node = int(trees.tree_bounds[tree])
    stack: list[tuple[int, dict[_ConditionKey, Condition]]] = [(first_node + int(trees.tree_root[tree]), {})]
    while stack:
        node, conditions = stack.pop()
        if trees.left[node] < 0:
            values = trees.value[node].tolist()
            value = values[0] if len(values) == 1 else tuple(values)
            yield Path(value, tuple(conditions.values()), int(trees.tree_output[tree]), tree)
            continue
        for goes_left, child in ((False, trees.right[node]), (True, trees.left[node])):
            condition = _build_edge_condition(trees, first_node, node, goes_left)
            key = (condition.feature, condition.categories is None, condition.zero_is_missing)
            if key in conditions:
                condition = _intersect_conditions(conditions[key], condition)
            stack.append((first_node + int(child), {**conditions, key: condition}))


def _build_edge_condition(trees: TreeArrays, first_node: int, node: int, goes_left: bool) -> Condition:
    children = [first_node + trees.left[node], first_node + trees.right[node]]
    left_cover, right_cover = trees.cover[children] if len(trees.cover) else (0, 0)
    total_cover = left_cover + right_cover
    condition = Condition(
        int(trees.feature[node]),
        cover=float((left_cover if goes_left else right_cover) / total_cover) if total_cover else 0.5,
        missing=bool(trees.missing_left[node]) == goes_left,
        zero_is_missing=bool(trees.zero_missing[node]),
    )
    if (set_index := trees.category_set[node]) >= 0:
        words = trees.category_words[trees.category_bounds[set_index] : trees.category_bounds[set_index + 1]]
        return replace(condition, categories=frozenset(unpack_codes(words).tolist()), negated=not goes_left)
    if trees.threshold[node] == math.inf:  # Every number goes left, so the right interval is empty.
        return condition if goes_left else replace(condition, lower=math.inf, upper=math.inf)
    bound = math.nextafter(trees.threshold[node], math.inf)
    return replace(condition, upper=bound) if goes_left else replace(condition, lower=bound)


def _intersect_conditions(first: Condition, second: Condition) -> Condition:
    """Return the condition that holds where both do. Both are numeric, or both are categorical."""
    intersection = replace(first, cover=first.cover * second.cover, missing=first.missing and second.missing)
    if first.categories is None or second.categories is None:
        lower_bounds = [bound for bound in (first.lower, second.lower) if bound is not None]
        upper_bounds = [bound for bound in (first.upper, second.upper) if bound is not None]
        return replace(intersection, lower=max(lower_bounds, default=None), upper=min(upper_bounds, default=None))
    if first.negated:
        codes = first.categories | second.categories if second.negated else second.categories - first.categories
    else:
        codes = first.categories - second.categories if second.negated else first.categories & second.categories
    return replace(intersection, categories=codes, negated=first.negated and second.negated)
