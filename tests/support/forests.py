"""Seeded random ensembles, with a prediction and a conditional expectation that do not use skshap."""

import itertools
from dataclasses import dataclass, field, replace

import numpy as np

from skshap import InputRules, TreePaths
from tests.support.oracle import build_membership

THRESHOLDS = np.array([-1.0, -0.5, 0.0, 0.5, 1.0])
CODE_COUNT = 40


@dataclass
class Node:
    cover: float
    value: np.ndarray = None
    feature: int = -1
    threshold: float = 0.0
    codes: list = None
    missing_left: bool = False
    zero_missing: bool = False
    children: list = field(default_factory=list)

    def goes_left(self, x):
        is_satisfied = x <= self.threshold if self.codes is None else (x >= 0) & np.isin(np.trunc(x), self.codes)
        return np.where(np.isnan(x) | (self.zero_missing & (x == 0)), self.missing_left, is_satisfied)

    def expect(self, X, is_known):
        """Return the conditional expectation, of shape (rows, coalitions, values per leaf).

        A row selects the child at a known feature. At any other feature the children are weighted by cover.
        """
        if not self.children:
            return self.value
        left, right = self.children
        cover_fraction = left.cover / (left.cover + right.cover) if left.cover + right.cover else 0.5
        goes_left = self.goes_left(X[:, self.feature])
        left_weight = np.where(is_known[:, self.feature], goes_left[:, None], cover_fraction)[:, :, None]
        return left_weight * left.expect(X, is_known) + (1 - left_weight) * right.expect(X, is_known)


class RandomForest:
    """An ensemble with repeated features, zero covers, single-leaf trees, equal leaves and missing values.

    Feature 0 is categorical, and zero is a missing value of feature 1. `width` is the number of values per leaf.
    """

    def __init__(self, seed, n_features=6, n_trees=5, depth=7, width=1, n_outputs=None, dtype="float64"):
        self.rng = np.random.default_rng(seed)
        self.n_features = n_features
        self.width = width
        self.dtype = dtype
        self.offset = self.rng.normal(size=n_outputs or width)
        self.trees = [self.grow(depth if tree else seed % 3, 1.0) for tree in range(n_trees)]
        self.outputs = self._draw_outputs()

    def _draw_outputs(self):
        return self.rng.integers(len(self.offset) - self.width + 1, size=len(self.trees))

    def grow(self, max_depth, cover):
        """Return the root of a random subtree."""
        rng = self.rng
        if max_depth == 0 or rng.random() < 0.18:
            return Node(cover, rng.normal(size=self.width) * (rng.random(self.width) > 0.2))
        feature = int(rng.integers(self.n_features))
        cover_fraction = rng.choice([0.0, 1.0, 1e-9, *rng.random(9)])
        node = Node(
            cover,
            feature=feature,
            threshold=rng.choice([*THRESHOLDS, np.inf, 0.1]),
            missing_left=rng.random() < 0.5,
            zero_missing=feature == 1,
        )
        if feature == 0:
            node.codes = np.flatnonzero(rng.random(rng.integers(CODE_COUNT)) < 0.5).tolist()
        node.children = [self.grow(max_depth - 1, cover * part) for part in (cover_fraction, 1 - cover_fraction)]
        return node

    def grow_symmetric(self, depth):
        """Return the root of a random tree in which all splits of a level have the same condition."""
        rng = self.rng
        levels = []
        while len(levels) < depth:
            levels += [node for node in [self.grow(1, 1.0)] if node.children]

        def grow_level(level, cover):
            if level == depth or (level and rng.random() < 0.1):
                return self.grow(0, cover)
            fraction = rng.choice([0.0, *rng.random(5)])
            children = [grow_level(level + 1, cover * part) for part in (fraction, 1 - fraction)]
            return replace(levels[level], cover=cover, children=children)

        return grow_level(0, 1.0)

    def add_variants(self, tree_count):
        """Append copies of earlier trees with new leaves, in which a few splits differ in one field."""
        for _ in range(tree_count):
            self.trees.append(self._mutate_subtree(self.trees[self.rng.integers(len(self.trees))]))
        self.outputs = self._draw_outputs()

    def _mutate_subtree(self, node):
        rng = self.rng
        if not node.children or rng.random() < 0.05:
            return self.grow(2 * (rng.random() < 0.2), node.cover)
        mutations = [
            {"threshold": node.threshold + 0.25},
            {"missing_left": not node.missing_left},
            {"zero_missing": not node.zero_missing},
            {"feature": node.feature and node.feature % (self.n_features - 1) + 1},
            {"codes": node.codes and node.codes[1:]},
            {"codes": node.codes and sorted({*node.codes, int(rng.choice([CODE_COUNT - 1, 64]))})},
            {"cover": 0.5 * node.cover},
        ]
        mutation = mutations[rng.integers(len(mutations))] if rng.random() < 0.15 else {}
        return replace(node, children=[self._mutate_subtree(child) for child in node.children], **mutation)

    def make_rows(self, row_count):
        """Return rows with values on and between the thresholds, non-finite values and invalid category codes."""
        numbers = [*THRESHOLDS, *(THRESHOLDS + 0.25), 0.1, np.nan, np.inf, -np.inf]
        codes = [*range(CODE_COUNT), 2.7, -0.5, -3, 64, 1e12, np.nan, np.nan, np.inf, -np.inf]
        X = self.rng.choice(numbers, (row_count, self.n_features))
        X[:, 0] = self.rng.choice(codes, row_count)
        return X

    def expect(self, X, is_known):
        """Return the conditional expectation for each row of `X` and each feature mask in `is_known`."""
        X = X.astype(self.dtype).astype(np.float64)
        expectation = np.zeros((len(X), len(is_known), len(self.offset))) + self.offset
        for tree, output in zip(self.trees, self.outputs, strict=True):
            expectation[:, :, output : output + self.width] += tree.expect(X, is_known)
        return expectation[..., 0] if len(self.offset) == 1 else expectation

    def compute_coalition_values(self, X, player_of=None):
        player_of = np.arange(self.n_features) if player_of is None else np.asarray(player_of)
        return self.expect(X, build_membership(player_of.max() + 1)[:, player_of])

    def predict(self, X):
        return self.expect(X, np.ones((1, self.n_features), bool))[:, 0]

    def paths(self, **overrides):
        """Return the ensemble as a `TreePaths`, with each tree's nodes in breadth-first order."""
        nodes = []
        left_indices = []
        tree_offsets = [0]
        for tree in self.trees:
            queue = [tree]
            for node in queue:
                left_indices.append(len(queue) if node.children else -1)
                queue += node.children
            nodes += queue
            tree_offsets.append(len(nodes))
        left = np.array(left_indices)
        is_categorical = np.array([node.codes is not None for node in nodes])
        node_bitsets = [sum(1 << code for code in node.codes or []) for node in nodes]
        bitsets = list(dict.fromkeys(itertools.compress(node_bitsets, is_categorical)))
        set_words = [[bits >> shift & 0xFFFFFFFF for shift in range(0, bits.bit_length(), 32)] for bits in bitsets]
        field_names = ("feature", "threshold", "cover", "missing_left", "zero_missing")
        arguments = {
            **{name: [getattr(node, name) for node in nodes] for name in field_names},
            "left": left,
            "right": left + (left >= 0),
            "value": [np.zeros(self.width) if node.children else node.value for node in nodes],
            "category_set": [
                bitsets.index(bits) if has_set else -1
                for bits, has_set in zip(node_bitsets, is_categorical, strict=True)
            ],
            "category_bounds": np.cumsum([0, *map(len, set_words)]),
            "category_words": [word for words in set_words for word in words],
            "tree_bounds": tree_offsets,
            "tree_output": self.outputs,
            "offset": self.offset,
            "inputs": InputRules(self.n_features, dtype=self.dtype),
        }
        return TreePaths(**arguments | overrides)


def make_chain(depth, feature_count, seed=0):
    """Return one tree whose split at level i tests `x[i % feature_count] <= 0`, and has a leaf as its left child."""
    rng = np.random.default_rng(seed)
    node_count = 2 * depth + 1
    splits = 2 * np.arange(depth)
    left, right, feature = np.full((3, node_count), -1)
    left[splits] = splits + 1
    right[splits] = splits + 2
    feature[splits] = np.arange(depth) % feature_count
    cover = np.ones(node_count)
    cover[splits + 1] = rng.uniform(0.001, 0.05, depth)
    return TreePaths(
        left=left,
        right=right,
        feature=feature,
        threshold=np.zeros(node_count),
        value=rng.normal(size=node_count),
        cover=cover,
        inputs=InputRules(feature_count),
    )


def make_stump(**overrides):
    """Return a model of two features whose output is 1 if `x[0] <= 0`, and 2 otherwise."""
    arguments = {
        "left": [1, -1, -1],
        "right": [2, -1, -1],
        "feature": [0, -1, -1],
        "threshold": [0.0, 0, 0],
        "value": [0.0, 1, 2],
        "cover": [2.0, 1, 1],
        "inputs": InputRules(2),
    }
    return TreePaths(**arguments | overrides)
