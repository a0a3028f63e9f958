"""`ExecutionOptions`: the resources that a call may use."""

from __future__ import annotations

import math
from typing import NamedTuple

from skshap.algorithms import cost_model
from skshap.utils.threads import resolve_thread_count


class ExecutionOptions(NamedTuple):
    """The explainer's parameters of the same names. They are passed with each call, and are never cached."""

    device: str = "auto"
    n_jobs: int | None = None
    progress: bool | str = "auto"

    def get_thread_count(self, estimated_seconds: float) -> int:
        """Return the number of threads for a call. Looking it up would take a large part of a very short call."""
        if estimated_seconds < cost_model.MAX_INLINE_SECONDS / 4:
            return 1
        # Threads start one after another, so n of them take n * the start time + the work / n.
        fastest_count = math.sqrt(min(estimated_seconds, 1e6) / cost_model.THREAD_START_SECONDS)
        return min(resolve_thread_count(self.n_jobs), max(round(fastest_count), 2))
