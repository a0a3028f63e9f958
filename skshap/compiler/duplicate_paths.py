"""Merges each leaf into the earliest tree that has the same path. Boosting with a low learning rate leaves many.

The leaf's value is added to every leaf below the end of that path in the earlier tree. The later tree keeps zeros,
whose subtrees are then pruned. Attributions are linear in the leaves, so they do not change; path-dependent ones also
require the two paths to have the same covers.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from skshap.compiler.source_trees import SourceTrees, get_source_trees
from skshap.jit import inline_helper, kernel
from skshap.jit.simd import get_scalar_pointer
from skshap.paths import TreePaths
from skshap.utils.arrays import Array, make_read_only

# With fewer duplicates than one per this many nodes, rewriting the trees costs more than it saves.
_MAX_NODES_PER_DUPLICATE = 16
# `earliest` is the first node with the same path as `node`, in the tree whose nodes start at `earliest_offset`.
# For a root it is ~output.
_PENDING_NODE = np.dtype([(name, "i8") for name in ("node", "earliest", "earliest_offset")])
# A hash table entry: the first split with some condition on some path. `next` is another entry in the same bucket.
_KEY_WORD_COUNT = 5
_KEY_PATH, _KEY_OPERAND, _KEY_FEATURE, _KEY_LEFT_COVER, _KEY_RIGHT_COVER = range(_KEY_WORD_COUNT)
_HASH_ENTRY = np.dtype([("key", "i8", (_KEY_WORD_COUNT,)), ("split", "i8"), ("node_offset", "i8"), ("next", "i8")])
# The kinds of operand. A set of up to 64 codes is identified by its bits, and a longer one by its index.
_THRESHOLD, _SHORT_SET, _LONG_SET = range(3)


class _SearchScratch(NamedTuple):
    buckets: Array  # The first entry of each bucket, or -1.
    entries: Array  # (splits + 1,) _HASH_ENTRY
    pending: Array  # (nodes of a tree,) _PENDING_NODE


def merge_duplicate_paths(paths: TreePaths, tree_count: int, *, match_covers: bool) -> TreePaths:
    """Return trees whose first `tree_count` compute the same function, or `paths` itself if few paths repeat."""
    tree_offsets = paths.tree_bounds[: tree_count + 1]
    node_count = int(tree_offsets[-1])
    source = get_source_trees(paths)._replace(
        tree_bounds=tree_offsets,
        threshold=paths.threshold.view(np.int64),
        cover=paths.cover[: node_count * match_covers].view(np.int64),
    )
    scratch = _SearchScratch(
        buckets=np.full(node_count // 16 + 64, -1),
        entries=np.empty(node_count // 2 + 1, _HASH_ENTRY),
        pending=np.empty(paths.max_tree_size, _PENDING_NODE),
    )
    leaves, targets = np.empty((2, node_count), np.int64)
    duplicate_count = _find_duplicate_leaves(source, scratch, leaves, targets)
    if duplicate_count * _MAX_NODES_PER_DUPLICATE <= node_count:
        return paths

    # A constant that all leaves of a tree share moves to the offset. It would cancel between trees and lose digits.
    constants = np.clip(0, *paths.tree_range[:, :tree_count])
    offset = paths.offset.copy()
    np.add.at(offset, paths.tree_output[:tree_count, None] + np.arange(constants.shape[1]), constants)
    value = paths.value.copy()
    value[:node_count] -= np.repeat(constants, np.diff(tree_offsets), axis=0)
    leaves, targets = leaves[:duplicate_count], targets[:duplicate_count]
    for column in value.T:
        increments = np.bincount(targets, column[leaves], len(column))
        column[leaves] = 0
        column += _propagate_to_leaves(increments, paths, tree_count)
    return replace(paths, value=make_read_only(value), offset=offset)


def _propagate_to_leaves(increments: Array, paths: TreePaths, tree_count: int) -> Array:
    """Add each node's increment to all of its descendants, in place."""
    node_offsets = paths.tree_bounds[:tree_count]
    nodes = node_offsets + paths.tree_root[:tree_count]
    while len(splits := np.flatnonzero(paths.left[nodes] >= 0)):
        parents = nodes[splits]
        node_offsets = np.tile(node_offsets[splits], 2)
        nodes = node_offsets + np.concatenate([paths.left[parents], paths.right[parents]])
        increments[nodes] += np.tile(increments[parents], 2)
    return increments


@inline_helper
def _write_key(source: SourceTrees, split: int, node_offset: int, earliest: int, key: Any) -> None:
    """Write the words that identify a split's path, condition and covers."""
    operand_kind = _THRESHOLD
    operand = source.threshold[split]
    set_index = source.category_set[split]
    if set_index >= 0:
        first_word = source.category_bounds[set_index]
        word_count = source.category_bounds[set_index + 1] - first_word
        operand_kind = _LONG_SET if word_count > 2 else _SHORT_SET
        operand = np.int64(set_index) if word_count > 2 else 0
        for word in range(word_count * (word_count <= 2)):
            operand |= np.int64(source.category_words[first_word + word]) << 32 * word
    key[_KEY_PATH] = earliest
    key[_KEY_OPERAND] = operand
    missing_flags = source.missing_left[split] << 1 | source.zero_missing[split]
    key[_KEY_FEATURE] = source.feature[split] << 4 | operand_kind << 2 | missing_flags
    key[_KEY_LEFT_COVER] = source.cover[node_offset + source.left[split]] if len(source.cover) else 0
    key[_KEY_RIGHT_COVER] = source.cover[node_offset + source.right[split]] if len(source.cover) else 0


@inline_helper
def _find_or_insert(buckets: Array, entries: Array, candidate: int) -> int:
    """Return the entry with the same key as `entries[candidate]`. If there is none, insert that and return -1."""
    key = get_scalar_pointer(entries[candidate].key)
    digest = np.uint64(0)
    for word in range(_KEY_WORD_COUNT):
        digest = (digest ^ digest >> np.uint64(32) ^ np.uint64(key[word])) * np.uint64(0x9E3779B97F4A7C15)
    bucket_index = (digest >> np.uint64(32)) % np.uint64(len(buckets))
    match = entries[candidate].next = buckets[bucket_index]
    while match >= 0:
        other_key = get_scalar_pointer(entries[match].key)
        difference = 0
        for word in range(_KEY_WORD_COUNT):
            difference |= key[word] ^ other_key[word]
        if not difference:
            return match
        match = entries[match].next
    buckets[bucket_index] = candidate
    return match


@kernel
def _find_duplicate_leaves(source: SourceTrees, scratch: _SearchScratch, leaves: Array, targets: Array) -> int:
    """List each leaf whose path an earlier tree has in `leaves`, and that tree's node in `targets`. Return the count.

    Both results are (nodes,). The thresholds and covers of `source` are viewed as int64. The search stops at a new
    split, and a later tree resumes it there, so trees that differ near the root cost almost nothing.
    """
    left, right = source.left, source.right
    entries, pending = scratch.entries, scratch.pending
    entry_count = duplicate_count = 0
    for tree in range(len(source.tree_bounds) - 1):
        tree_offset = source.tree_bounds[tree]
        pending[0].node = tree_offset + source.tree_root[tree]
        pending[0].earliest = ~source.tree_output[tree]
        pending_count = 1
        while pending_count:
            pending_count -= 1
            node = pending[pending_count].node
            earliest = pending[pending_count].earliest
            if left[node] < 0:
                leaves[duplicate_count] = node
                targets[duplicate_count] = earliest
                duplicate_count += earliest >= 0
                continue
            # The earliest node's own split is inserted before this node's split is looked up.
            is_earliest_split = earliest >= 0 and left[earliest] >= 0
            split = earliest if is_earliest_split else node
            node_offset = pending[pending_count].earliest_offset if is_earliest_split else tree_offset
            while True:
                candidate = entries[entry_count]
                candidate.split = split
                candidate.node_offset = node_offset
                _write_key(source, split, node_offset, earliest, get_scalar_pointer(candidate.key))
                match = _find_or_insert(scratch.buckets, entries, np.int64(entry_count))
                entry_count += match < 0
                if split == node:
                    break
                split = node
                node_offset = tree_offset
            if match >= 0:
                entry = entries[match]
                for children in (left, right):
                    child = pending[pending_count]
                    child.node = tree_offset + children[node]
                    child.earliest = entry.node_offset + children[entry.split]
                    child.earliest_offset = entry.node_offset
                    pending_count += 1
    return duplicate_count
