"""Cross-entropies from the expected use of each weight.

In a deterministic circuit each row follows one tree, so ln q(x) is the sum of the logs of the weights and leaves on it,
less ln Z. Its expectation weights each of those logs by how often it is used: by its flow (Vergari et al. 2021).
"""

import math
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from sumprod.algebra.products import multiply_graphs
from sumprod.algebra.rationals import exact_mass, with_indicators
from sumprod.arrays import Floats, log
from sumprod.circuit import Circuit
from sumprod.data.evidence import encode_evidence
from sumprod.engine.elimination.factors import read_tables
from sumprod.errors import StructureError
from sumprod.graph.graph import Graph
from sumprod.graph.properties import determinism
from sumprod.information.enumeration import MAX_STEPS, Grid, mean_surprise
from sumprod.information.leaves import cross_entropies
from sumprod.leaves import Distribution, Histogram, Ramp


class _Table(NamedTuple):
    """One table of a compiled network."""

    names: list[str]  # along its axes
    span: slice  # among the parameters

    @property
    def size(self) -> int:
        return self.span.stop - self.span.start


def on_one_graph(p: Circuit, q: Circuit) -> float | None:
    """Return −E_p[ln q] in one pass if a row follows the same tree in both circuits, and otherwise None."""
    if not p.graph.equals(q.graph):
        return None
    channels = p.evaluator.layout.channels
    is_weight = np.ones(len(p.parameters), bool)  # or a table's entry, and not a density's parameter
    for channel in channels:
        if channel.parameter_index is not None:
            is_weight[channel.parameter_index] = False
            ends = channel.parameter_index[:2]
            if isinstance(channel.family, Ramp) and (p.parameters[ends] != q.parameters[ends]).any():
                return None
    if (is_weight & (p.parameters > 0) & (q.parameters == 0)).any():  # p has trees that q lacks
        either = np.where(is_weight, np.maximum(p.parameters, q.parameters), q.parameters)
        if not determinism(q.graph, either):
            return None

    weight_flows, atom_flows = _flows(p)
    total = q.log_partition + mean_surprise(log(weight_flows[is_weight]), log(q.parameters[is_weight]))
    for _, _, family, atoms, parameter_index in channels:
        flows = atom_flows[atoms.start : atoms.stop]
        if isinstance(family, Histogram):
            total += float(flows @ cross_entropies(family.bin_family, family.bins, family.bins))
        elif isinstance(family, Distribution) and parameter_index is not None:
            used = parameter_index[:, flows > 0]
            total += float(flows[flows > 0] @ cross_entropies(family, p.parameters[used], q.parameters[used]))
    return total


def by_tables(p: Circuit, q: Circuit) -> float | None:
    """Return −E_p[ln q] for any p if q is a compiled network, from p's marginal over each table, and otherwise None."""
    tables = _tables(q)
    if not tables:
        return None
    covers = _covers(p, tables)
    listed = sum(table.size for table, cover in zip(tables, covers, strict=True) if cover is None)
    if listed * p.graph.size > MAX_STEPS:
        raise StructureError(f"Listing {listed:,} table entries in a circuit of size {p.graph.size:,} is too slow.")
    flows = _flows(p)[0] if any(covers) else np.empty(0)
    total = q.log_partition
    for table, cover in zip(tables, covers, strict=True):
        if cover is None:
            log_masses = Grid(table.names, p).log_masses
        else:
            joint = flows[cover.span].reshape(p.schema.state_counts[p.schema.find_all(cover.names)])
            leading = np.moveaxis(joint, list(map(cover.names.index, table.names)), range(len(table.names)))
            log_masses = log(leading.reshape(table.size, -1).sum(axis=1))
        total += mean_surprise(log_masses, log(q.parameters[table.span]))
    return total


def _covers(circuit: Circuit, tables: list[_Table]) -> list[_Table | None]:
    """Return for each table one of a circuit's that has all its variables, and whose flows are thus their marginal."""
    candidates = _tables(circuit)
    if len(candidates) != len(circuit.graph.arrays.block_columns):  # the flows of tied tables are added together
        candidates = []
    over_variable = defaultdict(list)
    for candidate in candidates:
        for name in candidate.names:
            over_variable[name].append(candidate)
    covers = []
    for table in tables:
        sharing = over_variable[table.names[0]] if table.names else []
        covers.append(next((candidate for candidate in sharing if set(table.names) <= set(candidate.names)), None))
    return covers


def by_product(p: Circuit, q: Circuit) -> float:
    """Return −E_p[ln q] for compatible discrete circuits, from the flows in p times the support of q."""
    numeric = p.evaluator.layout.numeric
    if len(numeric):
        name = p.schema.names[numeric[0]]
        raise StructureError(f"The circuits have different graphs, which needs discrete variables, and {name} is not.")
    p_graph, p_weights = with_indicators(p.graph, p.parameters)
    q_graph, q_weights = with_indicators(q.graph, q.parameters)
    product = multiply_graphs(p_graph, p_weights, q_graph, -q_weights, may_round=False)  # the sign marks q's weights
    if product is None:
        return math.inf
    graph, weights = product
    if _tree_count(graph, weights) < _tree_count(p_graph, p_weights):  # q lacks a row of p, however unlikely it is
        return math.inf
    is_from_q = weights < 0
    flows, _ = _flows(Circuit.from_graph(graph, np.where(is_from_q, 1.0, weights)))
    return q.log_partition + mean_surprise(log(flows[is_from_q]), log(-weights[is_from_q]))


def _tree_count(graph: Graph, weights: Floats) -> int:
    """Return the exact number of induced trees that have no zero weight."""
    return int(exact_mass(graph, (weights != 0).astype(float), encode_evidence(graph.schema, None)))


def _flows(circuit: Circuit) -> tuple[Floats, Floats]:
    """Return the flow through each parameter and into each atom, with no evidence."""
    evaluator = circuit.evaluator.in_float64()
    inputs = evaluator.prepare(encode_evidence(circuit.schema, None)).inputs
    every_atom = np.arange(evaluator.layout.atom_start[-1])
    weight_flows = np.zeros(len(evaluator.weights))
    flows = evaluator.machine(look_up=False).flows(inputs, every_atom, counts=weight_flows)
    return weight_flows[: len(circuit.parameters)], flows.atoms[:, 0]


def _tables(circuit: Circuit) -> list[_Table]:
    """Return the tables of a compiled network, and none for any other circuit."""
    try:
        blocks = read_tables(circuit.graph).blocks
    except StructureError:
        return []
    names = circuit.schema.names
    sizes = circuit.schema.state_counts.tolist()
    tables = []
    for positions, start in blocks:
        size = math.prod(sizes[position] for position in positions)
        tables.append(_Table([names[position] for position in positions], slice(start, start + size)))
    return tables
