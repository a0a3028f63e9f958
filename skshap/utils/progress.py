"""The progress bar, which is created only once a call has run long enough to need one."""

from __future__ import annotations

import sys
import time
from typing import Any

AUTO_DELAY_SECONDS = 2.0
SLOW_CALL_SECONDS = 60.0


def validate_progress(progress: Any) -> None:
    """Raise `ValueError` unless `progress` is "auto", True or False."""
    if not (isinstance(progress, bool) or (isinstance(progress, str) and progress == "auto")):
        raise ValueError(f"progress must be 'auto', True or False, not {progress!r}.")


class ProgressBar:
    """With `progress="auto"`, the bar appears after `AUTO_DELAY_SECONDS`, in a terminal or a notebook only.

    `slow_call_hint` is printed above the bar if `estimated_seconds` exceeds `SLOW_CALL_SECONDS`.
    """

    def __init__(
        self, progress: bool | str, row_count: int, estimated_seconds: float = 0.0, slow_call_hint: str = ""
    ) -> None:
        is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._is_enabled = is_interactive if progress == "auto" else bool(progress)
        self._start_time = time.monotonic() + (AUTO_DELAY_SECONDS if progress == "auto" else 0)
        self._row_count = row_count
        self._hint = slow_call_hint if estimated_seconds > SLOW_CALL_SECONDS else ""
        self._bar: Any = None

    def update(self, completed_rows: float) -> None:
        """Set the total number of completed rows."""
        if self._bar is None and self._is_enabled and time.monotonic() >= self._start_time:
            from tqdm.auto import tqdm

            if self._hint:
                tqdm.write(self._hint, file=sys.stderr)
            self._bar = tqdm(total=self._row_count, initial=int(completed_rows), unit="row", desc="Explaining")
        if self._bar is not None:
            self._bar.update(int(completed_rows) - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
