"""The loops that each back end provides. All arrays are on that back end's device.

Each pair of a foreground row and a *lane* has a *table* of margins. A lane is a background row, and for sampling also
a permutation. Pairs are numbered row by row.
"""

from __future__ import annotations

import functools
from typing import Any, NamedTuple, Protocol

import numpy as np

from skshap.attribution.quadrature import FOREGROUND_WEIGHT, PAIR_WEIGHT, compute_leaf_weights
from skshap.utils.arrays import AnyArray, Array

# A table of subsets is a whole number of vectors, so it has at least this many players.
MIN_SUBSET_PLAYERS = 3
VECTOR_SIZE = 1 << MIN_SUBSET_PLAYERS
MAX_SUBSET_PLAYERS = 22
# A stratum has two samples, each with a permutation and its reverse.
STRATUM_LANES = 4


class PairBatch(NamedTuple):
    """Consecutive pairs, and their tables.

    Attributes:
        codes: (columns, rows) int32, the quantized foreground rows.
        lane_codes: (columns, lanes) int32, the quantized background rows.
        keys: (used players, rows or 1, lanes) int32. For prefixes, the player's rank in the permutation. For subsets,
            the player's bit in an index of the table, or 0 if the two rows do not differ in it.
        first_pair: The number of the first pair.
        table_offsets: (pairs + 1,) int64, the position of each pair's first entry in a row of `tables`.
            Tables of subsets are contiguous. Tables of prefixes are interleaved, as (rows, steps, lanes).
        tables: (margins, entries) float64. The first entry of each table holds the margin without any leaf.
    """

    codes: AnyArray
    lane_codes: AnyArray
    keys: AnyArray
    first_pair: int
    table_offsets: AnyArray
    tables: AnyArray


class PrefixOutputs(NamedTuple):
    """One output for each prefix. Lanes are ordered as (strata, 2 samples, 2 directions).

    Attributes:
        outputs: (rows, used players + 1, lanes) float64.
        rescaled: The sum of the margins times the pair's secant slopes, in the same shape.
        ranks: (used players, 1, lanes) int32, the keys of `PairBatch`.
    """

    outputs: AnyArray
    rescaled: AnyArray
    ranks: AnyArray


class CoalitionKernels(Protocol):
    """
    Attributes:
        batch_entries: The preferred size of a batch's tables.
        min_batch_pairs: A batch of up to this many pairs takes little longer than one of a single pair.
    """

    batch_entries: int
    min_batch_pairs: int

    def quantize(self, tile: Any, matrix: AnyArray) -> AnyArray:
        """Return the (columns, rows) codes of a matrix."""

    def compute_prefix_margins(self, tile: Any, batch: PairBatch) -> None:
        """tables[:, offset + j * lanes] = the margins of the first j players of the pair's permutation.

        The batch holds whole rows, and j runs up to the number of used players.
        """

    def sum_contributions(self, tile: Any, prefixes: PrefixOutputs, offsets: Array) -> AnyArray:
        """Return three sums over each range of strata between the host `offsets`, as (ranges, 3, rows, used players).

        A player's contribution to a sample is the step at its rank, averaged over both directions. The sums are of the
        contributions to `outputs - rescaled`, of the squared difference between a stratum's two such contributions,
        and of the contributions to `outputs`.
        """

    def compute_subset_margins(self, tile: Any, batch: PairBatch) -> None:
        """tables[:, offset + s] = the margins of the players whose bits are set in s."""

    def sum_derivatives(
        self, tile: Any, outputs: AnyArray, offsets: AnyArray, weights: AnyArray, out: AnyArray
    ) -> None:
        """Write the value of the player with bit i to out[pair, output, i, 0], or else to out[pair, output, i, i].

        `out` is (pairs, outputs, bits, 1 or bits). If it is square, the interactions go to its other entries.
        `outputs` holds (outputs, entries) tables of subsets at `offsets`, and is followed by one spare vector.
        `weights` is from `get_derivative_weights`.
        """


@functools.cache
def get_derivative_weights(index: str) -> Array:
    """Return the weight of the discrete derivative at a subset, as (order - 1, players, high size, low bits).

    The order is 1 for a value and 2 for an interaction. The subset has the low bits of its table index, and
    "high size" further players. It excludes the players of the derivative.
    """
    leaf_weights = compute_leaf_weights(index, MAX_SUBSET_PLAYERS)
    order, player_count, high_size, low_bits = np.indices((2, *[MAX_SUBSET_PLAYERS + 1] * 2, VECTOR_SIZE))
    present_count = np.minimum(high_size + np.bitwise_count(low_bits) + order + 1, player_count)
    return leaf_weights[present_count, player_count - present_count, np.where(order, PAIR_WEIGHT, FOREGROUND_WEIGHT)]
