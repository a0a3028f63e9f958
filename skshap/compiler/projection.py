"""`OutputProjection`: the sparse linear map from a row's accumulators to its entries in the result."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from skshap.compiler.accumulators import AccumulatorLayout, unpack_pair_keys
from skshap.compiler.ensemble import CompiledEnsemble
from skshap.utils.arrays import Array


class OutputTerm(NamedTuple):
    """Adds `factor` times the values of a compiled output, from one set of the accumulators, to a result output."""

    result_output: int
    compiled_output: int
    factor: float = 1.0
    pass_index: int = 0


class ProjectionTerms(NamedTuple):
    """result[targets[i]] += factors[i] * accumulators[sources[i]]."""

    targets: Array
    sources: Array
    factors: Array


class OutputProjection(NamedTuple):
    """result[positions[i]] = the sum of factors[j] * accumulators[sources[j]] for offsets[i] <= j < offsets[i + 1].

    A row's flattened result has `size` entries. Those that are not in `positions` are zero.
    """

    size: int
    positions: Array
    offsets: Array
    sources: Array
    factors: Array

    @property
    def is_dense(self) -> bool:
        return len(self.positions) == self.size

    def list_terms(self) -> ProjectionTerms:
        return ProjectionTerms(np.repeat(self.positions, np.diff(self.offsets)), self.sources, self.factors)


def create_projection(size: int, *terms: ProjectionTerms) -> OutputProjection:
    """Return the projection to `size` entries that sums all `terms`."""
    targets, sources, factors = map(np.concatenate, zip(*terms, strict=True))
    order = np.argsort(targets, kind="stable")
    targets = targets[order]
    starts = np.flatnonzero(np.diff(targets, prepend=-1))
    positions = targets[starts]
    if size <= 2 * len(positions):  # Writing a few zeros is faster than clearing the whole result first.
        positions = np.arange(size)
        starts = targets.searchsorted(positions)
    return OutputProjection(size, positions, np.append(starts, len(targets)), sources[order], factors[order])


def build_value_projection(
    ensemble: CompiledEnsemble, terms: Sequence[OutputTerm], accumulator_players: Array, player_count: int
) -> OutputProjection:
    """Return the projection to (players, outputs)."""
    value_count = len(accumulator_players)
    summands = _Summands(accumulator_players, np.arange(value_count), _list_outputs(ensemble), np.ones(value_count))
    return _build_projection(ensemble, terms, summands, player_count, value_count)


def build_interaction_projection(
    ensemble: CompiledEnsemble,
    terms: Sequence[OutputTerm],
    layout: AccumulatorLayout,
    player_count: int,
    requested_pairs: Array | None,
) -> OutputProjection:
    """Return the projection to (players, players, outputs), or to (pairs, outputs) for `requested_pairs`."""
    players = ensemble.accumulator_players
    outputs = _list_outputs(ensemble)
    first, second = unpack_pair_keys(layout.pair_keys)
    a, b = players[first], players[second]
    pair_count = len(first)
    pair_accumulators = layout.value_count + np.arange(pair_count)
    # A pair appears on both sides of the diagonal, and is subtracted from both players' diagonal entries.
    summands = _Summands(
        entries=np.concatenate([players, a, b, a, b]) * player_count + np.concatenate([players, b, a, a, b]),
        accumulators=np.concatenate([np.arange(layout.value_count), np.tile(pair_accumulators, 4)]),
        outputs=np.concatenate([outputs, np.tile(outputs[first], 4)]),
        signs=np.repeat([1.0, -1.0], [layout.value_count + 2 * pair_count, 2 * pair_count]),
    )
    if requested_pairs is None:
        return _build_projection(ensemble, terms, summands, player_count**2, layout.size)
    selected, entries = _join_equal(summands.entries, requested_pairs[:, 0] * player_count + requested_pairs[:, 1])
    summands = _Summands(entries, summands.accumulators[selected], summands.outputs[selected], summands.signs[selected])
    return _build_projection(ensemble, terms, summands, len(requested_pairs), layout.size)


class _Summands(NamedTuple):
    """Each summand adds sign * accumulator to one entry (a player or a pair) of one compiled output."""

    entries: Array
    accumulators: Array
    outputs: Array
    signs: Array


def _list_outputs(ensemble: CompiledEnsemble) -> Array:
    """Return the compiled output of each value accumulator."""
    return np.repeat(np.arange(ensemble.output_count), np.diff(ensemble.accumulator_offsets))


def _build_projection(
    ensemble: CompiledEnsemble,
    terms: Sequence[OutputTerm],
    summands: _Summands,
    entry_count: int,
    accumulators_per_pass: int,
) -> OutputProjection:
    result_outputs, compiled_outputs, factors, pass_indices = map(np.array, zip(*terms, strict=True))
    output_count = int(result_outputs.max()) + 1
    summand_indices, term_indices = _join_equal(summands.outputs, compiled_outputs)
    projection_terms = ProjectionTerms(
        targets=summands.entries[summand_indices] * output_count + result_outputs[term_indices],
        sources=summands.accumulators[summand_indices] + accumulators_per_pass * pass_indices[term_indices],
        factors=summands.signs[summand_indices] * (factors * ensemble.scale[compiled_outputs])[term_indices],
    )
    return create_projection(int(entry_count) * output_count, projection_terms)


def _join_equal(left: Array, right: Array) -> tuple[Array, Array]:
    """Return all index pairs (i, j) with left[i] == right[j], ordered by j and then by i."""
    order = np.argsort(left, kind="stable")
    sorted_left = left[order]
    starts = np.searchsorted(sorted_left, right)
    counts = np.searchsorted(sorted_left, right, "right") - starts
    right_indices = np.repeat(np.arange(len(right)), counts)
    return order[np.arange(len(right_indices)) + (starts - np.cumsum(counts) + counts)[right_indices]], right_indices
