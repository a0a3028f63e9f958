"""`OutputSelection`: some outputs of a model, the trees behind them, and their base values."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property

import numpy as np

from skshap.algorithms.background_mean import compute_mean_margins
from skshap.algorithms.margins import compute_background_margins
from skshap.algorithms.pairwise.tree_samples import compute_sample_means
from skshap.algorithms.uncompiled import UncompiledTraversal, create_traversal, is_slow_to_compile
from skshap.attribution import Background, RowContext
from skshap.attribution.context import ContextEncoder
from skshap.attribution.links import InverseLink
from skshap.compiler import CompiledEnsemble, compile_ensemble
from skshap.compiler.projection import OutputTerm
from skshap.jit import kernel
from skshap.paths import TreePaths
from skshap.paths.tree_arrays import TreeArrays
from skshap.utils.arrays import Array
from skshap.utils.cache import CacheScope

# Base values are computed for this many margins at a time.
_BATCH_MARGINS = 2**20
_MAX_UNSCALED_MAGNITUDE = 1e300


class OutputSelection:
    """The compiled trees for `output_indices` of the first `tree_count` trees.

    Args:
        paths: The model.
        feature_players: The player of each feature.
        background: The background rows; None for path-dependent values.
        inverse_link: The function from all raw outputs to the explained outputs; None for the identity.
        has_complement_output: Whether a single probability p is returned as the two outputs 1 - p and p.
        tree_count: The number of leading trees.
        output_indices: The explained outputs to return.
        cache: The scope for values derived from this selection.

    Attributes:
        margin_indices: The raw outputs that are compiled.
        output_terms: The map from the compiled outputs to the returned outputs.
        pass_outputs: See `AttributionProblem`.
        magnitude: A bound on the absolute margins, which sets the scale of rounding errors.
    """

    def __init__(
        self,
        paths: TreePaths,
        feature_players: Array,
        background: Background | None,
        inverse_link: InverseLink | None,
        has_complement_output: bool,
        tree_count: int,
        output_indices: tuple[int, ...],
        cache: CacheScope,
    ) -> None:
        self.paths = paths
        self.background = background
        self.tree_count = tree_count
        self.output_indices = output_indices
        self.cache = cache
        self.pass_outputs: tuple[int, ...] = (0,)
        # Only the second of two complementary outputs is compiled. The values of the first are its negatives.
        self._is_complementary = has_complement_output or (
            inverse_link is None and len(output_indices) == 2 and _outputs_sum_to_one(paths, tree_count)
        )
        positions = range(len(output_indices))
        if inverse_link is not None and inverse_link.mixes_outputs:
            self.margin_indices = np.arange(paths.n_outputs)
            self.pass_outputs = output_indices
            self.output_terms = [OutputTerm(i, margin, 1.0, i) for i in positions for margin in range(paths.n_outputs)]
        elif self._is_complementary:
            self.margin_indices = np.array([paths.n_outputs - 1])
            self.output_terms = [OutputTerm(i, 0, 1.0 if output_indices[i] else -1.0) for i in positions]
        else:
            self.margin_indices = np.array(output_indices)
            self.output_terms = [OutputTerm(i, i) for i in positions]
        self.inverse_link = inverse_link and replace(inverse_link, margin_count=len(self.margin_indices))
        self.context_encoder = ContextEncoder(paths, self.margin_indices)
        self.magnitude = float(paths.output_magnitude[self.margin_indices].max()) + self._is_complementary
        self._has_tree_samples = background is not None and background.tree_samples is not None
        self._feature_players = feature_players
        is_identity = inverse_link is None and not self._is_complementary
        self._returns_raw_outputs = is_identity and output_indices == tuple(range(paths.n_outputs))

    @cached_property
    def ensemble(self) -> CompiledEnsemble:
        return compile_ensemble(
            self.paths,
            self.tree_count,
            self.margin_indices,
            self._feature_players,
            uses_covers=self.background is None,
            merges_trees=not self._has_tree_samples,
        )

    @cached_property
    def uncompiled(self) -> UncompiledTraversal | None:
        """The traversal that needs no `ensemble`, if one supports these outputs."""
        # Only compiled values are scaled, so that their differences cannot overflow.
        if self.inverse_link is not None or self.magnitude > _MAX_UNSCALED_MAGNITUDE:
            return None
        return create_traversal(
            self.paths, self.tree_count, self.margin_indices, self._feature_players, self.background
        )

    @cached_property
    def preferred_uncompiled(self) -> UncompiledTraversal | None:
        """`uncompiled`, if compiling these trees would be most of the time of a call of one row."""
        traversal = self.uncompiled if is_slow_to_compile(self.paths, len(self.margin_indices)) else None
        return traversal if traversal is not None and traversal.is_faster_than_compiling(1) else None

    def compute_outputs(self, raw_outputs: Array, context: RowContext) -> Array:
        """Return the (rows, outputs) explained outputs from the (rows, raw outputs) prediction of `paths`."""
        if self._returns_raw_outputs and context.base_margin is None:
            return raw_outputs
        return self._apply_link(raw_outputs[:, self.margin_indices].T[:, :, None], context)[:, :, 0].T

    def get_background_margins(self) -> Array:
        """Return (compiled outputs, 1, background rows). Without shared background rows, the mean is one row."""
        background = self.background
        if background is None:
            traversal = self.preferred_uncompiled
            return (traversal.get_means() if traversal else self.ensemble.mean)[:, None, None]
        if self._has_tree_samples:
            return self.cache.get_or_create(
                "sample means", lambda: compute_sample_means(self.ensemble, self.cache, background)[:, None, None]
            )
        return self.cache.get_or_create(
            "background margins", lambda: compute_background_margins(self.ensemble, self.cache, background)
        )

    def get_expected_value(self) -> Array:
        """Return the (outputs,) base values of rows without a context."""
        return self.cache.get_or_create("expected value", self._compute_expected_value)

    def compute_base_values(self, row_count: int, context: RowContext) -> Array:
        """Return (rows, outputs): the mean output over the background, under each row's label and base margin."""
        if context.is_empty:
            return np.tile(self.get_expected_value(), (row_count, 1))
        base_values = np.empty((row_count, len(self.output_indices)))
        batch_rows = max(_BATCH_MARGINS // self.paths.n_outputs, 1)
        for start in range(0, row_count, batch_rows):
            rows = slice(start, start + batch_rows)
            base_values[rows] = self._compute_batch_base_values(context.select_rows(rows))
        return base_values

    def _compute_batch_base_values(self, context: RowContext) -> Array:
        # Labels have few distinct values, and each costs a pass over the background.
        keys = np.column_stack([array for array in context if array is not None])
        _, distinct_rows, inverse = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        base_values = np.empty((len(distinct_rows), len(self.output_indices)))
        batch_rows = max(_BATCH_MARGINS // self.get_background_margins().size, 1)
        for start in range(0, len(distinct_rows), batch_rows):
            rows = slice(start, start + batch_rows)
            base_values[rows] = self._compute_mean_outputs(context.select_rows(distinct_rows[rows]))
        return base_values[inverse.ravel()]

    def _compute_expected_value(self) -> Array:
        background = self.background
        if self.preferred_uncompiled is not None:
            means = self.preferred_uncompiled.get_means()
        elif (
            background is None
            or self._has_tree_samples
            or self.inverse_link is not None
            or not background.has_equal_weights
        ):
            return self._compute_mean_outputs(RowContext())[0]
        else:
            means = compute_mean_margins(self.ensemble, background)
        return self._apply_link(means[:, None, None], RowContext())[:, 0, 0]

    def _compute_mean_outputs(self, context: RowContext) -> Array:
        weights = 1.0 if self.background is None or self._has_tree_samples else self.background.weights
        return (self._apply_link(self.get_background_margins(), context) * weights).sum(axis=2).T

    def _apply_link(self, margins: Array, context: RowContext) -> Array:
        """Return the explained outputs for (compiled outputs, rows or 1, background rows or 1) `margins`."""
        labels, margin_offset = self.context_encoder.encode(context)
        outputs = margins if margin_offset is None else margins + margin_offset
        if self.inverse_link is not None:
            outputs = self.inverse_link.apply(outputs, labels)
            if self.inverse_link.mixes_outputs:
                return outputs[list(self.output_indices)]
        if not self._is_complementary:
            return outputs
        complement = 1 - outputs[0]
        if context.base_margin is not None and self.paths.n_outputs == 2:  # The first output has its own base margin.
            complement = 1 - margins[0] + (context.base_margin[:, :1] - self.paths.offset[0])
        return np.stack([outputs[0] if index else complement for index in self.output_indices])


def _outputs_sum_to_one(paths: TreePaths, tree_count: int) -> bool:
    """Return whether the model has two outputs that sum to one for every row, as a binary forest's do."""
    if paths.value.shape[1] != 2 or paths.n_outputs != 2 or not tree_count:
        return False
    extremes = np.empty((2, tree_count))
    _find_extreme_leaf_sums(paths.arrays, paths.reachable, extremes)
    return bool((abs(extremes.sum(axis=1) + paths.offset.sum() - 1) < 1e-14).all())


@kernel
def _find_extreme_leaf_sums(trees: TreeArrays, is_reachable: Array, extremes: Array) -> None:
    """extremes[:, tree] = the minimum and the maximum, over that tree's leaves, of the sum of the two values."""
    for tree in range(extremes.shape[1]):
        minimum, maximum = np.inf, -np.inf
        for node in range(np.uint64(trees.tree_bounds[tree]), np.uint64(trees.tree_bounds[tree + 1])):
            total = trees.value[node, 0] + trees.value[node, 1]
            # Few leaves are new extremes, so this branch is predictable.
            if (trees.left[node] < 0) & is_reachable[node] & ((total < minimum) | (total > maximum)):
                minimum, maximum = min(minimum, total), max(maximum, total)
        extremes[0, tree], extremes[1, tree] = minimum, maximum
