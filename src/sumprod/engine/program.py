"""The flat program that kernels run."""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Integers
from sumprod.jit import kernel

ADD, CONSTANT, ATOM, LOOKUP = range(4)  # the kinds of step


class Program(NamedTuple):
    """Steps in the order they run; each fills one slot, and the last is the root.

    - ADD: a sum of terms, each a weight times a product of operands. Products, sums and small tables are all this.
    - CONSTANT: the same, over no variable.
    - ATOM: the value of an atom.
    - LOOKUP: a large table over the channel that starts at its atom. Its one term points to the table's first entry.
    """

    kind: Integers  # by step
    slot: Integers
    atom: Integers
    term_start: Integers  # by step, and one more
    term_weight: Integers  # by term: a position among the weights, which are the parameters followed by a 1
    operand_start: Integers  # by term, and one more
    operand: Integers  # slots
    atom_channel: Integers  # by atom
    channel_start: Integers  # by channel, and one more


@kernel
def drop_unused(program: Program, root: int) -> tuple[int, int, int]:
    """Move the steps that the root needs to the front. Return the numbers of steps, terms and operands left."""
    p = program
    used = np.zeros(root + 1, np.bool_)
    used[root] = True
    for step in range(root, -1, -1):
        if used[step]:
            for operand in range(p.operand_start[p.term_start[step]], p.operand_start[p.term_start[step + 1]]):
                used[p.operand[operand]] = True
    steps = terms = operands = 0
    for step in range(root + 1):
        if used[step]:
            first_term, last_term = p.term_start[step], p.term_start[step + 1]
            p.slot[step], p.kind[steps], p.atom[steps], p.term_start[steps] = steps, p.kind[step], p.atom[step], terms
            for term in range(first_term, last_term):
                first, last = p.operand_start[term], p.operand_start[term + 1]
                p.term_weight[terms], p.operand_start[terms] = p.term_weight[term], operands
                for operand in range(first, last):
                    p.operand[operands] = p.slot[p.operand[operand]]
                    operands += 1
                terms += 1
            steps += 1
    p.term_start[steps], p.operand_start[terms] = terms, operands
    for step in range(steps):
        p.slot[step] = step
    return steps, terms, operands


@kernel
def _reuse_slots(program: Program) -> tuple[Integers, Integers]:
    p = program
    slots, operands = np.full(len(p.kind), len(p.kind), np.uint32), np.empty_like(p.operand)
    free = np.empty(len(p.kind), np.uint32)
    slots[-1], slot_count, free_count = 0, 1, 0
    # Going backward, a value takes a slot at its last use and gives it up at the step that makes it.
    for step in range(len(p.kind) - 1, -1, -1):
        free[free_count] = slots[step]
        free_count += 1
        for operand in range(p.operand_start[p.term_start[step]], p.operand_start[p.term_start[step + 1]]):
            source = p.operand[operand]
            if slots[source] == len(p.kind):
                if free_count:
                    free_count -= 1
                    slots[source] = free[free_count]
                else:
                    slots[source] = slot_count
                    slot_count += 1
            operands[operand] = slots[source]
    return slots, operands


def with_reused_slots(program: Program) -> Program:
    """Return a program for the upward pass alone, whose values share few enough slots to stay in the cache."""
    slots, operands = _reuse_slots(program)
    return program._replace(slot=slots, operand=operands)
