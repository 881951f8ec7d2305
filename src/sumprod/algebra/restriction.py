"""Fixing variables and summing them out."""

from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

import numpy as np

from sumprod.algebra.leaf_products import Leaves, within_region
from sumprod.algebra.operands import require_circuits
from sumprod.arrays import Flags, Floats, Integers, log, log_sum, ranges, starts_of
from sumprod.circuit import Circuit, Names
from sumprod.data.conditions import EVERYWHERE
from sumprod.data.evidence import Conditions, Evidence, encode_evidence
from sumprod.data.schema import Schema
from sumprod.data.variables import Unknown
from sumprod.engine.impossible import require_possible
from sumprod.engine.routing import log_mass
from sumprod.errors import InputError
from sumprod.graph.branching import fixed_states
from sumprod.graph.editing import Edges, Writer, edited, rewired
from sumprod.graph.graph import INPUT, NONE, SUM, Graph, scope_of
from sumprod.graph.units import fill_logs
from sumprod.leaves import Indicator, Table
from sumprod.limits import require_size


def condition(circuit: Circuit, given: Conditions, *, unknown: Unknown = "error") -> Circuit:
    """Return the circuit given some conditions. Its `log_partition` is the old one plus ln P(given).

    A variable that is given one value leaves the circuit. One that is given a set, an interval or soft evidence stays.

    >>> import sumprod as sp
    >>> x, y = sp.Binary("x"), sp.Binary("y")
    >>> both = 0.3 * sp.Bernoulli(x, 0.9) * sp.Bernoulli(y, 0.2) + 0.7 * sp.Bernoulli(x, 0.1) * sp.Bernoulli(y, 0.6)
    >>> rest = condition(sp.Circuit(both), {"x": 1})
    >>> round(rest.prob({"y": 1}), 4), float(np.exp(rest.log_partition).round(4))
    (0.2824, 0.34)
    """
    return marginalize(circuit, [], given, unknown=unknown)


def marginalize(circuit: Circuit, variables: Names, given: Conditions = None, *, unknown: Unknown = "error") -> Circuit:
    """Return the circuit with some variables summed out, after applying conditions as `condition` does.

    >>> import sumprod as sp
    >>> marginalize(sp.Circuit(sp.Bernoulli(sp.Binary("x"), 0.9) * sp.Normal(sp.Real("y"), 0, 1)), "y").variables
    (Binary(name='x'),)
    """
    require_circuits(circuit)
    if isinstance(variables, Mapping):
        raise InputError("The second argument names the variables to sum out. Pass conditions as given=.")
    evidence, schema = encode_evidence(circuit.schema, given, unknown), circuit.schema
    observed = np.flatnonzero(~np.isnan(evidence.cells[:, 0])).tolist()
    dropped = {*schema.find_all(variables), *observed}
    if observed or evidence.regions:
        require_possible(log_mass(circuit.evaluator, evidence)[0], evidence, schema)
    elif not dropped:
        return circuit
    graph, parameters = _restricted(circuit, evidence, dropped)
    kept = [position for position in range(len(schema)) if position not in dropped]
    variable = np.where(graph.arrays.variable == NONE, NONE, np.searchsorted(kept, graph.arrays.variable))
    schema = Schema((schema.variables[position] for position in kept), schema.left_out)
    return Circuit.from_graph(Graph(schema, graph.families, graph.arrays._replace(variable=variable)), parameters)


def _restricted(circuit: Circuit, evidence: Evidence, dropped: set[int]) -> tuple[Graph, Floats]:
    """Return the graph in which constants stand for the nodes that have no variable left."""
    graph, a, writer = circuit.graph, circuit.graph.arrays, Writer(circuit.schema)
    is_left = _is_over(graph, set(range(len(graph.schema))) - dropped)
    is_informed = _is_over(graph, (p for p in dropped if p in evidence.regions or not np.isnan(evidence.cells[p, 0])))
    is_one = _is_over(graph, dropped) & ~is_left & ~is_informed & (circuit.evaluator.is_normalised | (a.kind == INPUT))
    require_size(int(a.width[~is_left].sum()))
    first_unit = starts_of(np.where(is_left, 0, a.width))
    logs = np.zeros(first_unit[-1])
    for nodes, own in _leaf_logs(circuit, evidence, dropped):
        logs[ranges(first_unit[nodes], a.width[nodes])] = own
    fill_logs(graph, circuit.parameters, np.flatnonzero(~is_left & ~is_one & (a.kind != INPUT)), first_unit, logs)
    if not is_left[-1] and not graph.is_constant[-1]:
        return writer.below(writer.exponentials(logs[-1:]))

    # New nodes come first, and the old graph follows. A product of one unit gets one constant for all that it loses.
    stand_ins, edges = dict(_within_regions(circuit, evidence, dropped, writer)), Edges.of(graph)
    is_kept = is_left[edges.parent] & ~is_one[edges.child]
    is_merged = is_kept & ~is_left[edges.child] & (a.width[edges.parent] == 1)
    merged = edges.take(is_merged)
    totals = np.bincount(merged.parent, logs[first_unit[merged.child] + merged.offset]).astype(float)
    factors, is_kept = writer.scalars(totals[scaled := np.flatnonzero(totals)]), is_kept & ~is_merged
    for node in np.unique(edges.child[is_kept & ~(is_left | graph.is_constant)[edges.child]]).tolist():
        stand_ins[node] = writer.exponentials(logs[first_unit[node] : first_unit[node + 1]])
    blocks = {}
    for node, columns in _open_branches(graph, evidence.cells[:, 0], is_left):
        is_kept[a.edge_start[node] : a.edge_start[node + 1]] = columns
        if a.block[node] != NONE:
            blocks[node] = writer.block(graph.block_of(node, circuit.parameters)[:, columns]).id

    first = writer.include(graph, circuit.parameters) - graph.root
    (whole, parameters), numbers = writer.finish(), first + np.arange(len(graph))
    numbers[list(stand_ins)], block = list(stand_ins.values()), whole.arrays.block.copy()
    block[first + np.fromiter(blocks, np.int64)] = list(blocks.values())
    new = Edges.of(whole)
    new = new._replace(child=np.append(new.child[: whole.arrays.edge_start[first]], numbers[edges.child]))
    new = new.take(np.append(np.ones(whole.arrays.edge_start[first], bool), is_kept))
    return rewired(edited(whole, block=block), parameters, new.followed_by(first + scaled, factors), numbers[-1])


def _is_over(graph: Graph, positions: Iterable[int]) -> Flags:
    """Return whether each node is over any of some variables."""
    wanted = scope_of(positions)
    return np.array([scope & wanted != 0 for scope in graph.scopes])


def _within_regions(
    circuit: Circuit, evidence: Evidence, dropped: set[int], writer: Writer
) -> Iterator[tuple[int, int]]:
    """Yield each leaf of a variable that stays and has a region, with the node that was added in its place."""
    graph = circuit.graph
    for group in graph.leaf_groups:
        if (position := group.variable) in evidence.regions and position not in dropped:
            old, bounds = Leaves.of_group(graph, group, circuit.parameters), starts_of(graph.arrays.width[group.nodes])
            (family, rows), logs = within_region(graph.schema.names[position], old, evidence.regions[position])
            for node, (start, stop) in zip(group.nodes.tolist(), pairwise(bounds.tolist()), strict=True):
                if isinstance(family, Indicator):
                    leaf = writer.indicators(position, family.first, stop - start)
                else:
                    leaf = writer.input(position, family, rows[start:stop])
                yield node, writer.scaled(leaf, logs[start:stop])


def _open_branches(graph: Graph, cells: Floats, is_left: Flags) -> Iterator[tuple[int, Flags]]:
    """Yield each sum with branches for states that were not observed, and its others, so determinism stays plain."""
    indicated = {group.variable for group in graph.leaf_groups if isinstance(group.family, Indicator)}
    is_branching = _is_over(graph, (position for position in indicated if not np.isnan(cells[position])))
    for node in np.flatnonzero(is_branching & is_left & (graph.arrays.kind == SUM)).tolist():
        is_open = [not any(0 <= cells[v] != state for v, state in own.items()) for own in fixed_states(graph, node)]
        if any(is_open) and not all(is_open):
            yield node, np.array(is_open)


def _leaf_logs(circuit: Circuit, evidence: Evidence, dropped: set[int]) -> Iterator[tuple[Integers, Floats]]:
    """Yield groups of constants and of leaves that evidence turns into such, with the logs of their units."""
    graph, layout = circuit.graph, circuit.evaluator.layout
    for position, family, nodes in graph.leaf_groups:
        widths = graph.arrays.width[nodes]
        if position == NONE:
            logs = log(circuit.parameters[graph.parameter_index(nodes)[0]])
        elif position in dropped and (position in evidence.regions or not np.isnan(evidence.cells[position, 0])):
            atoms, cell = circuit.evaluator.atoms(position), evidence.cells[position]
            region = evidence.regions.get(position, EVERYWHERE)
            of_atoms = atoms.log_masses(region) if np.isnan(cell[0]) else atoms.log_densities(cell)[:, 0]
            firsts = layout.wiring.first_atom[nodes] - layout.atom_start[position]
            if isinstance(family, Table):
                own = of_atoms[firsts[0] :][: family.size(graph.schema.variables[position])]
                (used,) = np.nonzero(own > -np.inf)
                starts = graph.rows_of(graph.arrays.block[nodes])[0]
                logs = log_sum(log(circuit.parameters[starts + used[:, None]]) + own[used, None])
            else:
                logs = of_atoms[ranges(firsts, widths)]
        else:
            continue
        yield nodes, logs
