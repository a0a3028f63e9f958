"""Samples the rows that a call reads, in the form in which its kernels receive them."""

from __future__ import annotations

import time
from collections.abc import Callable

import numpy as np

from skshap.inputs.reader import DelegatingReader, RowReader, compute_batch_rows, move_to_host
from skshap.utils.arrays import AnyArray, Array

_SAMPLE_ROWS = 32
_MAX_PENDING_BATCHES = 64


class SamplingReader(DelegatingReader):
    """Passes on the batches of another reader, and gives a sample of the rows of each to `verify`.

    Args:
        verify: Takes row indices and the host matrix of those rows, and raises if they are wrong.
        is_required: Whether `finish` is certain to be called, so that a long job may as well fail at its start.
        samples_every_row: Whether the sample is the whole table.

    Attributes:
        verify_seconds: The duration of the latest verification; None if there was none.
    """

    def __init__(
        self, reader: RowReader, verify: Callable[[Array, Array], None], is_required: bool, samples_every_row: bool
    ) -> None:
        super().__init__(reader)
        self._verify = verify
        self._is_required = is_required
        self._samples_every_row = samples_every_row
        # The latest batch is sampled only when the next is read, so a short call that is not checked copies nothing.
        self._latest_batch: tuple[int, AnyArray] | None = None
        self._samples: list[tuple[Array, AnyArray]] = []
        self.verify_seconds: float | None = None

    def read(self, start: int, stop: int) -> AnyArray:
        if self._latest_batch is not None:
            is_first_batch = self._latest_batch[0] == 0
            self._sample_latest_batch()
            # A long job fails at its start, and the samples of a job with many batches do not pile up.
            if (
                (is_first_batch and self._is_required)
                or self._samples_every_row
                or len(self._samples) > _MAX_PENDING_BATCHES
            ):
                self._verify_samples()
        matrix = self._reader.read(start, stop)
        self._latest_batch = (start, matrix)
        return matrix

    def notify_all_read(self) -> None:
        if self._is_required:
            self.finish()

    def finish(self) -> None:
        """Verify the remaining samples."""
        if self._latest_batch is not None:
            self._sample_latest_batch()
            self._verify_samples()

    def _sample_latest_batch(self) -> None:
        """Keep evenly spaced rows, the last included, and for a required check the first NaN of each column."""
        start, matrix = self._latest_batch  # type: ignore[misc]
        self._latest_batch = None
        if self._samples_every_row:
            self._samples.append((start + np.arange(len(matrix)), matrix))
            return
        sample_count = min(_SAMPLE_ROWS, compute_batch_rows(self.column_count)) * len(matrix) // self.row_count + 1
        rows = np.linspace(len(matrix) - 1, 0, sample_count).astype(np.intp)
        if self._is_required and start == 0 and self.device is None:
            # A label that was not recognised becomes NaN, however rare it is.
            missing_rows = np.unique(np.isnan(matrix).argmax(axis=0))
            rows = np.concatenate([rows, missing_rows[-sample_count:]])
        rows = np.unique(rows)
        self._samples.append((start + rows, matrix[rows]))

    def _verify_samples(self) -> None:
        start_time = time.perf_counter()
        row_indices = np.concatenate([indices for indices, _ in self._samples])
        matrix = np.concatenate([move_to_host(rows, self.rules) for _, rows in self._samples])
        self._samples.clear()
        step = compute_batch_rows(self.column_count)
        for first in range(0, len(matrix), step):
            span = slice(first, first + step)
            self._verify(row_indices[span], matrix[span])
        self.verify_seconds = time.perf_counter() - start_time
