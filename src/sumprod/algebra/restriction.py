"""Fixing variables and summing them out."""

import functools
from collections.abc import Iterator, Mapping

import numpy as np

from sumprod.algebra.leaf_products import Leaves, within_region
from sumprod.algebra.limits import require_size
from sumprod.algebra.rewriting import Source, Writer, log_value, require_circuits
from sumprod.arrays import Floats, log, log_sum, ranges, starts_of
from sumprod.circuit import Circuit, Names
from sumprod.data.conditions import EVERYWHERE
from sumprod.data.evidence import Conditions, Evidence, encode_evidence
from sumprod.data.schema import Schema
from sumprod.data.variables import Unknown
from sumprod.errors import InputError
from sumprod.graph.branching import fixed_states
from sumprod.graph.graph import INPUT, NONE, PRODUCT, SUM
from sumprod.leaves import Indicator, Table
from sumprod.queries.impossible import require_possible
from sumprod.queries.routing import log_mass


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
    writer = Writer(Schema((v for place, v in enumerate(schema.variables) if place not in dropped), schema.left_out))
    return Circuit.from_graph(*writer.below(_restricted(circuit, evidence, dropped, writer)))


def _restricted(circuit: Circuit, evidence: Evidence, dropped: set[int], writer: Writer) -> int:
    """Add the new nodes and return the root. Each node that has no variable left is evaluated, in logarithms."""
    graph, a, parameters = circuit.graph, circuit.graph.arrays, circuit.parameters
    source, kept = Source(graph, parameters, writer), ~sum(1 << position for position in dropped)
    require_size(sum(width for width, scope in zip(a.width.tolist(), graph.scopes, strict=True) if not scope & kept))
    informed = sum(1 << p for p in dropped if p in evidence.regions or not np.isnan(evidence.cells[p, 0]))
    is_normalised, logs = circuit.evaluator.is_normalised, dict(_leaf_logs(circuit, evidence, dropped))
    copies: dict[int, int] = {}

    @functools.cache
    def constant(node: int) -> int:
        return (
            source.copy(node, ())
            if a.kind[node] == INPUT and not graph.scopes[node]
            else writer.exponentials(logs[node])
        )

    indicated = {group.variable for group in graph.leaf_groups if isinstance(group.family, Indicator)}
    ones, branching = set(), sum(1 << position for position in indicated if not np.isnan(evidence.cells[position, 0]))
    for node, (kind, scope, width) in enumerate(zip(a.kind.tolist(), graph.scopes, a.width.tolist(), strict=True)):
        if not scope & kept:
            if scope and not scope & informed and (is_normalised or kind == INPUT):
                logs[node] = np.zeros(width)
                ones.add(node)
            elif kind != INPUT:
                logs[node] = log_value(graph, node, parameters, logs)
        elif kind == PRODUCT and any(child in logs for child in source.children(node)):
            views = [view for view in source.views(node) if view.node not in ones]
            factors = [view._replace(node=copies[view.node]) for view in views if view.node in copies]
            if width > 1:
                factors += [view._replace(node=constant(view.node)) for view in views if view.node in logs]
            elif total := sum(logs[view.node][view.offset] for view in views if view.node in logs):
                factors.append(factors[0]._replace(node=writer.exponentials(np.array([total])), offset=0))
            copies[node] = writer.joined(factors)
        elif kind == INPUT and (region := evidence.regions.get(position := int(a.variable[node]))) is not None:
            copies[node] = within_region(writer, source.positions[position], Leaves.of(graph, node, parameters), region)
        elif kind == SUM and scope & branching:
            copies[node] = _without_ruled_out(source, node, evidence.cells[:, 0], copies)
        else:
            copies[node] = source.copy(node, copies)
    return copies[graph.root] if graph.root in copies else constant(graph.root)


def _without_ruled_out(source: Source, node: int, cells: Floats, copies: dict[int, int]) -> int:
    """Add a sum without the branches for states that were not observed, so that determinism stays plain."""
    edges = fixed_states(source.graph, node)
    kept = [column for column, own in enumerate(edges) if not any(0 <= cells[v] != state for v, state in own.items())]
    if len(kept) in (0, len(edges)):
        return source.copy(node, copies)
    views = source.views(node, copies)
    weights = None if source.graph.arrays.block[node] == NONE else source.matrix(node)[:, kept]
    return source.writer.sum([views[column] for column in kept], weights, source.rows(node))


def _leaf_logs(circuit: Circuit, evidence: Evidence, dropped: set[int]) -> Iterator[tuple[int, Floats]]:
    """Yield each constant and each leaf that evidence turns into one, with the logs of its units."""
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
        bounds = starts_of(widths).tolist()
        yield from zip(nodes.tolist(), map(logs.__getitem__, map(slice, bounds, bounds[1:])), strict=True)
