"""The flat program that kernels run."""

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


@kernel
def drop_unused(program: Program, root: int) -> tuple[int, int, int]:
    """Move the steps that the root needs to the front. Return the numbers of steps, terms and operands left."""
    p = program
    used = np.zeros(root + 1, np.uint8)
    used[root] = True
    for step in range(root, -1, -1):
        if used[step]:
            if p.kind[step] == ROW:
                used[step - 1] = True
            for operand in range(p.operand_start[p.term_start[step]], p.operand_start[p.term_start[step + 1]]):
                used[p.operand[operand]] = True
    steps = terms = operands = 0
    for step in range(root + 1):
        if used[step]:
            first_term, last_term = p.term_start[step], p.term_start[step + 1]
            p.slot[step], p.term_start[steps] = steps, terms
            p.kind[steps], p.detail[steps] = p.kind[step], p.detail[step]
            for term in range(first_term, last_term):
                first, last = p.operand_start[term], p.operand_start[term + 1]
                p.term_weight[terms], p.operand_start[terms] = p.term_weight[term], operands
                for operand in range(first, last):
                    p.operand[operands] = p.slot[p.operand[operand]]
                    if len(p.table):
                        p.table[operands, 0], p.table[operands, 1] = p.table[operand, 0], p.table[operand, 1]
                    operands += 1
                terms += 1
            steps += 1
    p.term_start[steps], p.operand_start[terms] = terms, operands
    for step in range(steps):
        p.slot[step] = step
    return steps, terms, operands


@kernel
def _reuse_slots(p: Program, slots: Integers, operands: Integers, free: Integers) -> None:
    slots[-1], slot_count, free_count = 1, 2, 0
    # Going backward, a value takes a slot at its last use and gives it up at the step that makes it. Slot 0 receives
    # the outputs of matrices that nothing uses.
    for step in range(len(p.kind) - 1, -1, -1):
        free[free_count] = slots[step]
        free_count += slots[step] > 0
        for operand in range(p.operand_start[p.term_start[step]], p.operand_start[p.term_start[step + 1]]):
            source = p.operand[operand]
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
    slots, operands = np.zeros_like(program.slot), np.empty_like(program.operand)
    _reuse_slots(program, slots, operands, np.empty(len(slots) + 1, np.uint32))
    return program._replace(slot=slots, operand=operands)
