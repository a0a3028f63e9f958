"""Estimates the difference between the Shapley values of an output and its rescaled values.

*Rescaled values* are each pair's Shapley values of the margins times the pair's secant slopes, which
`skshap.attribution.links` defines, averaged over the background.

`rounds` defines the samples. Along a permutation, a player contributes the change of the output minus the change of the
margins times the pair's secant slopes. These contributions sum to zero, so the rescaled values of the whole background
keep their exact sum. They are the control variate.

The differences between the two samples of each stratum give an unbiased estimate of the variance. A row takes rounds
until its estimated error is within `link_rtol`, or until a limit, at which its standard errors may exceed that. All
rows share the same rounds, so a row's values do not depend on the other rows. While few rows remain, a GPU evaluates
several rounds at once, and each row discards those after its last.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.algorithms.coalitions.kernels import STRATUM_LANES, CoalitionKernels, PairBatch, PrefixOutputs
from skshap.algorithms.coalitions.layout import ResultLayout, UsedPlayers
from skshap.algorithms.coalitions.rounds import ERROR_FRACTION, Round, RoundSampler, Samples
from skshap.attribution.context import LinkArguments
from skshap.backends.base import Tile
from skshap.utils.arrays import AnyArray, Array, get_array_module

_PART_LANE_MULTIPLE = 128
# The tables of one row are divided if they exceed this size.
_MAX_ROW_ENTRIES = 2**20


class _Lanes(NamedTuple):
    """`Samples` on a tile's device. Lanes are ordered as (strata, 2 samples, 2 directions)."""

    codes: AnyArray  # (columns, lanes)
    ranks: AnyArray  # (used players, 1, lanes)
    round_offsets: Array


class SamplingStage:
    """Adds the estimates from `first_accumulator` on, followed by their standard errors."""

    def __init__(
        self,
        problem: AttributionProblem,
        used: UsedPlayers,
        layout: ResultLayout,
        first_accumulator: int,
        kernels: CoalitionKernels,
    ) -> None:
        assert (
            problem.background is not None
            and problem.inverse_link is not None
            and problem.request.link_settings is not None
        )
        self._problem = problem
        self._background = problem.background
        self._inverse_link = problem.inverse_link
        self._link_settings = problem.request.link_settings
        self._player_count = used.player_count
        self._link_outputs = layout.link_outputs.tolist()
        self._first_accumulator = first_accumulator
        self._kernels = kernels
        self._lane_entries = max(self._inverse_link.margin_count, len(self._link_outputs)) * (self._player_count + 1)
        lane_size = max(self._lane_entries, self._background.column_count)
        preferred_lanes = max(kernels.batch_entries // (lane_size * _PART_LANE_MULTIPLE), 1) * _PART_LANE_MULTIPLE
        max_part_strata = max(min(preferred_lanes, _MAX_ROW_ENTRIES // lane_size) // STRATUM_LANES, 1)
        assert problem.background_margins is not None
        margins, weights = problem.background_margins[:, 0], self._background.weights
        self._sampler = RoundSampler(margins, weights, self._player_count, self._link_settings, max_part_strata)

    def run(self, tile: Tile) -> None:
        codes = self._kernels.quantize(tile, tile.matrix)
        xp = get_array_module(codes)
        arguments = self._problem.context_encoder.encode(tile.context).map_arrays(tile.to_device)
        # The three sums of `_sum_samples`, over all rounds.
        sums = xp.zeros((3, tile.row_count, len(self._link_outputs) * self._player_count))
        sample_counts = xp.zeros((tile.row_count, 1))
        active_rows = xp.arange(tile.row_count)
        rounds = [Round()]
        while len(active_rows):
            preferred_strata = self._kernels.min_batch_pairs // (STRATUM_LANES * len(active_rows))
            if not (rounds := self._sampler.list_rounds(rounds[-1], preferred_strata)):
                break
            round_sums = self._sum_rounds(tile, codes[:, active_rows], rounds, arguments.select_rows(active_rows))
            if tile.run_context.cancelled[0]:
                return
            round_sums[0] += sums[:, active_rows]
            for position in range(1, len(rounds)):  # A GPU's `cumsum` would round differently for each division.
                round_sums[position] += round_sums[position - 1]
            variances, squared_values = round_sums[:, 1].sum(axis=2), (round_sums[:, 2] ** 2).sum(axis=2)
            is_inexact = variances > (ERROR_FRACTION * self._link_settings.rtol) ** 2 * squared_values
            is_active = is_inexact.all(axis=0)
            last_rounds = xp.where(is_active, len(rounds) - 1, is_inexact.argmin(axis=0))
            sums[:, active_rows] = round_sums.swapaxes(0, 1)[:, last_rounds, xp.arange(len(active_rows))]
            round_sample_counts = tile.to_device(np.array([2.0 * each.total_stratum_count for each in rounds]))
            sample_counts[active_rows, 0] = round_sample_counts[last_rounds]
            active_rows = active_rows[is_active]
        tile.add_values(self._first_accumulator, (xp.hstack([sums[0], xp.sqrt(sums[1])]) / sample_counts).T)

    def _sum_rounds(self, tile: Tile, codes: AnyArray, rounds: list[Round], arguments: LinkArguments) -> AnyArray:
        """Return the result of `_sum_samples` for whole rounds, which is incomplete if the call is cancelled."""
        xp = get_array_module(codes)
        row_count = codes.shape[1]
        sums = xp.zeros((len(rounds), 3, row_count, len(self._link_outputs) * self._player_count))
        for samples in self._sampler.draw_samples(rounds):
            lanes = self._load_lanes(tile, samples)
            batch_rows = max(self._kernels.batch_entries // (self._lane_entries * lanes.codes.shape[1]), 1)
            for start in range(0, row_count, batch_rows):
                if tile.run_context.cancelled[0]:
                    return sums
                rows = slice(start, start + batch_rows)
                row_codes = xp.ascontiguousarray(codes[:, rows])
                sums[:, :, rows] += self._sum_samples(tile, row_codes, lanes, arguments.select_rows(rows))
        return sums

    def _load_lanes(self, tile: Tile, samples: Samples) -> _Lanes:
        ranks = samples.ranks.T
        lane_ranks = np.empty((self._player_count, 1, 2 * ranks.shape[1]), np.int32)
        lane_ranks[:, 0, ::2] = ranks
        np.subtract(self._player_count - 1, lane_ranks[:, 0, ::2], out=lane_ranks[:, 0, 1::2])
        distinct_rows, sample_indices = np.unique(samples.background_rows, return_inverse=True)
        codes = self._kernels.quantize(tile, self._background.take(distinct_rows))
        return _Lanes(
            codes=codes.take(tile.to_device(sample_indices.repeat(2)), axis=1),
            ranks=tile.to_device(lane_ranks),
            round_offsets=samples.round_offsets,
        )

    def _sum_samples(self, tile: Tile, codes: AnyArray, lanes: _Lanes, arguments: LinkArguments) -> AnyArray:
        """Return three sums over the strata of each round, as (rounds, 3, rows, accumulators).

        They are the differences from the rescaled values, the variance of that sum, and the values themselves. The
        last is a noisier estimate, and only gives the scale of the error.
        """
        xp = get_array_module(codes)
        link = self._inverse_link
        row_count, lane_count = codes.shape[1], lanes.codes.shape[1]
        margins = self._compute_margins(tile, codes, lanes, arguments.margin_offset)
        outputs = link.apply(margins, arguments.labels).reshape(-1, row_count, self._player_count + 1, lane_count)
        endpoints = margins[:, :, -lane_count:], margins[:, :, :lane_count]
        margins = margins.reshape(len(margins), *outputs.shape[1:])
        sums = xp.empty((len(lanes.round_offsets) - 1, 3, row_count, len(self._link_outputs), self._player_count))
        slopes = None if link.mixes_outputs else link.compute_secant_slopes(*endpoints, arguments.labels, 0)
        for position, output in enumerate(self._link_outputs):
            if slopes is not None:
                rescaled = slopes[output, :, None] * margins[output]
            else:
                mixed_slopes = link.compute_secant_slopes(*endpoints, arguments.labels, output)
                rescaled = mixed_slopes[0, :, None] * margins[0]
                for margin_index in range(1, len(margins)):
                    rescaled += mixed_slopes[margin_index, :, None] * margins[margin_index]
            prefixes = PrefixOutputs(xp.ascontiguousarray(outputs[output]), xp.ascontiguousarray(rescaled), lanes.ranks)
            sums[..., position, :] = self._kernels.sum_contributions(tile, prefixes, lanes.round_offsets)
        return sums.reshape(*sums.shape[:3], -1)

    def _compute_margins(self, tile: Tile, codes: AnyArray, lanes: _Lanes, margin_offset: AnyArray | None) -> AnyArray:
        """Return the margins of every prefix as (margins, rows, (used players + 1) * lanes)."""
        xp = get_array_module(codes)
        center = tile.to_device(self._problem.ensemble.center[:, None, None])
        row_count, lane_count = codes.shape[1], lanes.codes.shape[1]
        row_size = (self._player_count + 1) * lane_count
        tables = xp.zeros((len(center), row_count, row_size))
        tables[:, :, :lane_count] = center if margin_offset is None else center + margin_offset
        pairs = xp.arange(row_count * lane_count + 1)
        offsets = pairs // lane_count * row_size + pairs % lane_count
        batch = PairBatch(codes, lanes.codes, lanes.ranks, 0, offsets, tables.reshape(len(center), -1))
        self._kernels.compute_prefix_margins(tile, batch)
        return tables
