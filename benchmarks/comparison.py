"""Times skshap against the fastest peer that returns the same values."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from benchmarks.tables import format_milliseconds, print_header, print_row
from benchmarks.timing import MIN_COLD_SAMPLE_SECONDS, Call, time_call, time_interleaved
from skshap import TreeShapExplainer

# Takes the rows, does the setup that is not timed, and returns the call to time.
type BenchmarkFactory = Callable[[Any], Call]

# The maximum `compute_difference` of a peer that counts as correct. XGBoost and Woodelf accumulate in float32.
_MAX_DIFFERENCE = 1e-4

create_explainer = functools.partial(TreeShapExplainer, device="cpu", n_jobs=1)


def benchmark_function(function: Callable[[Any], Any]) -> BenchmarkFactory:
    """Return the benchmark of `function(X)`."""
    return lambda X: functools.partial(function, X)


def benchmark_construction(
    model: Any, background: Any = None, method: str = "shap_values", **options: Any
) -> BenchmarkFactory:
    """Return the benchmark that constructs a skshap explainer and calls its `method` once."""
    return benchmark_function(lambda X: getattr(create_explainer(model, background, **options), method)(X))


def compute_difference(actual: Any, expected: Any) -> float:
    """Return the maximum absolute difference over all rows, relative to the largest absolute expected value."""
    actual = actual.get() if hasattr(actual, "get") else actual
    return float(np.abs(actual - expected.reshape(actual.shape)).max() / np.abs(expected).max())


def print_comparison_header(title: str) -> None:
    print_header(title, "Work", "Rows", "skshap, ms", "Peer", "Peer, ms", "Ratio")


def run_comparison(label: Any, subject: BenchmarkFactory, peers: Mapping[str, BenchmarkFactory], X: Any) -> None:
    """Print one row of a comparison table. Every peer runs once on all of `X`, and the fastest correct one again."""
    subject_call = subject(X)
    subject_call()  # A prepared explainer may select another algorithm after its first call.
    actual = subject_call()
    peer_calls = {name: peer(X) for name, peer in peers.items()}
    durations = {}
    differences = {}
    for name, call in peer_calls.items():
        durations[name], expected = time_call(call)
        differences[name] = compute_difference(actual, expected)
        if durations[name] < MIN_COLD_SAMPLE_SECONDS:
            durations[name] = time_call(call).seconds

    correct_peers = [name for name in peers if differences[name] <= _MAX_DIFFERENCE]
    if not correct_peers:
        raise RuntimeError(f"{label}: no peer agrees with skshap. The relative differences are {differences}.")
    fastest = min(correct_peers, key=durations.__getitem__)
    peer_call = peer_calls[fastest]
    first_samples = {peer_call: durations[fastest]} if durations[fastest] >= MIN_COLD_SAMPLE_SECONDS else {}
    subject_seconds, peer_seconds = time_interleaved(subject_call, peer_call, first_samples=first_samples)

    print_row(
        label,
        X.shape[0],
        format_milliseconds(subject_seconds),
        fastest,
        format_milliseconds(peer_seconds),
        f"{peer_seconds / subject_seconds:.1f}x",
    )
