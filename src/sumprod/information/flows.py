"""Cross-entropies from the expected use of each weight.

In a deterministic circuit each row follows one tree, so ln q(x) is the sum of the logs of the weights and leaves on it,
less ln Z. Its expectation weights each of those logs by how often it is used: by its flow.
"""

import math

import numpy as np

from sumprod.algebra.products import multiply_graphs
from sumprod.algebra.rationals import exact_mass, with_indicators
from sumprod.arrays import Floats, log
from sumprod.circuit import Circuit
from sumprod.data.evidence import encode_evidence
from sumprod.engine.elimination.factors import read_tables
from sumprod.errors import StructureError
from sumprod.graph.properties import Verdict, determinism
from sumprod.information.enumeration import MAX_STEPS, Grid, mean_surprise
from sumprod.information.leaves import cross_entropies
from sumprod.leaves import Distribution, Histogram, Ramp


def require_deterministic(verdict: Verdict, subject: str) -> None:
    """Raise unless determinism was proved."""
    if not verdict:
        raise StructureError(
            f"{subject} is not {'known to be ' * (verdict.holds is None)}deterministic. {verdict.reason}"
        )


def on_one_graph(p: Circuit, q: Circuit) -> float | None:
    """Return −E_p[ln q] in one pass if a row follows the same tree in both circuits, and otherwise None."""
    if not p.graph.equals(q.graph):
        return None
    channels, is_weight = p.evaluator.layout.channels, np.ones(len(p.parameters), bool)
    for _, _, family, _, index in channels:
        if index is not None:
            is_weight[index] = False
            if isinstance(family, Ramp) and (p.parameters[index[:2]] != q.parameters[index[:2]]).any():
                return None
    is_wider = (is_weight & (p.parameters > 0) & (q.parameters == 0)).any()
    if is_wider and not determinism(q.graph, np.where(is_weight, np.maximum(p.parameters, q.parameters), q.parameters)):
        return None
    weights, atoms = _flows(p)
    total = q.log_partition + mean_surprise(log(weights[is_weight]), log(q.parameters[is_weight]))
    for _, _, family, own, index in channels:
        flows = atoms[own.start : own.stop]
        if isinstance(family, Histogram):
            total += float(flows @ cross_entropies(family.bin_family, family.bins, family.bins))
        elif isinstance(family, Distribution) and index is not None:
            used = index[:, flows > 0]
            total += float(flows[flows > 0] @ cross_entropies(family, p.parameters[used], q.parameters[used]))
    return total


def by_tables(p: Circuit, q: Circuit) -> float | None:
    """Return −E_p[ln q] for any p if q is a compiled network, from p's marginal over each table, and otherwise None."""
    if not (tables := _tables(q)):
        return None
    own = _tables(p)
    own = own if len(own) == len(p.graph.arrays.block_columns) else []  # the flows of tied tables are added together
    holding: dict[str, list[tuple[list[str], slice]]] = {}
    for table in own:
        for name in table[0]:
            holding.setdefault(name, []).append(table)
    covers = [
        next((table for table in holding.get(names[0], ()) if set(names) <= set(table[0])), None) if names else None
        for names, _ in tables
    ]
    listed = sum(span.stop - span.start for (_, span), cover in zip(tables, covers, strict=True) if cover is None)
    if listed * p.graph.size > MAX_STEPS:
        raise StructureError(f"Listing {listed:,} table entries in a circuit of size {p.graph.size:,} is too slow.")
    flows, total = _flows(p)[0] if any(covers) else np.empty(0), q.log_partition
    for (names, span), cover in zip(tables, covers, strict=True):
        if cover is None:
            log_masses = Grid(names, p).log_masses
        else:
            joint = flows[cover[1]].reshape(p.schema.state_counts[p.schema.find_all(cover[0])])
            leading = np.moveaxis(joint, list(map(cover[0].index, names)), range(len(names)))
            log_masses = log(leading.reshape(span.stop - span.start, -1).sum(axis=1))
        total += mean_surprise(log_masses, log(q.parameters[span]))
    return total


def by_product(p: Circuit, q: Circuit) -> float:
    """Return −E_p[ln q] for compatible discrete circuits, from the flows in p times the support of q."""
    if len(numeric := p.evaluator.layout.numeric):
        name = p.schema.names[numeric[0]]
        raise StructureError(f"The circuits have different graphs, which needs discrete variables, and {name} is not.")
    ours, (graph, theirs) = with_indicators(p.graph, p.parameters), with_indicators(q.graph, q.parameters)
    if (product := multiply_graphs(*ours, graph, -theirs, may_round=False)) is None:  # the sign marks q's weights
        return math.inf
    nothing = encode_evidence(p.schema, None)
    # Counting trees in whole numbers finds any row that q lacks, however unlikely it is.
    trees = [exact_mass(own, 1.0 * (parameters != 0), nothing) for own, parameters in (ours, product)]
    if trees[1] < trees[0]:
        return math.inf
    is_theirs = product[1] < 0
    flows = _flows(Circuit.from_graph(product[0], np.where(is_theirs, 1.0, product[1])))[0]
    return q.log_partition + mean_surprise(log(flows[is_theirs]), log(-product[1][is_theirs]))


def _flows(circuit: Circuit) -> tuple[Floats, Floats]:
    """Return the flow through each parameter and into each atom, with no evidence."""
    evaluator = circuit.evaluator.in_float64()
    inputs, weights = evaluator.prepare(encode_evidence(circuit.schema, None)).inputs, np.zeros(len(evaluator.weights))
    flows = evaluator.machine(look_up=False).flows(inputs, np.arange(evaluator.layout.atom_start[-1]), None, weights)
    return weights[: len(circuit.parameters)], flows.atoms[:, 0]


def _tables(circuit: Circuit) -> list[tuple[list[str], slice]]:
    """Return the variables of each table of a compiled network and its place among the parameters, or else nothing."""
    try:
        blocks = read_tables(circuit.graph).blocks
    except StructureError:
        return []
    names, sizes = circuit.schema.names, circuit.schema.state_counts.tolist()
    return [([names[v] for v in own], slice(start, start + math.prod(sizes[v] for v in own))) for own, start in blocks]
