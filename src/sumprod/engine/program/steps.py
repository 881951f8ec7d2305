"""The flat program that kernels run, and the passes that tidy it."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Integers
from sumprod.jit import kernel

ADD, CONSTANT, ATOM, CODES, MATRIX, ROW = range(6)  # the kinds of step

OVERREAD = 32  # entries past the end of the last table that blocked loops may read
SPARE = 8  # slots past the end of a vector that they may touch
# Weights are the parameters followed by these: zeros to read past the end, and the weight of unweighted terms.
WEIGHTS_TAIL = np.append(np.zeros(OVERREAD), 1.0)


class Program(NamedTuple):
    """Steps in the order they run; each fills one slot, and the last is the root.

    - ADD: a sum of terms, each a weight times a product of operands. Products, sums and tables are all this.
    - CONSTANT: the same, over no variable.
    - ATOM: the value of the atom `detail`.
    - CODES: the outcomes of the channel `detail`, for operands that look up a table.
    - MATRIX: the first output of the matrix that starts at weight `detail`, applied to this step's terms.
    - ROW: output number `detail` of the MATRIX step before it.
    """

    kind: Integers  # by step
    slot: Integers
    detail: Integers
    term_start: Integers  # by step, and one more
    term_weight: Integers  # by term: a position among the weights
    operand_start: Integers  # by term, and one more
    operand: Integers  # slots
    table: Integers  # by operand, or empty: the start and size of the table that it looks up; size 0 for none
    atom_channel: Integers  # by atom
    channel_start: Integers  # by channel, and one more


class Sizes(NamedTuple):
    """The lengths of a program's arrays."""

    steps: int
    terms: int
    operands: int


def blank(sizes: Sizes, atom_channel: Integers, channel_start: Integers, *, has_lookups: bool) -> Program:
    """Return a program of zeros. Its sizes may be generous, as memory that is never written is never committed."""
    arrays: dict[str, np.ndarray] = {
        name: np.zeros(shape, np.uint8 if name == "kind" else np.uint32)
        for name, shape in _shapes(sizes, has_lookups).items()
    }
    return Program(**arrays, atom_channel=atom_channel, channel_start=channel_start)


def cut_to_root(program: Program, root: int) -> None:
    """Shrink a program that `blank` made to the steps that a root needs, in place."""
    sizes = Sizes(*_drop_unused(program, root))
    for name, shape in _shapes(sizes, has_lookups=len(program.table) > 0).items():
        getattr(program, name).resize(shape, refcheck=False)


def _shapes(sizes: Sizes, has_lookups: bool) -> dict[str, int | tuple[int, int]]:
    return {
        "kind": sizes.steps,
        "slot": sizes.steps,
        "detail": sizes.steps,
        "term_start": sizes.steps + 1,
        "term_weight": sizes.terms,
        "operand_start": sizes.terms + 1,
        "operand": sizes.operands,
        "table": (sizes.operands if has_lookups else 0, 2),
    }


@kernel
def _drop_unused(program: Program, root: int) -> tuple[int, int, int]:
    """Move the steps that the root needs to the front. Return the numbers of steps, terms and operands left."""
    is_used = np.zeros(root + 1, np.uint8)
    is_used[root] = True
    for step in range(root, -1, -1):
        if is_used[step]:
            if program.kind[step] == ROW:
                is_used[step - 1] = True
            for operand in range(
                program.operand_start[program.term_start[step]], program.operand_start[program.term_start[step + 1]]
            ):
                is_used[program.operand[operand]] = True

    steps = terms = operands = 0  # that are kept so far; `slot` holds the new number of each old step
    for step in range(root + 1):
        if is_used[step]:
            first_term = program.term_start[step]
            stop_term = program.term_start[step + 1]
            program.slot[step] = steps
            program.term_start[steps] = terms
            program.kind[steps] = program.kind[step]
            program.detail[steps] = program.detail[step]
            for term in range(first_term, stop_term):
                first_operand = program.operand_start[term]
                stop_operand = program.operand_start[term + 1]
                program.term_weight[terms] = program.term_weight[term]
                program.operand_start[terms] = operands
                for operand in range(first_operand, stop_operand):
                    program.operand[operands] = program.slot[program.operand[operand]]
                    if len(program.table):
                        program.table[operands, 0] = program.table[operand, 0]
                        program.table[operands, 1] = program.table[operand, 1]
                    operands += 1
                terms += 1
            steps += 1
    program.term_start[steps] = terms
    program.operand_start[terms] = operands
    for step in range(steps):
        program.slot[step] = step
    return steps, terms, operands


@kernel
def _reuse_slots(program: Program, slots: Integers, operands: Integers, free: Integers) -> None:
    """Write the slot of each step and of each operand, as a linear-scan register allocator would."""
    slots[-1] = 1
    slot_count = 2
    free_count = 0
    # Going backward, a value takes a slot at its last use and gives it up at the step that makes it. Slot 0 receives
    # the outputs of matrices that nothing uses.
    for step in range(len(program.kind) - 1, -1, -1):
        free[free_count] = slots[step]
        free_count += slots[step] > 0
        for operand in range(
            program.operand_start[program.term_start[step]], program.operand_start[program.term_start[step + 1]]
        ):
            source = program.operand[operand]
            if not slots[source]:
                if free_count:
                    free_count -= 1
                    slots[source] = free[free_count]
                else:
                    slots[source] = slot_count
                    slot_count += 1
            operands[operand] = slots[source]


def with_reused_slots(program: Program) -> Program:
    """Return a program for the upward pass alone, whose values share few enough slots to stay in the cache."""
    slots = np.zeros_like(program.slot)
    operands = np.empty_like(program.operand)
    _reuse_slots(program, slots, operands, np.empty(len(slots) + 1, np.uint32))
    return program._replace(slot=slots, operand=operands)
