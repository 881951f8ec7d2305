"""Finding the sums that may take a maximum instead, so that the upward pass bounds the best value of some variables."""

import numpy as np

from sumprod.arrays import Flags, Integers
from sumprod.engine.program.steps import ADD, ATOM, Program
from sumprod.jit import kernel


def deciding_steps(program: Program, is_queried: Flags) -> Flags:
    """Return, by step, whether each term holds a different atom of one queried channel.

    The atoms of a queried channel must not overlap. Any one value of its variable then leaves at most one term.
    """
    decides, implied = np.zeros(len(program.kind), bool), np.full(len(program.kind), -1, np.int32)
    _find(program, is_queried, decides, implied, np.full(len(program.atom_channel), -1))
    return decides


@kernel(_nrt=False)
def _find(p: Program, is_queried: Flags, decides: Flags, implied: Integers, seen_in: Integers) -> None:
    """`implied` receives, for an atom and for a product, the last queried atom that it holds."""
    trial = 0
    for step in range(len(p.kind)):
        first, stop = np.int64(p.term_start[step]), np.int64(p.term_start[step + 1])
        if p.kind[step] == ATOM and is_queried[p.atom_channel[p.detail[step]]]:
            implied[step] = p.detail[step]
        for lead in range(p.operand_start[first], p.operand_start[min(first + 1, stop)]):
            atom = implied[p.operand[lead]]
            if atom < 0 or decides[step]:
                continue
            if stop == first + 1 and p.kind[step] == ADD:
                if implied[step] < 0 or p.kind[p.operand[lead]] == ATOM:
                    implied[step] = atom
                continue
            trial, distinct = trial + 1, 0
            for operand in range(p.operand_start[first], p.operand_start[stop]):
                other = implied[p.operand[operand]]
                if other >= 0 and p.atom_channel[other] == p.atom_channel[atom] and seen_in[other] != trial:
                    seen_in[other], distinct = trial, distinct + 1
            decides[step] = distinct == stop - first  # a term holds at most one atom of a variable
