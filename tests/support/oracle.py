"""Attribution indices computed from their definitions, by enumerating all coalitions. Nothing here uses skshap.

`coalition_values` has shape (rows, coalitions) or (rows, coalitions, outputs). Coalition s contains player j if bit j
of s is set.
"""

from itertools import combinations
from math import comb

import numpy as np


def build_membership(player_count):
    """Return whether each coalition contains each player, of shape (coalitions, players)."""
    return (np.arange(2**player_count)[:, None] >> np.arange(player_count)) & 1 == 1


def _count_players(coalition_values):
    return coalition_values.shape[1].bit_length() - 1


def _encode_coalition(players):
    return sum(1 << player for player in players)


def _sum_weighted_derivatives(coalition_values, players, compute_weight):
    """Sum the discrete derivative in `players` over the coalitions without them, weighted by coalition size."""
    player_count = _count_players(coalition_values)
    coalitions = np.flatnonzero(np.arange(2**player_count) & _encode_coalition(players) == 0)
    derivatives = sum(
        (-1) ** (len(players) - size) * coalition_values[:, coalitions + _encode_coalition(subset)]
        for size in range(len(players) + 1)
        for subset in combinations(players, size)
    )
    weights = [compute_weight(size) for size in build_membership(player_count)[coalitions].sum(axis=1)]
    return np.tensordot(derivatives, np.array(weights), (1, 0))


def compute_values(coalition_values, index="shapley"):
    """Return the Shapley or Banzhaf values, of shape (rows, players, ...)."""
    player_count = _count_players(coalition_values)

    def compute_weight(size):
        return 0.5 ** (player_count - 1) if index == "banzhaf" else 1 / (player_count * comb(player_count - 1, size))

    values = [_sum_weighted_derivatives(coalition_values, [player], compute_weight) for player in range(player_count)]
    return np.stack(values, axis=1)


def compute_interactions(coalition_values, index="shapley"):
    """Return the matrices of shape (rows, players, players, ...), with half of a pair's index in each triangle."""
    player_count = _count_players(coalition_values)
    compute_weight = {
        "shapley": lambda size: 0.5 / ((player_count - 1) * comb(player_count - 2, size)),
        "taylor": lambda size: 1 / (player_count * comb(player_count - 1, size)),
        "banzhaf": lambda size: 0.5 ** (player_count - 1),
    }[index]
    players = np.arange(player_count)
    matrix = np.zeros((len(coalition_values), player_count, player_count, *coalition_values.shape[2:]))
    for i, j in combinations(range(player_count), 2):
        matrix[:, i, j] = matrix[:, j, i] = _sum_weighted_derivatives(coalition_values, [i, j], compute_weight)
    if index == "taylor":
        diagonal = coalition_values[:, 1 << players] - coalition_values[:, :1]
    else:
        diagonal = compute_values(coalition_values, index) - matrix.sum(axis=2)
    matrix[:, players, players] = diagonal
    return matrix


def compute_coalition_values(predict, X, background, weights=None, player_of=None):
    """Return the mean prediction with a coalition's columns taken from `X`, and the others from `background`.

    `player_of[j]` is the player of column j. By default each column is a player.
    """
    row_count, column_count = X.shape
    player_of = np.arange(column_count) if player_of is None else np.asarray(player_of)
    is_known = build_membership(player_of.max() + 1)[:, player_of]
    # The index of each entry's source row in the concatenation of `X` and `background`.
    source_rows = np.where(
        is_known[None, :, None],
        np.arange(row_count)[:, None, None, None],
        row_count + np.arange(len(background))[:, None],
    ).reshape(-1, column_count)
    if hasattr(X, "columns"):
        import pandas as pd

        all_rows = pd.concat([X, background], ignore_index=True)
        hybrid_rows = pd.DataFrame(
            {name: all_rows[name].array.take(source_rows[:, column]) for column, name in enumerate(all_rows)}
        )
    else:
        hybrid_rows = np.vstack([X, background])[source_rows, np.arange(column_count)]
    predictions = np.asarray(predict(hybrid_rows), np.float64)
    predictions = predictions.reshape(row_count, len(is_known), len(background), *predictions.shape[1:])
    return np.average(predictions, axis=2, weights=weights)


def assert_allclose(actual, expected, tolerance=1e-10):
    """Assert equal shapes, and values within `tolerance * max(1, max(abs(expected)))`."""
    actual = np.asarray(actual)
    expected = np.asarray(expected, np.float64)
    assert actual.shape == expected.shape
    assert np.isfinite(expected).all()
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * max(1.0, np.abs(expected).max(initial=0)))
