"""The players of the game, which are the columns that values are reported for, and how a user refers to them."""

from __future__ import annotations

import functools
import reprlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from skshap.adapters.converted_model import ConvertedModel
from skshap.adapters.wrappers.lineage_check import check_lineage, is_check_due
from skshap.adapters.wrappers.preprocessing import Player
from skshap.explainers.options import FeatureGroups, is_integer, reject_value
from skshap.explainers.readers import create_model_reader
from skshap.explainers.schema import TableColumns
from skshap.inputs import RowReader
from skshap.inputs.names import format_label
from skshap.utils.arrays import Array


class UnknownColumnError(ValueError):
    """A key in `feature_groups` or `pairs` matches no column."""


class PlayerLookup:
    """Finds a player by its column's label, by its name, or else by its index."""

    def __init__(
        self, players: Sequence[Player], labels: Sequence[Hashable] | None, normalize_name: Callable[[str], str]
    ) -> None:
        self.player_count = len(players)
        self.has_labels = labels is not None
        self.normalize_name = normalize_name
        self.index_by_name = {normalize_name(player.name): index for index, player in enumerate(players)}
        self.index_by_name |= {player.name: index for index, player in enumerate(players)}
        self.index_by_label = {
            labels[player.input_index]: index
            for index, player in enumerate(players)
            if labels and player.input_index is not None
        }

    def find_index(self, key: Any, parameter: str) -> int:
        """Return the index of the player that `key`, an element of `parameter`, refers to."""
        if isinstance(key, str):
            for name in (key, self.normalize_name(key)):
                if name in self.index_by_name:
                    return self.index_by_name[name]
        if self.is_label(key):
            return self.index_by_label[key]
        if not is_integer(key):
            raise UnknownColumnError(f"{parameter} names the unknown column {reprlib.repr(key)}.")
        # A model that was fitted on integer labels stores them as text.
        if not self.has_labels and str(key) in self.index_by_name:
            return self.index_by_name[str(key)]
        if not 0 <= key < self.player_count:
            raise UnknownColumnError(
                f"{parameter} names column {key}, which is out of range for {self.player_count} columns."
            )
        return int(key)

    def is_label(self, key: Any) -> bool:
        try:
            # True equals 1, but a Boolean mask is not a list of labels.
            return not isinstance(key, bool | np.bool_) and key in self.index_by_label
        except TypeError:  # The key is not hashable.
            return False


def find_feature_indices(names: Sequence[str], keys: Iterable[Any], parameter: str) -> list[int]:
    """Return the index in `names` of each of `keys`, which are the names, labels or indices given as `parameter`."""
    lookup = PlayerLookup([Player(name, (index,), index) for index, name in enumerate(names)], None, str)
    return [lookup.find_index(format_label(key) if isinstance(key, tuple) else key, parameter) for key in keys]


def list_players(model: ConvertedModel, columns: TableColumns, feature_groups: FeatureGroups) -> list[Player]:
    """Return the players of `model` for a table with `columns`, with each of `feature_groups` merged into one."""
    rules = model.paths.inputs
    names = columns.list_names()
    if model.preprocessing is None:
        players = [Player(name, (index,), index) for index, name in enumerate(names)]
    elif feature_groups is None:
        players = model.preprocessing.list_feature_players(rules, names)
    else:
        players = model.preprocessing.trace_players(rules, names)
    if not isinstance(feature_groups, Mapping):
        return players
    lookup = PlayerLookup(players, columns.labels, rules.name_matcher.normalize_name)
    return _merge_groups(players, feature_groups, lookup)


def _merge_groups(players: list[Player], feature_groups: Mapping[Any, Any], lookup: PlayerLookup) -> list[Player]:
    """Replace the members of each group by one player, at the index of its first member."""
    group_by_member: dict[int, Any] = {}
    merged_by_index: dict[int, Player] = {}
    for name, keys in feature_groups.items():
        is_one_key = not isinstance(keys, list | tuple) or lookup.is_label(keys)
        members = [lookup.find_index(key, "feature_groups") for key in ([keys] if is_one_key else keys)]
        if not members:
            raise ValueError(f"feature_groups has the empty group {name!r}.")
        for member in members:
            if member in group_by_member:
                raise ValueError(
                    f"feature_groups overlap: column {players[member].name!r} is in {group_by_member[member]!r} "
                    f"and in {name!r}."
                )
            group_by_member[member] = name
        feature_indices = tuple(index for member in members for index in players[member].feature_indices)
        input_index = players[members[0]].input_index if len(members) == 1 else None
        merged_by_index[min(members)] = Player(str(name), feature_indices, input_index)
    ungrouped_names = {player.name for index, player in enumerate(players) if index not in group_by_member}
    for group in merged_by_index.values():
        if group.name in ungrouped_names:
            raise ValueError(f"feature_groups has a group named {group.name!r}, as is a column outside every group.")
    return [
        merged_by_index.get(index, player)
        for index, player in enumerate(players)
        if index in merged_by_index or index not in group_by_member
    ]


def map_features_to_players(players: Sequence[Player], feature_count: int) -> Array:
    """Return the player index of each of the model's features."""
    player_by_feature = {feature: index for index, player in enumerate(players) for feature in player.feature_indices}
    return np.array([player_by_feature[feature] for feature in range(feature_count)], np.int64)


def resolve_pairs(pairs: Any, lookup: PlayerLookup, grouped_labels: Iterable[Hashable]) -> tuple[tuple[int, int], ...]:
    """Return `pairs` as player indices. `grouped_labels` are the labels of the columns that are part of a group."""
    if isinstance(pairs, str) or not isinstance(pairs, Iterable):
        reject_value("pairs", "a list of (column, column)", pairs)
    grouped_integers = set(filter(is_integer, grouped_labels))
    index_pairs = []
    for pair in pairs:
        if isinstance(pair, str) or not hasattr(pair, "__len__") or len(pair) != 2:
            raise ValueError(f"pairs must be a list of (column, column), but it holds {reprlib.repr(pair)}.")
        for key in pair:
            if is_integer(key) and key in grouped_integers:
                raise ValueError(f"pairs names the column labelled {key}, which is part of a group. Name the group.")
        first, second = (lookup.find_index(key, "pairs") for key in pair)
        index_pairs.append((first, second))
    return tuple(index_pairs)


def check_model_lineage(model: ConvertedModel, reader: RowReader, columns: TableColumns) -> None:
    """Test the lineage of the steps that only declare one, on the rows of `reader`, unless enough rows were tested."""
    preprocessing = model.preprocessing
    if preprocessing is not None and preprocessing.checked_classes and is_check_due(preprocessing, reader):
        create_reader = functools.partial(create_model_reader, model, parameter=reader.parameter, names=None)
        check_lineage(preprocessing, list_players(model, columns, "auto"), reader, create_reader)
