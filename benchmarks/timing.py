"""Wall-clock timing. Every time is measured on all the rows that it is reported for."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

type Call = Callable[[], Any]

# A sample of a fast call is the median of the repetitions that fit in this time.
_SAMPLE_SECONDS = 0.05
# The first run of a peer is a sample if it takes this long, since no peer compiles and other start-up costs are small.
MIN_COLD_SAMPLE_SECONDS = 1.0
# A call that takes this long is timed once.
MAX_REPEATED_SECONDS = 3.0


class Timing(NamedTuple):
    seconds: float
    result: Any


def time_call(call: Call) -> Timing:
    start = time.perf_counter()
    result = call()
    return Timing(time.perf_counter() - start, result)


def _take_sample(call: Call) -> float:
    deadline = time.perf_counter() + _SAMPLE_SECONDS
    durations = [time_call(call).seconds]
    while time.perf_counter() < deadline:
        durations.append(time_call(call).seconds)
    return statistics.median(durations)


def time_interleaved(*calls: Call, round_count: int = 3, first_samples: dict[Call, float] | None = None) -> list[float]:
    """Return each call's median time over rounds that alternate between the calls, so that load affects all alike.

    The calls must be warm. `first_samples` holds times that are already measured, which count as the first round.
    """
    first_samples = first_samples or {}
    samples = [[first_samples[call] if call in first_samples else _take_sample(call)] for call in calls]
    for _ in range(round_count - 1):
        for call, call_samples in zip(calls, samples, strict=True):
            if call_samples[0] < MAX_REPEATED_SECONDS:
                call_samples.append(_take_sample(call))
    return [statistics.median(call_samples) for call_samples in samples]


def time_warm(*calls: Call, round_count: int = 3) -> list[float]:
    """Run each call once, to compile its kernels and fill its caches, and then return `time_interleaved`."""
    for call in calls:
        call()
    return time_interleaved(*calls, round_count=round_count)
