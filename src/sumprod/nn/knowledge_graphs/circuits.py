"""Embeddings as a circuit over three variables."""

import numpy as np
import torch

from sumprod.algebra.squares import SquaredCircuit, square
from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.graph.assembler import Assembler
from sumprod.limits import require_size
from sumprod.nn.knowledge_graphs.rings import positive_tables
from sumprod.nn.knowledge_graphs.scores import Scores
from sumprod.nn.knowledge_graphs.triples import RELATION


def as_circuit(scores: Scores, schema: Schema) -> Circuit | SquaredCircuit:
    """Return the sum, over the groups of relations with equal domains and over the rank, of a product of the slots."""
    tables = _real_tables(scores)
    all_relations = torch.ones_like(scores.tables[RELATION][:, 0], dtype=torch.bool)
    groups = list(scores.domains.groups(all_relations))
    width = len(groups) * tables[0].shape[1]
    require_size(width**scores.power * sum(map(len, tables)), "The circuit")
    assembler = Assembler(schema)
    factors = []
    for slot, table in enumerate(tables):
        weights = np.concatenate([table.T * group[slot].numpy(force=True) for group in groups])
        factors.append(assembler.dense(assembler.indicators(slot), weights))
    assembler.dense(assembler.product(factors), np.ones(width))
    graph, parameters = assembler.finish()
    unsigned = Circuit.from_graph(graph, np.abs(parameters))
    return unsigned if scores.power == 1 else square(unsigned, parameters=parameters)


def _real_tables(scores: Scores) -> list[Floats]:
    """Return the tables of a CP model with the same scores, which are not negative if the model is non-negative.

    Re (a + ib)(c + id)(e − if) = ace − bde + bcf + adf.
    """
    tables = [table.numpy(force=True) for table in scores.tables]
    if not scores.is_complex:
        return tables
    if scores.power == 1:
        return positive_tables(tables)
    a, b, c, d, e, f = (table[:, part::2] for table in tables for part in (0, 1))
    return [np.hstack(terms) for terms in ([a, -b, b, a], [c, d, c, d], [e, e, f, f])]
