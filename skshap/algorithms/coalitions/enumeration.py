"""Exact values, from the outputs of all subsets of the players in which two rows differ."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.coalitions.kernels import (
    MAX_SUBSET_PLAYERS,
    MIN_SUBSET_PLAYERS,
    VECTOR_SIZE,
    CoalitionKernels,
    PairBatch,
    get_derivative_weights,
)
from skshap.algorithms.coalitions.layout import ResultLayout, UsedPlayers
from skshap.attribution.context import LinkArguments
from skshap.backends.base import Tile
from skshap.utils.arrays import AnyArray, Array, compute_offsets, get_array_module, to_host

# The tables of all margins of one pair may have this many entries.
_MAX_PAIR_ENTRIES = 1 << MAX_SUBSET_PLAYERS
_MAX_LANE_COUNT = 128
# A batch may exceed its preferred size up to this one, so that it ends with a whole row.
_MAX_ROW_ENTRIES = 2**21


def get_max_differing_players(margin_count: int) -> int:
    """Return the number of players up to which a pair of rows can be enumerated."""
    return max((_MAX_PAIR_ENTRIES // margin_count).bit_length() - 1, 10)


class EnumerationStage:
    def __init__(
        self, problem: AttributionProblem, used: UsedPlayers, layout: ResultLayout, kernels: CoalitionKernels
    ) -> None:
        assert problem.background is not None and problem.inverse_link is not None
        self._problem = problem
        self._background = problem.background
        self._inverse_link = problem.inverse_link
        self._used = used
        self._layout = layout
        self._kernels = kernels
        # This bounds the number of entries that each array of `_sum_lanes` has for one pair.
        self._pair_size = max(problem.ensemble.quantizer.column_count, layout.size, 16 * len(layout.link_outputs))

    def run(self, tile: Tile) -> None:
        codes = self._kernels.quantize(tile, tile.matrix)
        arguments = self._problem.context_encoder.encode(tile.context).map_arrays(tile.to_device)
        values = get_array_module(codes).zeros((self._layout.size, tile.row_count))
        max_lane_count = min(max(_MAX_ROW_ENTRIES // self._pair_size, 1), _MAX_LANE_COUNT)
        for lanes in self._background.iter_slices(max_lane_count):
            lane_codes = self._kernels.quantize(tile, self._background.read(lanes))
            lane_weights = tile.to_device(self._background.weights[lanes])
            batch_rows = max(self._kernels.batch_entries // (self._pair_size * len(lane_weights)), 1)
            for start in range(0, tile.row_count, batch_rows):
                if tile.run_context.cancelled[0]:
                    return
                rows = slice(start, start + batch_rows)
                values[:, rows] += self._sum_lanes(
                    tile, codes[:, rows].copy(), lane_codes, lane_weights, arguments.select_rows(rows)
                )
        tile.add_values(0, values)

    def _sum_lanes(
        self, tile: Tile, codes: AnyArray, lane_codes: AnyArray, lane_weights: AnyArray, arguments: LinkArguments
    ) -> AnyArray:
        """Return the (accumulators, rows) values of the rows `codes`, summed over the lanes with their weights."""
        xp = get_array_module(codes)
        is_different = self._used.find_differences(codes[:, :, None], lane_codes[:, None, :])
        counts = is_different.cumsum(axis=0, dtype=np.int32)
        bit_counts = np.maximum(to_host(counts[-1]).ravel(), MIN_SUBSET_PLAYERS).astype(np.int64)
        spare_bit = int(bit_counts.max())
        self._check_size(spare_bit)
        keys = xp.ascontiguousarray((is_different.astype(np.int32) << counts) >> 1)
        batch = PairBatch(codes, lane_codes, keys, 0, None, None)
        derivatives = self._compute_derivatives(tile, batch, 1 << bit_counts, arguments)

        # A player in which the rows do not differ reads the spare bit, whose derivatives are zero.
        bit_indices = xp.where(is_different, counts - 1, spare_bit)
        first, second = xp.asarray(self._layout.entry_players)
        indices = bit_indices[first]
        if self._problem.request.interactions:
            indices = indices * (spare_bit + 1) + bit_indices[second]
            diagonal = xp.arange(spare_bit + 1)
            derivatives[..., diagonal, diagonal] = 2 * derivatives[..., diagonal, diagonal] - derivatives.sum(axis=-2)
        pair_starts = xp.arange(len(derivatives)).reshape(counts[-1].shape) * derivatives[0].size
        output_starts = xp.arange(derivatives.shape[1])[:, None, None, None] * derivatives[0, 0].size
        pair_values = derivatives.take(indices + pair_starts + output_starts)
        return (pair_values * lane_weights).sum(axis=-1).reshape(-1, codes.shape[1])

    def _compute_derivatives(self, tile: Tile, batch: PairBatch, sizes: Array, arguments: LinkArguments) -> AnyArray:
        """Return the `out` of `sum_derivatives` for all pairs of `batch`, whose tables have `sizes` entries."""
        xp = get_array_module(batch.codes)
        request, ensemble = self._problem.request, self._problem.ensemble
        margin_count, lane_count = ensemble.output_count, batch.lane_codes.shape[1]
        output_count = len(self._layout.link_outputs)
        bit_count = int(sizes.max()).bit_length()
        derivatives = xp.zeros((len(sizes), output_count, bit_count, bit_count if request.interactions else 1))
        weights = tile.to_device(get_derivative_weights(request.index))
        center = tile.to_device(ensemble.center[:, None])
        all_offsets = compute_offsets(sizes)
        for pairs in _split_pairs(all_offsets * margin_count, lane_count, self._kernels.batch_entries):
            if tile.run_context.cancelled[0]:
                break
            host_offsets = all_offsets[pairs.start : pairs.stop + 1] - all_offsets[pairs.start]
            offsets, entry_count = tile.to_device(host_offsets), int(host_offsets[-1])
            pair_rows = xp.arange(pairs.start, pairs.stop) // lane_count
            tables = xp.zeros((margin_count, entry_count))
            margin_offset = 0 if arguments.margin_offset is None else arguments.margin_offset[:, pair_rows, 0]
            tables[:, offsets[:-1]] = center + margin_offset
            self._kernels.compute_subset_margins(
                tile, batch._replace(first_pair=pairs.start, table_offsets=offsets, tables=tables)
            )
            labels = arguments.labels
            if labels is not None:
                vector_pairs = xp.searchsorted(offsets[1:], xp.arange(0, entry_count, VECTOR_SIZE), "right")
                labels = labels[:, pair_rows[vector_pairs]]
            linked = self._inverse_link.apply(tables.reshape(margin_count, -1, VECTOR_SIZE), labels)
            outputs = xp.empty(output_count * entry_count + VECTOR_SIZE)
            for position, output in enumerate(self._layout.link_outputs.tolist()):
                outputs[position * entry_count : (position + 1) * entry_count] = linked[output].ravel()
            self._kernels.sum_derivatives(tile, outputs, offsets, weights, derivatives[pairs])
        return derivatives

    def _check_size(self, player_count: int) -> None:
        max_player_count = get_max_differing_players(self._inverse_link.margin_count)
        if player_count <= max_player_count:
            return
        request = self._problem.request
        remedy = "link_method='rescale' for rescaled margin values"
        subject = "Interactions" if request.interactions else "Banzhaf values"
        if not request.interactions and request.index == "shapley":
            remedy = f"link_method='auto' for sampled values, {remedy}"
            subject = "With link_method='exact', values"
        raise ValueError(
            f"{subject} of a nonlinear model_output enumerate every coalition. A row differs from a background row in "
            f"{player_count} players, which takes 2**{player_count} evaluations for that pair; the limit for this "
            f"model is {max_player_count} players. Pass {remedy}, or merge players with feature_groups."
        )


def _split_pairs(offsets: Array, lane_count: int, preferred_size: int) -> Iterator[slice]:
    """Yield ranges of pairs of about `preferred_size` entries. A row is traversed once for each range that it is in."""
    start = 0
    while start < len(offsets) - 1:
        limits: Any = offsets[start] + np.array([preferred_size, max(preferred_size, _MAX_ROW_ENTRIES)])
        preferred_stop, max_stop = np.maximum(offsets.searchsorted(limits, "right") - 1, start + 1).tolist()
        stop = min(-(-preferred_stop // lane_count) * lane_count, max_stop)
        yield slice(start, stop)
        start = stop
