"""`DependenceGrid`: the values to which partial dependence sets each player."""

from __future__ import annotations

from dataclasses import dataclass

from skshap.utils.arrays import Array


@dataclass(frozen=True, eq=False)
class DependenceGrid:
    """The grid points of all players. A result lists those of player 0, then those of player 1, and so on.

    Attributes:
        matrix: A host matrix from a `RowReader`. Row i has point i of each player in the columns of that player.
        point_counts: (players,) The number of points of each player, which may be zero.
    """

    matrix: Array
    point_counts: Array

    @property
    def point_count(self) -> int:
        return int(self.point_counts.sum())
