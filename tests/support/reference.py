"""Textbook recursions for Shapley values, for models with too many features to enumerate.

They read only the node arrays of a `TreePaths`, and use no other part of skshap.
"""

from math import comb

import numpy as np


class TreeView:
    """One tree of a model, with nodes numbered over all trees."""

    def __init__(self, paths, tree):
        self.paths = paths
        self.node_offset = int(paths.tree_bounds[tree])
        self.root = self.node_offset + int(paths.tree_root[tree])
        first_output = paths.tree_output[tree]
        self.outputs = slice(first_output, first_output + paths.value.shape[1])

    def is_leaf(self, node):
        return self.paths.left[node] < 0

    def order_children(self, node, row):
        """Return the child that `row` goes to, and the other child."""
        paths = self.paths
        x = float(np.dtype(paths.inputs.dtype).type(row[paths.feature[node]]))
        if np.isnan(x) or (paths.zero_missing[node] and x == 0):
            goes_left = paths.missing_left[node]
        elif (set_index := paths.category_set[node]) >= 0:
            words = paths.category_words[paths.category_bounds[set_index] : paths.category_bounds[set_index + 1]]
            goes_left = 0 <= x < 32 * len(words) and int(words[int(x) // 32]) >> int(x) % 32 & 1
        else:
            goes_left = x <= paths.threshold[node]
        left, right = self.node_offset + paths.left[node], self.node_offset + paths.right[node]
        return (left, right) if goes_left else (right, left)


def _compute_for_each_row(paths, X, add_tree_values):
    values = np.zeros((len(X), paths.n_features, paths.n_outputs))
    for tree in range(paths.n_trees):
        view = TreeView(paths, tree)
        for row, row_values in zip(X, values, strict=True):
            add_tree_values(view, row, row_values[:, view.outputs])
    return values[..., 0] if paths.n_outputs == 1 else values


def compute_path_dependent_values(paths, X):
    """Return the Shapley values of the expectation under the covers.

    A leaf's game is value * the product over its features of (o if the feature is known, else z), where o tells
    whether the row satisfies the feature's conditions and z is the product of their cover fractions. The coefficient
    of y^k in the product of (z + o y) over the other features sums that game over the coalitions of size k.
    """

    def add_tree_values(tree, row, values):
        pending = [(tree.root, {})]
        while pending:
            node, fractions = pending.pop()
            if tree.is_leaf(node):
                count = len(fractions)
                weights = [1 / (count * comb(count - 1, size)) for size in range(count)]
                for feature, (zero_fraction, one_fraction) in fractions.items():
                    polynomial = np.ones(1)
                    for other in fractions.keys() - {feature}:
                        polynomial = np.convolve(polynomial, fractions[other])
                    values[feature] += paths.value[node] * (one_fraction - zero_fraction) * (polynomial @ weights)
                continue
            feature = paths.feature[node]
            zero_fraction, one_fraction = fractions.get(feature, (1.0, 1.0))
            children = tree.order_children(node, row)
            total_cover = paths.cover[children[0]] + paths.cover[children[1]]
            for child, is_taken in zip(children, (1.0, 0.0), strict=True):
                cover_fraction = paths.cover[child] / total_cover if total_cover else 0.5
                pending.append(
                    (child, {**fractions, feature: (zero_fraction * cover_fraction, one_fraction * is_taken)})
                )

    return _compute_for_each_row(paths, X, add_tree_values)


def compute_interventional_values(paths, X, background):
    """Return the mean over the background rows of each pair's Shapley values."""

    def add_tree_values(tree, row, values):
        for background_row in background:
            pending = [(tree.root, frozenset(), frozenset())]
            while pending:
                node, from_row, from_background = pending.pop()
                if tree.is_leaf(node):
                    size = len(from_row) + len(from_background)
                    value = paths.value[node] / len(background)
                    for feature in from_row:
                        values[feature] += value / (size * comb(size - 1, len(from_background)))
                    for feature in from_background:
                        values[feature] -= value / (size * comb(size - 1, len(from_row)))
                    continue
                feature = paths.feature[node]
                row_child = tree.order_children(node, row)[0]
                background_child = tree.order_children(node, background_row)[0]
                if row_child == background_child or feature in from_row:
                    pending.append((row_child, from_row, from_background))
                elif feature in from_background:
                    pending.append((background_child, from_row, from_background))
                else:
                    pending.append((row_child, from_row | {feature}, from_background))
                    pending.append((background_child, from_row, from_background | {feature}))

    return _compute_for_each_row(paths, X, add_tree_values)
