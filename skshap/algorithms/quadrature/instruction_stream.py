"""The quadrature traversal as a flat list with one instruction per split access, which a GPU reads page by page."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from skshap.algorithms.quadrature.plan import QuadraturePlan
from skshap.algorithms.quadrature.schedule import (
    ENTER,
    ENTER_FORK,
    EXIT_FORK,
    EXIT_WITH_TERMINAL,
    TERMINAL_AND_LEAF,
    TWO_TERMINALS,
)
from skshap.compiler import CompiledEnsemble
from skshap.jit import inline_helper, kernel
from skshap.utils.arrays import Array

# Two kinds of instruction in addition to the kinds of step.
START_TREE = EXIT_FORK + 1  # Set D to the quadrature weights.
ENTER_SECOND_CHILD = EXIT_FORK + 2  # Compute D for a fork's second child. On a GPU that is faster than storing it.
# A step becomes an instruction for its split, followed by one for each terminal child.
# `record_offset` locates the split's coefficient record, in units of 16 bytes.
INSTRUCTION = np.dtype([(name, "u4") for name in ("kind", "stack_index", "split", "record_offset")], align=True)


class InstructionStream(NamedTuple):
    """The passes are reordered so that those with the same output and points are adjacent."""

    instructions: Array
    pass_offsets: Array  # (passes + 1,) The instructions of each pass.
    passes: Array
    pass_outputs: Array


def build_instruction_stream(ensemble: CompiledEnsemble, plan: QuadraturePlan) -> InstructionStream:
    outputs = ensemble.get_root_field("output")[plan.passes["tree"]]
    order = np.lexsort((plan.passes["first_point"], outputs))
    passes = plan.passes[order]
    instructions = np.empty(3 * int(ensemble.tree_sizes[passes["tree"]].sum()), INSTRUCTION)
    offsets = np.zeros(len(passes) + 1, np.int64)
    _list_instructions(
        ensemble.trees.nodes, passes, plan.steps, 16 // plan.coefficients.itemsize, instructions, offsets
    )
    return InstructionStream(instructions[: offsets[-1]], offsets, passes, outputs[order])


@inline_helper
def _append_instruction(
    instructions: Array, count: int, kind: int, stack_index: int, split: int, records: tuple[int, int]
) -> int:
    """Write an instruction at `count`, and return the new count. `records` is the pass's record offset and size."""
    instruction = instructions[count]
    instruction.kind = kind
    instruction.stack_index = stack_index
    instruction.split = split
    instruction.record_offset = records[0] + split * records[1]
    return count + 1


@kernel
def _list_instructions(
    nodes: Array, passes: Array, steps: Array, values_per_16_bytes: int, instructions: Array, pass_offsets: Array
) -> None:
    """Expand the steps of each pass into `instructions` (3 * splits of all passes,), and fill `pass_offsets`."""
    count = 0
    for pass_index in range(len(passes)):
        traversal = passes[pass_index]
        records = traversal.record_offset // values_per_16_bytes, traversal.record_size // values_per_16_bytes
        for position in range(traversal.first_step, traversal.stop_step):
            step = steps[position]
            kind = np.int64(step.kind)
            stack_index = np.int64(step.stack_index)
            split = np.int64(step.split)
            if kind in (ENTER, ENTER_FORK, TERMINAL_AND_LEAF, TWO_TERMINALS):
                parent = np.int64(nodes[split].parent)
                if parent < 0:
                    count = _append_instruction(instructions, count, np.int64(START_TREE), stack_index, split, records)
                elif stack_index & 1:
                    parent_index = np.int64(nodes[parent].stack_index)
                    count = _append_instruction(
                        instructions, count, np.int64(ENTER_SECOND_CHILD), parent_index, parent, records
                    )
            count = _append_instruction(instructions, count, kind, stack_index, split, records)
            if kind in (TERMINAL_AND_LEAF, TWO_TERMINALS):
                count = _append_instruction(instructions, count, kind, stack_index, split + 1, records)
            if kind in (TWO_TERMINALS, EXIT_WITH_TERMINAL):
                second_child = np.int64(step.second_child)
                count = _append_instruction(instructions, count, kind, stack_index, second_child, records)
        pass_offsets[pass_index + 1] = count
