"""Finding the sums that may take a maximum instead, so that the upward pass bounds the best value of some variables."""

import numpy as np

from sumprod.arrays import Flags, Integers
from sumprod.engine.program.steps import ADD, ATOM, Program
from sumprod.jit import helper, kernel

_NO_ATOM = -1


def deciding_steps(program: Program, is_queried: Flags) -> Flags:
    """Return, by step, whether each term holds a different atom of one queried channel: marginal determinism.

    The atoms of a queried channel must not overlap. Any one value of its variable then leaves at most one term.
    """
    decides = np.zeros(len(program.kind), bool)
    implied = np.full(len(program.kind), _NO_ATOM, np.int32)
    seen_in = np.full(len(program.atom_channel), -1)
    _find(program, is_queried, decides, implied, seen_in)
    return decides


@kernel(_nrt=False)
def _find(program: Program, is_queried: Flags, decides: Flags, implied: Integers, seen_in: Integers) -> None:
    """`implied` receives, for an atom and for a product, the last queried atom that it holds."""
    trial = 0
    for step in range(len(program.kind)):
        if program.kind[step] == ATOM and is_queried[program.atom_channel[program.detail[step]]]:
            implied[step] = program.detail[step]
        first_term = np.int64(program.term_start[step])
        term_count = np.int64(program.term_start[step + 1]) - first_term
        if not term_count:
            continue
        is_product = term_count == 1 and program.kind[step] == ADD
        for operand in range(program.operand_start[first_term], program.operand_start[first_term + 1]):
            factor = program.operand[operand]
            atom = implied[factor]
            if atom == _NO_ATOM or decides[step]:
                continue
            if not is_product:
                trial += 1
                distinct = _distinct_atoms(program, step, program.atom_channel[atom], implied, seen_in, trial)
                decides[step] = distinct == term_count  # a term holds at most one atom of a variable
            elif implied[step] == _NO_ATOM or program.kind[factor] == ATOM:
                implied[step] = atom


@helper
def _distinct_atoms(program: Program, step: int, channel: int, implied: Integers, seen_in: Integers, trial: int) -> int:
    """Count the atoms of a channel that a step's operands hold. `seen_in` has the last trial that saw each atom."""
    count = 0
    first = program.operand_start[program.term_start[step]]
    stop = program.operand_start[program.term_start[step + 1]]
    for operand in range(first, stop):
        atom = implied[program.operand[operand]]
        if atom != _NO_ATOM and program.atom_channel[atom] == channel and seen_in[atom] != trial:
            seen_in[atom] = trial
            count += 1
    return count
