"""The players that the trees use, and the accumulators that hold their results."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skshap.algorithms.base import AttributionProblem
from skshap.compiler import CompiledEnsemble
from skshap.compiler.projection import ProjectionTerms
from skshap.compiler.records import COLUMN_MASK
from skshap.utils.arrays import AnyArray, Array, get_array_module


class UsedPlayers(NamedTuple):
    """The players that occur in some split. The kernels identify a player by its *used index* among them."""

    players: Array  # (used players,) In increasing order.
    used_index_by_accumulator: Array  # (value accumulators,) int32: the used index of each accumulator's player.
    column_order: Array  # The quantized columns that splits read, sorted by their player.
    last_columns: Array  # (used players,) The position in `column_order` of each player's last column.

    @property
    def player_count(self) -> int:
        return len(self.players)

    def find_differences(self, codes: AnyArray, other_codes: AnyArray) -> AnyArray:
        """Return (used players, ...) flags for the players in which two (columns, ...) quantized rows differ."""
        xp = get_array_module(codes)
        order = xp.asarray(self.column_order)
        is_different = codes[order] != other_codes[order]
        if len(order) == self.player_count:
            return is_different
        counts = is_different.cumsum(axis=0, dtype=np.int32)[xp.asarray(self.last_columns)]
        return xp.concatenate([counts[:1] > 0, counts[1:] > counts[:-1]])


def find_used_players(ensemble: CompiledEnsemble) -> UsedPlayers:
    players, used_index_by_accumulator = np.unique(ensemble.accumulator_players, return_inverse=True)
    conditions = ensemble.trees.conditions
    column_indices = np.full(ensemble.quantizer.column_count, -1)
    column_indices[conditions["column"] & COLUMN_MASK] = used_index_by_accumulator[conditions["accumulator"]]
    order = np.argsort(column_indices, kind="stable")[np.count_nonzero(column_indices < 0) :]
    last_columns = np.cumsum(np.bincount(column_indices[order])) - 1
    return UsedPlayers(players, used_index_by_accumulator.astype(np.int32), order, last_columns)


class ResultLayout(NamedTuple):
    """A row's accumulators form (link outputs, entries). An entry is a player, or for interactions two players.

    Attributes:
        link_outputs: The outputs of the inverse link that the result needs.
        entry_players: (2, entries) The used indices of each entry's players. They are equal for a single player.
        terms: The map from these accumulators to the result.
    """

    link_outputs: Array
    entry_players: Array
    terms: ProjectionTerms

    @property
    def size(self) -> int:
        return len(self.link_outputs) * self.entry_players.shape[1]


def build_result_layout(problem: AttributionProblem, used: UsedPlayers) -> ResultLayout:
    request, link = problem.request, problem.inverse_link
    assert link is not None
    if request.pairs is not None:
        pairs = np.array(request.pairs).T
        result_entries = np.flatnonzero(np.isin(pairs, used.players).all(axis=0))
        entry_players = used.players.searchsorted(pairs[:, result_entries])
    elif request.interactions:
        entry_players = np.indices((used.player_count, used.player_count)).reshape(2, -1)
        result_entries = used.players[entry_players[0]] * request.player_count + used.players[entry_players[1]]
    else:
        entry_players = np.tile(np.arange(used.player_count), (2, 1))
        result_entries = used.players

    # A link that mixes outputs has one term for each margin, and one pass for each of its own outputs.
    output_terms = [term for term in problem.output_terms if not (link.mixes_outputs and term.compiled_output)]
    result_outputs, compiled_outputs, factors, pass_indices = map(np.array, zip(*output_terms, strict=True))
    link_outputs = np.array(problem.pass_outputs) if link.mixes_outputs else np.arange(link.margin_count)
    source_outputs = pass_indices if link.mixes_outputs else compiled_outputs
    if link.is_complementary:  # The values of the first output are the negatives of those of the second.
        factors = np.where(link_outputs[source_outputs] == 1, factors, -factors)
        link_outputs = np.array([1])
        source_outputs = np.zeros_like(source_outputs)
    entry_count = len(result_entries)
    terms = ProjectionTerms(
        targets=(result_entries * len(request.output_indices) + result_outputs[:, None]).ravel(),
        sources=(np.arange(entry_count) + entry_count * source_outputs[:, None]).ravel(),
        factors=np.repeat(factors, entry_count),
    )
    return ResultLayout(link_outputs, entry_players, terms)
