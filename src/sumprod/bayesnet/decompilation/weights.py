"""Algorithm 1 of Papantonis and Belle (2023), in polynomial time and for any number of states.

Under their two properties, which `levels.py` checks, the variables form a tree, and each sum unit holds its variable's
distribution given the path to it.

For a target, its units are put in classes of equal weights. One variable up, a unit's signature is the classes that
its branches lead to. That variable is a parent exactly when some signature is not constant, and equal signatures form
the next classes. This compares all pairs of induced trees at once.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from sumprod.arrays import Integers
from sumprod.bayesnet.decompilation.equivalence import Cpt, check_table_size, close_rows, equal_rows
from sumprod.bayesnet.decompilation.levels import Level, levels_of
from sumprod.circuit import Circuit
from sumprod.errors import LimitError

MAX_EDGES = 1_000_000_000  # each takes about 11 bytes


def cpts_from_weights(circuit: Circuit, tolerance: float) -> Iterator[Cpt]:
    """Yield each variable's CPT."""
    if circuit.graph.size > MAX_EDGES:
        raise LimitError(
            f"The circuit has a size of {circuit.graph.size:.2g}, and the limit for the method 'weights' is "
            f"{MAX_EDGES:.0e}. For a compiled network, the method 'tables' has none."
        )
    levels = levels_of(circuit)
    for target in range(len(levels)):
        yield _cpt(target, levels, circuit.schema.names, tolerance)


def _cpt(target: int, levels: Sequence[Level], names: Sequence[str], tolerance: float) -> Cpt:
    """Return a variable's CPT, over only the parents that matter.

    Units with the same distribution of the target form a class. Going up a level at a time, a variable is a parent if
    its states lead some unit to different classes. The walk ends once all units are in one class.
    """
    level = levels[target]
    row_classes = close_rows(level.rows, tolerance)
    rows = level.rows[row_classes.first_row]
    classes: Integers = row_classes.of_row.astype(np.int32)[level.row_of]  # by unit of the current level

    parents: list[str] = []  # from the root down
    transitions: list[Integers] = []  # by parent: the class that each of its classes leads to, by state
    while classes.min() < classes.max():
        signatures = classes[level.arrivals]
        if (signatures == signatures[:, :1]).all():
            classes = signatures[:, 0]
        else:
            classes, first_units = equal_rows(signatures)
            parents.insert(0, names[level.above])
            transitions.insert(0, signatures[first_units])
        level = levels[level.above]

    check_table_size(names[target], [*(transition.shape[1] for transition in transitions), rows.shape[1]])
    row_by_context = classes[0]
    for transition in transitions:  # each adds the axis of its parent
        row_by_context = transition[row_by_context]
    return Cpt(tuple(parents), rows[row_by_context])
