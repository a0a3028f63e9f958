"""Traces each column that fitted transformers produce back to the input column it is computed from.

Only steps whose structure is known are traced. Each output of any other step becomes a source of its own, so that an
unknown step is never attributed to the wrong input.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from skshap.adapters.wrappers.structure import OUTSIDE_ROW, Branches, Chain, ColumnMap, StepStructure


@dataclass(frozen=True, eq=False)
class ColumnSource:
    """An input column, or a column that no single input column determines. Sources compare by identity.

    Attributes:
        name: The name of the column.
        input_indices: The input columns that it may depend on.
        untraced_step: The class name of the step that computes it; None for an input column.
    """

    name: str
    input_indices: frozenset[int]
    untraced_step: str | None = None


class TableShape(NamedTuple):
    """The column count and the column names of an intermediate table. Each is None if it is unknown."""

    column_count: int | None = None
    names: Sequence[str] | None = None


class UnknownColumnCountError(Exception):
    """Neither the sources nor the number of a step's output columns are known. The argument is its class name."""


def _trace_step(
    structure: StepStructure, sources: list[ColumnSource], input_names: Sequence[str] | None, output: TableShape
) -> list[ColumnSource]:
    """Return the source of each column that a step produces from columns with these `sources` and `input_names`."""
    if output.column_count == 0:
        return []
    traced = None
    with contextlib.suppress(UnknownColumnCountError):
        traced = _trace_known_step(structure, sources, input_names, output)
    if traced is not None and output.column_count in (None, len(traced)):
        return traced
    if isinstance(structure, ColumnMap) and structure.is_declared and traced is not None:
        raise ValueError(
            f"get_input_columns of {type(structure.step).__name__} gives {len(traced)} entries, but the step has "
            f"{output.column_count} output columns."
        )
    is_single_source = len(set(sources)) == 1  # All outputs are then computed from that source.
    if is_single_source and output.column_count is not None:
        return sources[:1] * output.column_count
    names = _list_output_names(structure, sources, output)
    if is_single_source:
        return sources[:1] * len(names)
    input_indices = _merge_input_indices(sources)
    return [ColumnSource(name, input_indices, type(structure.step).__name__) for name in names]


def trace_chain(
    chain: StepStructure, sources: list[ColumnSource], names: Sequence[str] | None, output: TableShape
) -> list[ColumnSource]:
    """Return the source of each output of `chain`, whose input has these `sources` and `names`."""
    for step, next_step in itertools.pairwise(chain.children):
        table = TableShape(next_step.input_count, next_step.input_names)
        sources = _trace_step(step, sources, names, table)
        if table.names is not None or not next_step.frame_library:
            names = table.names
        else:  # The next step selects columns by name, without storing those of its input.
            is_identity = isinstance(step, ColumnMap) and step.keeps_inputs and not step.inputs
            names = step.get_output_names(names) or (names if is_identity else None)
    return _trace_step(chain.children[-1], sources, names, output)


def _trace_known_step(
    structure: StepStructure, sources: list[ColumnSource], input_names: Sequence[str] | None, output: TableShape
) -> list[ColumnSource] | None:
    """Return the sources of the outputs of a step, or None if its structure is unknown or does not fit its input."""
    if isinstance(structure, Chain):
        return trace_chain(structure, sources, input_names, output)
    if structure.input_count not in (None, len(sources)):
        return None
    input_names = structure.input_names or input_names
    if input_names is not None and len(input_names) != len(sources):
        input_names = None
    if isinstance(structure, Branches):
        return _trace_branches(structure, sources, input_names)
    if isinstance(structure, ColumnMap) and sources:
        return _trace_column_map(structure, sources, input_names, output)
    return None


def _trace_branches(
    structure: Branches, sources: list[ColumnSource], input_names: Sequence[str] | None
) -> list[ColumnSource] | None:
    traced = []
    for child, indices, output_count in structure.branches:
        if indices is not None and not sources:
            return None
        child_sources = sources if indices is None else [sources[index] for index in indices]
        child_names = input_names if indices is None or not input_names else [input_names[index] for index in indices]
        traced += _trace_step(child, child_sources, child_names, TableShape(output_count))
    return traced if structure.output_order is None else [traced[index] for index in structure.output_order]


def _trace_column_map(
    structure: ColumnMap, sources: list[ColumnSource], input_names: Sequence[str] | None, output: TableShape
) -> list[ColumnSource] | None:
    traced = list(sources) if structure.keeps_inputs else []
    if not structure.inputs:
        return traced
    source_by_key: dict[int | str, ColumnSource] = dict(enumerate(sources))
    if input_names and len(set(input_names)) == len(sources):
        source_by_key.update(zip(input_names, sources, strict=True))
    output = TableShape(len(traced) + len(structure.inputs), output.names)
    get_names = functools.cache(lambda: _list_output_names(structure, sources, output))
    for entry in structure.inputs:
        if entry in source_by_key:
            traced.append(source_by_key[entry])
            continue
        keys = set(entry) if isinstance(entry, tuple) else {entry}
        if unknown_keys := [key for key in keys if key not in source_by_key and key != OUTSIDE_ROW]:
            if structure.is_declared and (input_names or isinstance(unknown_keys[0], int)):
                raise ValueError(
                    f"get_input_columns of {type(structure.step).__name__} gives the column {unknown_keys[0]!r}, which "
                    f"is not one of the step's {len(sources)} input columns."
                )
            return None
        factors = list({source_by_key[key] for key in keys - {OUTSIDE_ROW}})
        if len(factors) > 1 or OUTSIDE_ROW in keys:
            name = get_names()[len(traced)]
            traced.append(ColumnSource(name, _merge_input_indices(factors), type(structure.step).__name__))
        else:  # A column without inputs is constant, so no tree splits on it, and any source will do.
            traced.append((factors or sources)[0])
    return traced


def _merge_input_indices(sources: list[ColumnSource]) -> frozenset[int]:
    return frozenset().union(*{source.input_indices for source in sources})


def _list_output_names(structure: StepStructure, sources: list[ColumnSource], output: TableShape) -> Sequence[str]:
    """Return the step's own output names, or else those of `output`, or else its class name with a number."""
    class_name = type(structure.step).__name__
    names = structure.get_output_names([source.name for source in sources] or None) or output.names
    if names is not None and output.column_count in (None, len(names)):
        return names
    if output.column_count is None:
        raise UnknownColumnCountError(class_name)
    return [f"{class_name.lower()}{index}" for index in range(output.column_count)]
