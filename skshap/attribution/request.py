"""`AttributionRequest`: what one call computes for each row."""

from __future__ import annotations

from typing import NamedTuple

from skshap.attribution.grid import DependenceGrid

VALUE_INDICES = ("shapley", "banzhaf")
INTERACTION_INDICES = (*VALUE_INDICES, "taylor")
DEFAULT_LINK_RTOL = 0.02


class LinkSettings(NamedTuple):
    """How to compute the Shapley values of a nonlinear output.

    Attributes:
        method: "exact" to enumerate, or "auto" to sample Shapley values where enumeration is slow. Interactions and
            Banzhaf values are always enumerated.
        rtol: The relative RMS error of a row's sampled values.
        seed: The seed of the samples.
    """

    method: str = "auto"
    rtol: float = DEFAULT_LINK_RTOL
    seed: int = 0


class AttributionRequest(NamedTuple):
    """A hashable description of one row's result. The engine caches plans under it.

    Attributes:
        tree_count: The number of leading trees to explain.
        output_indices: The outputs to return, each below `Engine.output_count`.
        player_count: The number of players in the result.
        index: One of `INTERACTION_INDICES`, "saabas", or "partial_dependence".
        dtype: The dtype of the result, "float64" or "float32".
        interactions: Whether to return interaction values.
        pairs: With `interactions`, the (player, player) entries to return instead of the whole matrix.
        link_settings: None if the output is linear in the margins, or if the margins' values are rescaled to it.
        has_errors: Whether the result has a leading axis with the values and their standard errors.
        grid: For "partial_dependence", the points at which the output is evaluated.
    """

    tree_count: int
    output_indices: tuple[int, ...]
    player_count: int
    index: str = "shapley"  # type: ignore[assignment]
    dtype: str = "float64"
    interactions: bool = False
    pairs: tuple[tuple[int, int], ...] | None = None
    link_settings: LinkSettings | None = None
    has_errors: bool = False
    grid: DependenceGrid | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """One row's shape: ([2,] players[, players], outputs), ([2,] pairs, outputs) or (points, outputs)."""
        if self.grid is not None:
            return self.grid.point_count, len(self.output_indices)
        shape: tuple[int, ...] = self.player_count if self.pairs is None else len(self.pairs), len(self.output_indices)
        if self.interactions and self.pairs is None:
            shape = self.player_count, *shape
        return (2, *shape) if self.has_errors else shape

    @property
    def is_additive(self) -> bool:
        """Whether a row's result sums to the model's output minus the base value."""
        return self.index != "banzhaf" and self.pairs is None and self.grid is None
