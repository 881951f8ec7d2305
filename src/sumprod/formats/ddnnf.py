"""What a d-DNNF stands for: the number of its models, and the uniform distribution on them."""

import math
from collections.abc import Iterable

from sumprod import leaves
from sumprod.circuit import Circuit
from sumprod.data.variables import Binary
from sumprod.errors import InputError, StructureError
from sumprod.formats.finishing import GivenVariables, finished_circuit
from sumprod.formats.nnf import FALSE, Formula
from sumprod.formats.units import Unit, below
from sumprod.graph.graph import INPUT, NONE, PRODUCT, SUM
from sumprod.graph.properties import determinism
from sumprod.limits import MAX_IMPLIED_VARIABLES

_MOST_BRANCHES_COMPARED = 1000  # in pairs, chosen by hand


def uniform_on_models(formula: Formula, given: GivenVariables | None, is_count_given: bool) -> Circuit:
    """Return the uniform distribution on the models of a formula. Only a user may ask for many unused variables."""
    if formula.root == FALSE:
        raise InputError(f"The formula in {formula.draft.source} has no model, so it is no distribution.")
    if not is_count_given:
        unused = formula.variable_count - len(_used_variables(formula))
        what = "variables that the file never mentions (to have them all the same, give their number as `variables`)"
        formula.draft.require_few(unused, MAX_IMPLIED_VARIABLES, what)
    return _checked_circuit(formula, range(1, formula.variable_count + 1), given)


def model_count(formula: Formula) -> int:
    """Return the number of assignments that satisfy a formula, once it is checked to be a d-DNNF."""
    if formula.root == FALSE:
        return 0
    used = _used_variables(formula)
    if used:
        _checked_circuit(formula, used, given=None)
    # Each node holds in a share count / 2^bits of all assignments, so no branch needs smoothing.
    counts: list[int] = []
    bits: list[int] = []
    for node in below(formula.draft.nodes, formula.root):
        if node.kind == INPUT:
            counts.append(1)
            bits.append(0 if node.variable == NONE else 1)
        elif node.kind == PRODUCT:
            counts.append(math.prod(counts[child] for child in node.children))
            bits.append(sum(bits[child] for child in node.children))
        else:
            most_bits = max(bits[child] for child in node.children)
            counts.append(sum(counts[child] << (most_bits - bits[child]) for child in node.children))
            bits.append(most_bits)
    return counts[-1] << (formula.variable_count - bits[-1])


def _used_variables(formula: Formula) -> set[int]:
    return {node.variable for node in formula.draft.nodes} - {NONE}


def _checked_circuit(formula: Formula, variables: Iterable[int], given: GivenVariables | None) -> Circuit:
    """Return a formula's circuit, unless some models would count twice.

    Where determinism is neither proved nor refuted, the format is trusted.
    """
    draft = formula.draft
    draft.variables = {number: Binary(str(number)) for number in variables}
    circuit = finished_circuit(draft, formula.root, given)
    doubtful = _unproved_disjunction(below(draft.nodes, formula.root))
    if doubtful is not None and determinism(circuit.graph, circuit.parameters).holds is False:
        draft.place = doubtful.place
        draft.fail(
            "The formula is not deterministic: two branches of this or a later disjunction share a model.",
            StructureError,
        )
    return circuit


def _unproved_disjunction(nodes: list[Unit]) -> Unit | None:
    """Return the first disjunction whose branches are not kept apart by opposite literals, if any."""
    bit_of: dict[int, int] = {}  # by variable
    implied: list[tuple[int, int]] = []  # by node: the variables that it sets to 0 and to 1, as bits
    for node in nodes:
        zeros = ones = 0
        if node.kind == PRODUCT:
            for child in node.children:
                zeros |= implied[child][0]
                ones |= implied[child][1]
        elif node.kind == SUM:
            branches = [implied[child] for child in node.children]
            if len(branches) > _MOST_BRANCHES_COMPARED:
                return node
            zeros = ones = -1  # all bits
            for place, (branch_zeros, branch_ones) in enumerate(branches):
                for earlier_zeros, earlier_ones in branches[:place]:
                    if not (branch_zeros & earlier_ones or branch_ones & earlier_zeros):
                        return node
                zeros &= branch_zeros
                ones &= branch_ones
        elif isinstance(node.family, leaves.Indicator):
            bit = 1 << bit_of.setdefault(node.variable, len(bit_of))
            if node.family.first == 0:
                zeros = bit
            else:
                ones = bit
        implied.append((zeros, ones))
    return None
