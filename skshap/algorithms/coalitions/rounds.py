"""The samples of `skshap.algorithms.coalitions.sampling`, which are drawn on the host.

A *sample* is one background row with a permutation and its reverse. A *round* divides the background's total weight
into equal strata, and draws two independent samples from each. It depends only on the seed and on its index.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from skshap.attribution.request import LinkSettings
from skshap.utils.arrays import Array, compute_offsets

_STRATUM_COUNT = 128
# A round adds a quarter to the samples so far. Lanes with the same background row share more of a traversal.
_GROWTH_DIVISOR = 4
_MAX_ROUND_MULTIPLE = 64
# The estimated error is itself random, so a row continues until it is this fraction of `link_rtol`.
ERROR_FRACTION = 0.75
# The standard deviation of one sample relative to a row's values is about the first figure. Values that cancel to
# zero have no relative error, so the second figure limits the number of samples.
_TYPICAL_RELATIVE_DEVIATION = 0.8
_MAX_RELATIVE_DEVIATION = 8.0


def count_samples(rtol: float, relative_deviation: float = _TYPICAL_RELATIVE_DEVIATION) -> int:
    """Return the number of samples that a row takes if one sample has that relative standard deviation."""
    return max(math.ceil((relative_deviation / (ERROR_FRACTION * rtol)) ** 2), 2 * _STRATUM_COUNT)


def _count_strata(background_row_count: int) -> int:
    """Return the strata of the first round. A small background with equal weights has one row in each stratum."""
    if background_row_count > 2 * _STRATUM_COUNT:
        return _STRATUM_COUNT
    return background_row_count * max(_STRATUM_COUNT // background_row_count, 1)


class Round(NamedTuple):
    round_index: int = -1  # The defaults stand for the state before the first round.
    stratum_count: int = 0
    total_stratum_count: int = 0  # Of this round and all earlier ones.


class Samples(NamedTuple):
    """Some rounds, or a part of one. Each stratum has two consecutive samples."""

    background_rows: Array  # (samples,)
    ranks: Array  # (samples, used players) int32
    round_offsets: Array  # (rounds + 1,) The index of each round's first stratum.


class RoundSampler:
    """
    Args:
        margins: The (margins, rows) margins of the background.
        weights: The background's weights.
        player_count: The number of used players.
        settings: The seed and the tolerance.
        max_part_strata: The limit on the strata of one `Samples`.
    """

    def __init__(
        self, margins: Array, weights: Array, player_count: int, settings: LinkSettings, max_part_strata: int
    ) -> None:
        # A stratum of rows with similar margins has less variance.
        self._background_order = np.lexsort([margins[0], margins.argmax(0)])
        self._cumulative_weights = np.cumsum(weights[self._background_order])
        self._first_stratum_count = _count_strata(len(weights))
        self._players = np.arange(player_count, dtype=np.int32)
        self._settings = settings
        self._max_part_strata = max_part_strata

    def list_rounds(self, previous: Round, preferred_strata: int) -> list[Round]:
        """Return the round after `previous`, and further ones up to `preferred_strata` in all; none at the limit."""
        rtol = self._settings.rtol
        # A row is unlikely to need more than these.
        likely_strata = max(count_samples(rtol) // 2, 2 * previous.total_stratum_count)
        max_total = previous.total_stratum_count + min(preferred_strata, likely_strata, self._max_part_strata)
        rounds: list[Round] = []
        while 2 * previous.total_stratum_count < count_samples(rtol, _MAX_RELATIVE_DEVIATION):
            multiple = previous.total_stratum_count // self._first_stratum_count // _GROWTH_DIVISOR
            stratum_count = min(max(multiple, 1), _MAX_ROUND_MULTIPLE) * self._first_stratum_count
            previous = Round(previous.round_index + 1, stratum_count, previous.total_stratum_count + stratum_count)
            if rounds and previous.total_stratum_count > max_total:
                break
            rounds.append(previous)
        return rounds

    def draw_samples(self, rounds: list[Round]) -> Iterator[Samples]:
        """Yield a result of `list_rounds`: a single round in parts, or several rounds together."""
        if len(rounds) == 1:
            yield from self._draw_round(rounds[0])
            return
        background_rows, ranks, _ = zip(*(next(self._draw_round(each)) for each in rounds), strict=True)
        offsets = compute_offsets([each.stratum_count for each in rounds])
        yield Samples(np.concatenate(background_rows), np.concatenate(ranks), offsets)

    def _draw_round(self, sample_round: Round) -> Iterator[Samples]:
        generator = np.random.default_rng([self._settings.seed, sample_round.round_index])
        sample_count = 2 * sample_round.stratum_count
        quantiles = (np.arange(sample_count) // 2 + generator.random(sample_count)) / sample_round.stratum_count
        background_rows = self._background_order[self._cumulative_weights[:-1].searchsorted(quantiles, "right")]
        for start in range(0, sample_count, 2 * self._max_part_strata):
            part = background_rows[start : start + 2 * self._max_part_strata]
            ranks = generator.permuted(np.tile(self._players, (len(part), 1)), axis=1)
            yield Samples(part, ranks, np.array([0, len(part) // 2]))
