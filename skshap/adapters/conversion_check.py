"""Compares a conversion with the library's own prediction, on probe rows that are built from the splits."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from skshap.errors import SelfCheckError
from skshap.inputs import InputRules
from skshap.paths import TreePaths
from skshap.utils.arrays import Array, floor_to_float32

_MAX_PROBE_ROWS = 48
_MIN_PROBE_ROWS = 8
_MAX_PROBE_CELLS = 2**19


def compute_margin_tolerance(paths: TreePaths, precision: float) -> Array:
    """Return, per output, the rounding error that a library with this relative `precision` may have in a margin."""
    # A link's offset is rounded on the scale of the prediction, even where the margin is near zero.
    return precision * np.sqrt(paths.n_trees + 4) * (paths.output_magnitude + (paths.output.link != "identity"))


def check_conversion(
    paths: TreePaths, raw_predict: Callable[[Array], Array | None], precision: float, class_name: str
) -> bool:
    """Raise `SelfCheckError` unless `paths` reproduces `raw_predict` on probe rows. Return whether that predicts."""
    probes = build_probe_rows(paths)
    expected = raw_predict(probes)
    if expected is None:
        return False
    expected = np.reshape(expected, (len(probes), -1))
    actual = paths.predict(probes).reshape(len(probes), -1)
    if actual.shape != expected.shape:
        problem = f"has {actual.shape[1]} outputs where the model has {expected.shape[1]}"
    elif not (np.abs(actual - expected) <= compute_margin_tolerance(paths, precision)).all():
        problem = f"differs from the model's own prediction by up to {np.abs(actual - expected).max():.3g}"
    else:
        return True
    raise SelfCheckError(
        f"The converted {class_name} {problem}, so its explanation would be wrong. Either a subclass overrides the "
        "prediction, or the library's format has changed: then upgrade skshap, or report the library's version."
    )


def build_probe_rows(paths: TreePaths) -> Array:
    """Return rows of values on and beside the thresholds, zeros, missing values, and seen and unseen categories."""
    rules = paths.inputs
    rng = np.random.default_rng(0)
    row_count = min(_MAX_PROBE_ROWS, max(_MIN_PROBE_ROWS, _MAX_PROBE_CELLS // max(paths.n_features, 1)))
    probes = np.zeros((row_count, paths.n_features))
    if len(paths.used_features):
        nodes = rng.integers(len(paths.left), size=min(6 * row_count * len(paths.used_features), 2**16))
        nodes = nodes[paths.reachable[nodes] & (paths.left[nodes] >= 0)]
        # Several splits are drawn for most cells, and the last one is kept.
        cell_nodes = np.full(probes.shape, -1)
        cell_nodes[np.arange(len(nodes)) % row_count, paths.feature[nodes]] = nodes
        is_filled = cell_nodes >= 0
        probes[is_filled] = _draw_split_values(paths, cell_nodes[is_filled], rng)
    probes = np.ascontiguousarray(probes[:, : rules.n_features])  # The library computes the derived features.
    return _fill_labels(probes, rules, rng) if rules.arrays_hold_labels and rules.label_encoders else probes


def _draw_split_values(paths: TreePaths, nodes: Array, rng: np.random.Generator) -> Array:
    """Return one value for each of the splits `nodes`."""
    rules = paths.inputs
    thresholds = paths.threshold[nodes].clip(-1e38, 1e38)
    if rules.dtype == "float32":
        thresholds = floor_to_float32(thresholds)
    successors = np.nextafter(thresholds, thresholds.dtype.type(np.inf))
    values = np.where(rng.random(len(nodes)) < 0.5, thresholds, successors).astype(np.float64)
    set_indices = paths.category_set[nodes]
    if (is_categorical := set_indices >= 0).any():
        code_limits = 32 * np.diff(paths.category_bounds)[set_indices[is_categorical]] + 2
        # The uniform draw is cubed because most codes are small.
        values[is_categorical] = np.floor(rng.random(len(code_limits)) ** 3 * code_limits)
    draws = rng.random(len(nodes))
    values[draws < 0.05] = 0
    if rules.allow_nan:
        values[draws > 0.9] = np.nan
    if rules.missing_value is not None and np.isfinite(rules.missing_value):
        values[draws > 0.95] = rules.missing_value
    return values


def _fill_labels(probes: Array, rules: InputRules, rng: np.random.Generator) -> Array:
    """Return `probes` with labels in the categorical columns, as objects unless float64 holds every label."""
    labels_by_column = {column: encoder.list_probe_labels() for column, encoder in rules.label_encoders.items()}
    every_label = (label for labels in labels_by_column.values() for label in labels)
    if not all(isinstance(label, float) or (isinstance(label, int) and abs(label) <= 2**24) for label in every_label):
        probes = probes.astype(object)
    for column, labels in labels_by_column.items():
        probes[:, column] = np.fromiter(labels, object)[rng.integers(len(labels), size=len(probes))]
    return probes
