"""Networks to and from the objects of NetworkX, pgmpy and pyAgrum."""

import importlib
from typing import Any

import numpy as np

from sumprod.bayesnet.network import BayesianNetwork
from sumprod.bayesnet.tables import state_names
from sumprod.data.variables import Discrete
from sumprod.errors import InputError, MissingExtraError


def to_networkx(network: BayesianNetwork) -> Any:
    """Return a `DiGraph` whose nodes have the attributes "states", "parents" and "table"."""
    graph = _library("networkx").DiGraph(causal=network.causal)
    for name, parents in network.parents.items():
        graph.add_node(name, states=network.variable(name).states, parents=parents, table=network.table(name).copy())
    graph.add_edges_from(network.arcs)
    return graph


def from_networkx(graph: Any) -> BayesianNetwork:
    """Return the network of a `DiGraph` whose nodes have "states" and a "table".

    A node with several parents also needs "parents", their order along the table's axes.
    """
    if not graph.is_directed():
        raise InputError("A Bayesian network needs a directed graph.")
    variables, parents, tables = [], {}, {}
    for node, attributes in graph.nodes(data=True):
        sources = list(graph.predecessors(node))
        for needed in ("states", "table", "parents")[: 2 + (len(sources) > 1)]:
            if needed not in attributes:
                raise InputError(f"The node {node!r} needs the attribute {needed!r}.")
        variables.append(Discrete(str(node), attributes["states"]))
        parents[str(node)] = _matching(node, attributes.get("parents", sources), sources)
        tables[str(node)] = attributes["table"]
    return BayesianNetwork(variables, parents, tables, graph.graph.get("causal", True))


def to_pgmpy(network: BayesianNetwork) -> Any:
    """Return a pgmpy `DiscreteBayesianNetwork`."""
    model = _library("pgmpy.models").DiscreteBayesianNetwork()
    model.add_nodes_from(network.schema.names)
    model.add_edges_from(network.arcs)
    for (*parents, name), table in network.factors:
        *sizes, width = table.shape
        states = {member: list(network.variable(member).states) for member in (name, *parents)}
        columns = table.reshape(-1, width).T.copy()
        model.add_cpds(_library("pgmpy.factors.discrete").TabularCPD(name, width, columns, parents, sizes, states))
    return model


def from_pgmpy(model: Any, causal: bool = True) -> BayesianNetwork:
    """Return the network of a pgmpy `DiscreteBayesianNetwork`."""
    cpds = {cpd.variable: cpd for cpd in model.get_cpds()}
    for node in model.nodes:
        if not hasattr(cpds.get(node), "state_names"):
            raise InputError(f"The node {node!r} has no TabularCPD.")
    states = {node: list(cpds[node].state_names[node]) for node in model.nodes}
    parents, tables = {}, {}
    for node in model.nodes:
        own = cpds[node].variables[1:]
        parents[str(node)] = _matching(node, own, model.predecessors(node))
        table = np.moveaxis(np.asarray(cpds[node].values), 0, -1)
        for axis, parent in enumerate(own):  # each table has its own list of a parent's states
            listed = list(cpds[node].state_names[parent])
            if set(listed) != set(states[parent]):
                raise InputError(f"The table of {node} gives {parent} the states {listed}, not {states[parent]}.")
            table = table.take([listed.index(state) for state in states[parent]], axis)
        tables[str(node)] = table
    return BayesianNetwork([Discrete(str(node), own) for node, own in states.items()], parents, tables, causal)


def to_pyagrum(network: BayesianNetwork) -> Any:
    """Return a pyAgrum `BayesNet`, whose states are text."""
    gum = _library("pyagrum")
    model = gum.BayesNet()
    for variable in network.variables:
        model.add(gum.LabelizedVariable(variable.name, variable.name, state_names(variable)))
    for parent, child in network.arcs:
        model.addArc(parent, child)
    for names, table in network.factors:
        tensor = model.cpt(names[-1])  # its first variable changes fastest
        tensor.fillWith(table.transpose([names.index(name) for name in reversed(tensor.names)]).ravel().tolist())
    return model


def from_pyagrum(model: Any, causal: bool = True) -> BayesianNetwork:
    """Return the network of a pyAgrum `BayesNet`. The states are its labels."""
    variables, parents, tables = [], {}, {}
    for node in sorted(model.nodes()):
        name, *parents[name] = model.cpt(node).names
        variables.append(Discrete(name, model.variable(node).labels()))
        tables[name] = np.moveaxis(model.cpt(node).toarray().T, 0, -1)
    return BayesianNetwork(variables, parents, tables, causal)


def _matching(node: Any, listed: Any, sources: Any) -> list[str]:
    """Return the parents that a table lists, which must be those that the arcs give."""
    names, expected = list(map(str, listed)), sorted(map(str, sources))
    if sorted(names) != expected:
        raise InputError(f"The table of {node} has the parents {names}, but its arcs come from {expected}.")
    return names


def _library(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        package = module.partition(".")[0]
        raise MissingExtraError(f"This conversion needs {package}: pip install {package}") from None
