"""Sets of category codes, stored as bitsets: code c is bit `c % 32` of the set's word `c // 32`."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from skshap.utils.arrays import Array, compute_offsets

# Most libraries read codes as float32, which represents every integer up to this one exactly.
MAX_CODE = 2**24 - 1


def pack_codes(codes: Array, set_sizes: Array) -> tuple[Array, Array]:
    """Return `category_bounds` and `category_words` for the sets whose codes are concatenated in `codes`."""
    codes = np.asarray(codes, np.int64)
    if len(invalid_codes := codes[(codes < 0) | (codes > MAX_CODE)]):
        raise ValueError(f"Category codes must be between 0 and {MAX_CODE}, not {invalid_codes[0]}.")
    if set_sizes.min(initial=0) < 0 or set_sizes.sum(dtype=float) != len(codes):
        raise ValueError(f"The sizes of the category sets must be non-negative and sum to {len(codes)} codes.")
    set_indices = np.repeat(np.arange(len(set_sizes)), set_sizes)
    word_counts = np.zeros(len(set_sizes), np.int64)
    np.maximum.at(word_counts, set_indices, (codes >> 5) + 1)
    offsets = compute_offsets(word_counts)
    words = np.zeros(offsets[-1], np.uint32)
    np.bitwise_or.at(words, offsets[set_indices] + (codes >> 5), (1 << (codes & 31)).astype(np.uint32))
    return offsets, words


def pack_sets(sets: Sequence[Collection[int]]) -> tuple[Array, Array]:
    """Return `category_bounds` and `category_words` for a sequence of sets of codes."""
    codes = np.array([code for code_set in sets for code in code_set], np.int64)
    return pack_codes(codes, np.array([len(code_set) for code_set in sets], np.int64))


def unpack_codes(words: Array) -> Array:
    """Return the sorted codes of the set that is stored in `words`."""
    return np.flatnonzero(np.unpackbits(words.astype("<u4").view(np.uint8), bitorder="little"))
