"""How a fitted step computes its output columns from its input columns, as plain data that can be pickled."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

# Among the inputs of a column, this stands for anything besides the row's own cells: other rows, or the frame's index.
OUTSIDE_ROW = -1

# An input column by index or by name, or a tuple of them.
type ColumnInputs = int | str | tuple[int | str, ...]
type Describe = Callable[[Any], StepStructure]


@dataclass(frozen=True, eq=False, kw_only=True)
class StepStructure:
    """A step whose lineage is unknown. The subclasses describe the other steps.

    Attributes:
        step: The fitted transformer.
        is_row_wise: Whether each output row is known to depend on its own input row alone, so that batches of rows may
            be transformed.
        is_thread_safe: False if `transform` is known to modify the step.
        sorts_rows: Whether the step sorts a frame by its index.
        dense_column_count: The column count of the dense table that the step creates by expanding its input.
        object_columns: The input columns that were fitted as objects, such as text.
        frame_library: "pandas" or "polars" if the step must receive rows that have names as a frame of that library.
        input_labels: The labels of the input columns, if the step does not store them as `feature_names_in_`.
    """

    step: Any = None
    is_row_wise: bool = False
    is_thread_safe: bool = True
    sorts_rows: bool = False
    dense_column_count: int = 0
    object_columns: Sequence[int] = ()
    frame_library: str | None = None
    input_labels: Sequence[Hashable] | None = None

    @property
    def children(self) -> Sequence[StepStructure]:
        return ()

    @property
    def input_names(self) -> tuple[str, ...] | None:
        labels = getattr(self.step, "feature_names_in_", self.input_labels)
        return None if labels is None else tuple(map(str, labels))

    @property
    def input_count(self) -> int | None:
        return getattr(self.step, "n_features_in_", None if self.input_labels is None else len(self.input_labels))

    def get_output_names(self, input_names: Sequence[str] | None) -> list[str] | None:
        """Return the names that the step gives its outputs for columns with `input_names`, or None if it has none."""
        needs_names = input_names and not hasattr(self.step, "feature_names_in_")
        try:
            return list(map(str, self.step.get_feature_names_out(input_names if needs_names else None)))
        except (AttributeError, TypeError, ValueError):
            return None

    def iter_nodes(self) -> Iterator[StepStructure]:
        """Yield this structure and all those inside it."""
        yield self
        for child in self.children:
            yield from child.iter_nodes()


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnMap(StepStructure):
    """A step that computes each output column from known input columns.

    Attributes:
        keeps_inputs: Whether the output starts with one column for each input column, computed from it alone.
        inputs: The inputs of each further output column.
        output_names: The names of those further columns, if `get_feature_names_out` does not give them reliably.
        is_declared: Whether a user has stated `inputs`, so that a mismatch with the step is an error.
    """

    keeps_inputs: bool = False
    inputs: Sequence[ColumnInputs] = ()
    output_names: Sequence[Hashable] | None = None
    is_declared: bool = False

    def get_output_names(self, input_names: Sequence[str] | None) -> list[str] | None:
        if self.output_names is None:
            return super().get_output_names(input_names)
        retained_names = (self.input_names or input_names) if self.keeps_inputs else ()
        return None if retained_names is None else [*retained_names, *map(str, self.output_names)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Chain(StepStructure):
    """One or more steps, each of which transforms the output of the one before it."""

    steps: Sequence[StepStructure]

    @property
    def children(self) -> Sequence[StepStructure]:
        return self.steps

    @property
    def input_names(self) -> tuple[str, ...] | None:
        return self.steps[0].input_names

    @property
    def input_count(self) -> int | None:
        return self.steps[0].input_count

    def get_output_names(self, input_names: Sequence[str] | None) -> list[str] | None:
        names = None
        for step in self.steps:
            input_names = names = step.get_output_names(input_names)
            if names is None:
                break
        return names


class Branch(NamedTuple):
    """A step that receives the columns `input_indices`, or all if that is None. `output_count` is None if unknown."""

    structure: StepStructure
    input_indices: Sequence[int] | None = None
    output_count: int | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Branches(StepStructure):
    """Steps whose outputs are concatenated. If given, `output_order` then selects the columns of the result."""

    branches: Sequence[Branch]
    output_order: Sequence[int] | None = None

    @property
    def children(self) -> Sequence[StepStructure]:
        return [branch.structure for branch in self.branches]


PASSTHROUGH = ColumnMap(keeps_inputs=True, output_names=(), is_row_wise=True)


def create_chain(steps: Sequence[StepStructure], pipeline: Any = None) -> StepStructure:
    """Return the structure of `steps` applied in order. `pipeline` is the step that holds them, if any."""
    if not steps:
        return PASSTHROUGH
    # A selection of columns reads any frame, and passes it on to a step that may need the library it was fitted on.
    libraries = [step.frame_library for step in steps]
    return Chain(
        step=pipeline,
        steps=steps,
        is_row_wise=all(step.is_row_wise for step in steps),
        dense_column_count=max(step.dense_column_count for step in steps),
        object_columns=steps[0].object_columns,
        frame_library="polars" if libraries[0] and "polars" in libraries else libraries[0],
    )


def create_branches(
    step: Any, branches: Sequence[Branch], *, is_dense: bool = True, output_order: Sequence[int] | None = None
) -> Branches:
    """Return the structure of a `step` that concatenates `branches`, as a dense table if `is_dense`."""
    children = [branch.structure for branch in branches]
    # The outputs of all branches are in memory together, and a dense result also expands the sparse ones.
    output_count = sum(branch.output_count or 0 for branch in branches) if is_dense else 0
    return Branches(
        step=step,
        branches=branches,
        output_order=output_order,
        is_row_wise=all(child.is_row_wise for child in children),
        dense_column_count=max(output_count, sum(child.dense_column_count for child in children)),
        object_columns=[
            index if input_indices is None else input_indices[index]
            for child, input_indices, _ in branches
            for index in child.object_columns
        ],
        frame_library=next((child.frame_library for child in children if child.frame_library), None),
    )


def repeat_inputs(inputs: Sequence[ColumnInputs], output_counts: int | Sequence[int]) -> list[ColumnInputs]:
    """Return the inputs of consecutive blocks of columns, where block i is computed from `inputs[i]`."""
    counts = [output_counts] * len(inputs) if isinstance(output_counts, int) else output_counts
    return [entry for entry, count in zip(inputs, counts, strict=True) for _ in range(count)]


def find_indices(labels: Sequence[Hashable], selected_labels: Sequence[Hashable]) -> list[int]:
    """Return the index in `labels` of each of `selected_labels`."""
    index_by_label = {label: index for index, label in enumerate(labels)}
    return [index_by_label[label] for label in selected_labels]
