"""The kernels that run a hidden Markov model together with an automaton. `logic.text.guidance` gives the formulas.

A vector over the hidden states is kept with its largest entry at 1, beside the logarithm of its scale.
"""

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.jit import kernel

_BLOCK = 32  # cells whose emissions stay in the cache while every row reads them; chosen by hand


@kernel(fastmath={"reassoc", "contract"})
def sum_over_edges(
    states: Integers,
    edge_starts: Integers,
    edge_rows: Integers,
    edge_sets: Integers,
    emitted: Floats,
    emitted_logs: Floats,
    table: Floats,
    table_logs: Floats,
    out: Floats,
    out_logs: Floats,
) -> None:
    """Write for each state the sum, over its edges, of what the edge emits times the table's row where it leads."""
    weights = np.empty(1, out.dtype)  # storing a weight here rounds it to the precision of the vectors
    for place, state in enumerate(states):
        total = out[place]
        top = -np.inf
        for edge in range(edge_starts[state], edge_starts[state + 1]):
            if edge_rows[edge] >= 0:
                top = max(top, emitted_logs[edge_sets[edge]] + table_logs[edge_rows[edge]])
        out_logs[place] = top
        for edge in range(edge_starts[state], edge_starts[state + 1]):
            if edge_rows[edge] >= 0 and top > -np.inf:
                weights[0] = np.exp(emitted_logs[edge_sets[edge]] + table_logs[edge_rows[edge]] - top)
                weight = weights[0]
                emission = emitted[edge_sets[edge]]
                later = table[edge_rows[edge]]
                for hidden in range(len(total)):
                    total[hidden] += weight * emission[hidden] * later[hidden]


@kernel(fastmath={"reassoc", "contract"})
def score_cells(
    first: int,
    stop: int,
    emissions: Floats,
    classes: Integers,
    predicted: Floats,
    table: Floats,
    rows: Integers,
    wanted: Flags,
    alone: Floats,
    joint: Floats,
) -> None:
    """Write for each text and wanted cell Σ predicted · emissions, alone and times the table's row where it leads."""
    for block in range(first, stop, _BLOCK):
        for text in range(len(predicted)):
            for cell in range(block, min(block + _BLOCK, stop)):
                if wanted[text, cell]:
                    before = predicted[text]
                    emission = emissions[classes[cell]]
                    later = table[rows[text, cell]]
                    total = alone[text, cell]  # a zero of the right precision
                    accepted = total
                    for hidden in range(len(before)):
                        both = before[hidden] * emission[hidden]
                        total += both
                        accepted += both * later[hidden]
                    alone[text, cell] = total
                    joint[text, cell] = accepted


@kernel(fastmath={"reassoc", "contract"})
def add_product(filtered: Floats, transitions: Floats, out: Floats) -> None:
    """Add the product of two matrices. BLAS would wake its threads, which then fight the language model's."""
    for earlier in range(len(transitions)):
        for text in range(len(out)):
            weight = filtered[text, earlier]
            onward = transitions[earlier]
            total = out[text]
            for hidden in range(len(total)):
                total[hidden] += weight * onward[hidden]
