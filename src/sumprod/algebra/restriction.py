"""Conditioning and marginalization: fixing variables, and summing them out."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import compress, pairwise

import numpy as np

from sumprod.algebra.leaf_products import Leaves, within_region
from sumprod.algebra.operands import require_circuits
from sumprod.arrays import Flags, Floats, Integers, log, log_sum, ranges, starts_of
from sumprod.circuit import Circuit
from sumprod.data.conditions import EVERYWHERE, complement
from sumprod.data.evidence import Conditions, Evidence, encode_evidence
from sumprod.data.rules import Exclusion, LinearRule, Rule
from sumprod.data.schema import Names, Schema
from sumprod.data.variables import Unknown
from sumprod.engine.impossible import require_possible
from sumprod.engine.routing import log_mass
from sumprod.errors import InputError
from sumprod.graph.branching import fixed_states
from sumprod.graph.editing import Edges, Writer, edited, rewired
from sumprod.graph.graph import INPUT, NONE, SUM, Graph, LeafGroup, scope_of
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
    schema = circuit.schema
    evidence = encode_evidence(schema, given, unknown)
    observed = np.flatnonzero(~np.isnan(evidence.cells[:, 0])).tolist()
    dropped = {*schema.find_all(variables), *observed}
    if observed or evidence.regions:
        require_possible(log_mass(circuit.evaluator, evidence)[0], evidence, schema)
    elif not dropped:
        return circuit

    graph, parameters = _Restriction(circuit, evidence, dropped).run()
    kept = [position for position in range(len(schema)) if position not in dropped]
    old_positions = graph.arrays.variable
    new_positions = np.where(old_positions == NONE, NONE, np.searchsorted(kept, old_positions))
    rules = _remaining_rules(schema, evidence, dropped)
    new_schema = Schema((schema.variables[position] for position in kept), schema.left_out, rules)
    new_graph = Graph(new_schema, graph.families, graph.arrays._replace(variable=new_positions))
    return Circuit.from_graph(new_graph, parameters)


def _remaining_rules(schema: Schema, evidence: Evidence, dropped: set[int]) -> list[Rule]:
    """Return the rules that samples of the other variables still obey. A given value joins a linear rule's constant."""
    rules: list[Rule] = []
    for rule in schema.rules:
        positions = schema.find_all(rule.names)
        is_dropped = np.isin(positions, list(dropped))
        if not is_dropped.any():
            rules.append(rule)
        elif isinstance(rule, LinearRule) and not is_dropped.all():
            terms = rule.terms([schema.variables[position] for position in positions], evidence.cells[positions])
            constant = rule.constant + float(terms[is_dropped].sum())
            if not np.isnan(constant):
                names = tuple(compress(rule.names, ~is_dropped))
                coefficients = tuple(compress(rule.coefficients, ~is_dropped))
                rules.append(replace(rule, names=names, coefficients=coefficients, constant=constant))

    # Moving a cell to keep a linear rule must not take it out of its condition.
    movable = {name for rule in rules if isinstance(rule, LinearRule) for name in rule.names}
    for position, region in evidence.regions.items():
        variable = schema.variables[position]
        if variable.name in movable:
            outside = {variable.name: complement(variable, region)}
            rules.append(Exclusion.of(f"{variable.name} is as it was given", outside, is_declared=True))
    return rules


def marginal_of(circuit: Circuit, names: Iterable[str]) -> Circuit:
    """Return the circuit with all but some variables summed out."""
    return marginalize(circuit, set(circuit.schema.names).difference(names))


class _Restriction:
    """Replaces each node that has no variable left by constants, all at once. The schema stays as it is."""

    def __init__(self, circuit: Circuit, evidence: Evidence, dropped: set[int]) -> None:
        self._circuit = circuit
        self._graph = graph = circuit.graph
        self._evidence = evidence
        self._cells = evidence.cells[:, 0]
        self._dropped = dropped
        self._informed = {p for p in dropped if p in evidence.regions or not np.isnan(self._cells[p])}
        self._writer = Writer(circuit.schema)

        self._has_variables = self._is_over(set(range(len(graph.schema))) - dropped)
        is_summed_out = self._is_over(dropped) & ~self._has_variables & ~self._is_over(self._informed)
        self._is_one = is_summed_out & (circuit.evaluator.is_normalised | (graph.arrays.kind == INPUT))
        self._first_unit = starts_of(np.where(self._has_variables, 0, graph.arrays.width))
        require_size(int(self._first_unit[-1]))
        self._logs = self._constant_logs()

    def run(self) -> tuple[Graph, Floats]:
        """Return the new graph. The writer first takes the new nodes, and then the whole old graph to be rewired."""
        graph = self._graph
        writer = self._writer
        if not self._has_variables[graph.root] and not graph.is_constant[graph.root]:
            return writer.below(writer.exponentials(self._logs[-1:]))

        stand_ins = dict(self._leaves_within_regions())  # by old node
        edges = Edges.of(graph)
        is_kept = self._has_variables[edges.parent] & ~self._is_one[edges.child]
        # A product of one unit gets one constant for all the children that it loses.
        is_merged = is_kept & ~self._has_variables[edges.child] & (graph.arrays.width[edges.parent] == 1)
        scaled_products, scales = self._merged_constants(edges.take(is_merged))
        is_kept &= ~is_merged
        becomes_constant = ~(self._has_variables | graph.is_constant)
        for node in np.unique(edges.child[is_kept & becomes_constant[edges.child]]).tolist():
            stand_ins[node] = writer.exponentials(self._logs[self._first_unit[node] : self._first_unit[node + 1]])
        new_blocks = {}  # by old node
        for node, is_open in self._open_branches():
            is_kept[graph.edges(node)] = is_open
            if graph.arrays.block[node] != NONE:
                new_blocks[node] = writer.block(graph.block_of(node, self._circuit.parameters)[:, is_open]).id

        start = writer.include(graph, self._circuit.parameters) - graph.root  # old node n is now start + n
        whole, parameters = writer.finish()
        new_number = start + np.arange(len(graph))
        new_number[list(stand_ins)] = list(stand_ins.values())
        block = whole.arrays.block.copy()
        block[start + np.fromiter(new_blocks, np.int64)] = list(new_blocks.values())
        first_old_edge = whole.arrays.edge_start[start]
        children = np.append(whole.arrays.edge_child[:first_old_edge], new_number[edges.child])
        new_edges = Edges.of(whole)._replace(child=children).take(np.append(np.ones(first_old_edge, bool), is_kept))
        new_edges = new_edges.followed_by(start + scaled_products, scales)
        return rewired(edited(whole, block=block), parameters, new_edges, new_number[graph.root])

    def _is_over(self, positions: Iterable[int]) -> Flags:
        """Return whether each node is over any of some variables."""
        wanted = scope_of(positions)
        return np.array([scope & wanted != 0 for scope in self._graph.scopes])

    def _constant_logs(self) -> Floats:
        """Return the log-value of each unit of the nodes that have no variable left."""
        graph = self._graph
        parameters = self._circuit.parameters
        logs = np.zeros(self._first_unit[-1])
        for group in graph.leaf_groups:
            if group.variable == NONE:
                group_logs = log(parameters[graph.parameter_index(group.nodes)[0]])
            elif group.variable in self._informed:
                group_logs = self._log_likelihoods(group)
            else:
                continue
            logs[ranges(self._first_unit[group.nodes], graph.arrays.width[group.nodes])] = group_logs
        inner_nodes = np.flatnonzero(~self._has_variables & ~self._is_one & (graph.arrays.kind != INPUT))
        fill_logs(graph, parameters, inner_nodes, self._first_unit, logs)
        return logs

    def _log_likelihoods(self, group: LeafGroup) -> Floats:
        """Return the log-probability of the evidence on a variable under each of some of its leaves."""
        position, family, nodes = group
        graph = self._graph
        evaluator = self._circuit.evaluator
        atoms = evaluator.atoms(position)
        if np.isnan(self._cells[position]):
            atom_logs = atoms.log_masses(self._evidence.regions.get(position, EVERYWHERE))
        else:
            atom_logs = atoms.log_densities(self._evidence.cells[position])[:, 0]
        first_atoms = evaluator.layout.wiring.first_atom[nodes] - evaluator.layout.atom_start[position]
        if not isinstance(family, Table):
            return atom_logs[ranges(first_atoms, graph.arrays.width[nodes])]
        entry_logs = atom_logs[first_atoms[0] :][: family.size(graph.schema.variables[position])]
        entries = np.flatnonzero(entry_logs > -np.inf)[:, None]
        row_starts, _ = graph.rows_of(graph.arrays.block[nodes])
        return log_sum(log(self._circuit.parameters[row_starts + entries]) + entry_logs[entries])

    def _merged_constants(self, edges: Edges) -> tuple[Integers, Integers]:
        """Add a constant for each parent of some edges, unless it would be 1. Return those parents and constants."""
        log_products = np.bincount(edges.parent, self._logs[self._first_unit[edges.child] + edges.offset]).astype(float)
        parents = np.flatnonzero(log_products)
        return parents, self._writer.scalars(log_products[parents])

    def _leaves_within_regions(self) -> Iterator[tuple[int, int]]:
        """Yield each leaf of a variable that stays and has a region, with the node that was added in its place."""
        graph = self._graph
        for group in graph.leaf_groups:
            position = group.variable
            if position not in self._evidence.regions or position in self._dropped:
                continue
            old = Leaves.of_group(graph, group, self._circuit.parameters)
            new, log_masses = within_region(graph.schema.names[position], old, self._evidence.regions[position])
            bounds = pairwise(starts_of(graph.arrays.width[group.nodes]).tolist())
            for node, (start, stop) in zip(group.nodes.tolist(), bounds, strict=True):
                if isinstance(new.family, Indicator):
                    leaf = self._writer.indicators(position, new.family.first, stop - start)
                else:
                    leaf = self._writer.input(position, new.family, new.rows[start:stop])
                yield node, self._writer.scaled(leaf, log_masses[start:stop])

    def _open_branches(self) -> Iterator[tuple[int, Flags]]:
        """Yield each sum of which an observation rules out some branches, and whether each branch is still open.

        Dropping the others keeps it plain to see that the sum is deterministic.
        """
        graph = self._graph
        with_indicators = {group.variable for group in graph.leaf_groups if isinstance(group.family, Indicator)}
        observed = {position: self._cells[position] for position in with_indicators if self._cells[position] >= 0}
        for node in np.flatnonzero(self._is_over(observed) & self._has_variables & (graph.arrays.kind == SUM)).tolist():
            is_open = [
                all(observed.get(position, state) == state for position, state in branch.items())
                for branch in fixed_states(graph, node)
            ]
            if any(is_open) and not all(is_open):
                yield node, np.array(is_open)
