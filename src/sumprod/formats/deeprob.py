"""The JSON files of DeeProb-kit: a NetworkX node-link graph of a circuit, or of one Chow-Liu tree."""

import json
from operator import index
from typing import Any

from sumprod import leaves
from sumprod.data.variables import Discrete
from sumprod.errors import FileFormatError, InputError
from sumprod.formats.draft import Draft
from sumprod.limits import MAX_ENTRIES


def parse(data: bytes, source: str) -> tuple[Draft, int]:
    """Return the nodes of a circuit and its root."""
    try:
        document = json.loads(data)
        nodes = {node["id"]: node for node in document["nodes"]}
        links = document["links" if "links" in document else "edges"]  # NetworkX renamed them
        arcs = [(link["source"], link["target"], link.get("idx")) for link in links]
        unknown = {end for arc in arcs for end in arc[:2]} - nodes.keys()
    except json.JSONDecodeError as error:
        raise FileFormatError(f"The file is not JSON: {error.msg}. ({source}, line {error.lineno})") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise FileFormatError(f"{source} is not a graph from DeeProb-kit, with its nodes and links.") from None
    if unknown or 0 not in nodes:
        raise FileFormatError(f"{source} lacks the node {next(iter(unknown), 0)!r}.")
    if len(nodes) < len(document["nodes"]):
        raise FileFormatError(f"Two nodes of {source} have the same id.")
    draft = Draft(source, where="node {}".format)  # the whole file is one line
    draft.place = 0
    try:
        return draft, _circuit(draft, nodes, arcs) if "class" in nodes[0] else _lone_tree(draft, nodes, arcs)
    except InputError:
        raise
    except KeyError as error:
        draft.fail(f"A node lacks {error}.")
    except (ValueError, IndexError, TypeError, OverflowError):
        draft.fail("A node has a scope, weights, parameters or links of the wrong kind.")


def _circuit(draft: Draft, nodes: dict[Any, Any], arcs: list[tuple[Any, Any, Any]]) -> int:
    slots: dict[Any, dict[int, Any]] = {name: {} for name in nodes}
    for child, parent, slot in arcs:
        draft.place = parent
        if slots[parent].setdefault(slot, child) != child:
            draft.fail(f"Two children have the position {slot}.")
    children = {}
    for name, own in slots.items():
        draft.place = name
        children[name] = [own[slot] for slot in range(len(own))] if own else []
    states = _declare_categories(draft, nodes)
    made: dict[Any, int] = {}
    for name in draft.bottom_up(0, children, {name: name for name in nodes}):
        draft.place, node = name, nodes[name]
        if node["class"] == "Sum":
            made[name] = draft.sum([made[child] for child in children[name]], list(map(float, node["weights"])))
        elif node["class"] == "Product":
            made[name] = draft.product([made[child] for child in children[name]])
        elif children[name]:
            draft.fail(f"A {node['class']} node cannot have children.")
        else:
            made[name] = _leaf(draft, node["class"], node["scope"], node["params"], states)
    return made[0]


def _declare_categories(draft: Draft, nodes: dict[Any, Any]) -> dict[int, list[int]]:
    """Return the states of each variable with categorical leaves, each of which may list only some."""
    found: dict[int, set[int]] = {}
    users = []
    for name, node in nodes.items():
        draft.place = name
        if node["class"] == "Categorical":
            users.append(index(node["scope"][0]))
            found.setdefault(users[-1], set()).update(map(index, node["params"]["categories"]))
    draft.require_few(sum(len(found[variable]) for variable in users), MAX_ENTRIES, "probabilities")
    states = {variable: sorted(own) for variable, own in found.items() if own}
    draft.variables = {variable: Discrete(str(variable), own) for variable, own in states.items()}
    return states


def _leaf(draft: Draft, kind: str, scope: list[int], own: dict[str, Any], states: dict[int, list[int]]) -> int:
    if kind in ("Bernoulli", "BinaryCLT") and states and any(states.get(v, [0, 1])[:2] != [0, 1] for v in scope):
        draft.fail("A binary leaf shares its variable with categorical leaves whose categories do not start 0, 1.")
    if kind == "BinaryCLT":
        return _tree(draft, scope, own["tree"], own["params"])
    (variable,) = map(index, scope)
    if kind == "Bernoulli":
        return draft.categorical(variable, (1.0 - own["p"], own["p"]))
    if kind == "Gaussian":
        return draft.leaf(variable, leaves.Normal(), (float(own["mean"]), float(own["stddev"])))
    if kind == "Uniform":
        return draft.leaf(variable, leaves.Ramp(), (float(own["start"]), float(own["start"] + own["width"]), 0.0))
    if kind == "Isotonic":  # its densities are right only up to a factor
        return draft.histogram(variable, list(map(float, own["breaks"])), list(map(float, own["densities"])), False)[0]
    if kind != "Categorical":
        draft.fail(f"{kind!r} is not a kind of node that can be read.")
    given = dict(zip(own["categories"], map(float, own["probabilities"]), strict=True))
    return draft.categorical(variable, [given.get(state, 0.0) for state in states[variable]])


def _tree(draft: Draft, scope: list[int], parents: list[int], tables: list[Any]) -> int:
    """Add a Chow-Liu tree. `tables[i][a][b]` is ln P(variable i = b | its parent = a), and the root's parent is -1."""
    children: dict[int, list[int]] = {position: [] for position in range(-1, len(scope))}
    for position, parent in enumerate(parents):
        children.setdefault(parent, []).append(position)
    if not len(scope) == len(parents) == len(tables) == len(children) - 1 or len(children[-1]) != 1:
        draft.fail("A Chow-Liu tree needs one root, and a parent and a table for each variable.")
    given: dict[int, list[int]] = {}  # each subtree's distribution for each state of its parent
    for position in draft.bottom_up(-1, children, dict.fromkeys(children, draft.place))[:-1]:
        variable, (if_0, if_1) = index(scope[position]), map(draft.exp, tables[position])
        rows = [if_1] if parents[position] == -1 else [if_0, if_1]
        if children[position]:
            branches = [
                draft.product([draft.indicator(variable, state), *(given[c][state] for c in children[position])])
                for state in (0, 1)
            ]
            given[position] = [draft.sum(branches, row) for row in rows]
        else:
            given[position] = [draft.categorical(variable, (zero, one)) for zero, one in rows]
    return given[children[-1][0]][0]


def _lone_tree(draft: Draft, nodes: dict[Any, Any], arcs: list[tuple[Any, Any, Any]]) -> int:
    parents, ordered = {child: parent for parent, child, _ in arcs}, [nodes[name] for name in range(len(nodes))]
    if len(parents) < len(arcs):
        draft.fail("A variable of a Chow-Liu tree has two parents.")
    scope, tables = ([node[key] for node in ordered] for key in ("scope", "weight"))
    return _tree(draft, scope, [parents.get(name, -1) for name in range(len(nodes))], tables)
