"""The JSON files of DeeProb-kit: a NetworkX node-link graph of a circuit, or of one Chow-Liu tree."""

import json
from operator import index
from typing import Any, NamedTuple

from sumprod import leaves
from sumprod.data.variables import Discrete
from sumprod.errors import FileFormatError, InputError
from sumprod.formats.draft import Draft
from sumprod.limits import MAX_IMPLIED_ENTRIES

_ROOT = 0  # the id of a circuit's root
_NO_PARENT = -1  # in a Chow-Liu tree

_Nodes = dict[Any, dict[str, Any]]  # the JSON objects by their ids
_Categories = dict[int, list[int]]  # by variable


class _Link(NamedTuple):
    """In a circuit, from a child to its parent, with its position there. In a tree, from a parent to its child."""

    source: Any
    target: Any
    position: Any


def parse(data: bytes, source: str) -> tuple[Draft, int]:
    """Return the nodes of a circuit and its root."""
    nodes, links = _node_link_graph(data, source)
    draft = Draft(source, where="node {}".format)  # the whole file is one line
    draft.place = _ROOT
    read = _circuit if "class" in nodes[_ROOT] else _lone_tree
    try:
        return draft, read(draft, nodes, links)
    except InputError:
        raise
    except KeyError as error:
        draft.fail(f"A node lacks {error}.")
    except (ValueError, IndexError, TypeError, OverflowError):
        draft.fail("A node has a scope, weights, parameters or links of the wrong kind.")


def _node_link_graph(data: bytes, source: str) -> tuple[_Nodes, list[_Link]]:
    """Return the nodes, by id, and the links of a graph in NetworkX's node-link JSON."""
    try:
        document = json.loads(data)
        nodes = {node["id"]: node for node in document["nodes"]}
        listed_links = document["links" if "links" in document else "edges"]  # NetworkX renamed them
        links = [_Link(link["source"], link["target"], link.get("idx")) for link in listed_links]
        absent = {_ROOT, *(link.source for link in links), *(link.target for link in links)} - nodes.keys()
    except json.JSONDecodeError as error:
        raise FileFormatError(f"The file is not JSON: {error.msg}. ({source}, line {error.lineno})") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise FileFormatError(f"{source} is not a graph from DeeProb-kit, with its nodes and links.") from None
    if absent:
        raise FileFormatError(f"{source} lacks the node {absent.pop()!r}.")
    if len(nodes) < len(document["nodes"]):
        raise FileFormatError(f"Two nodes of {source} have the same id.")
    return nodes, links


def _circuit(draft: Draft, nodes: _Nodes, links: list[_Link]) -> int:
    """Add the nodes below the root to the draft, children first, and return the root."""
    children = _children(draft, nodes, links)
    categories = _declare_categories(draft, nodes)
    made: dict[Any, int] = {}
    for name in draft.bottom_up(_ROOT, children, places={name: name for name in nodes}):
        draft.place = name
        node = nodes[name]
        if node["class"] == "Sum":
            made[name] = draft.sum([made[child] for child in children[name]], list(map(float, node["weights"])))
        elif node["class"] == "Product":
            made[name] = draft.product([made[child] for child in children[name]])
        elif children[name]:
            draft.fail(f"A {node['class']} node cannot have children.")
        else:
            made[name] = _leaf(draft, node, categories)
    return made[_ROOT]


def _children(draft: Draft, nodes: _Nodes, links: list[_Link]) -> dict[Any, list[Any]]:
    """Return each node's children, in the order of its weights."""
    by_position: dict[Any, dict[int, Any]] = {name: {} for name in nodes}
    for child, parent, position in links:
        draft.place = parent
        if by_position[parent].setdefault(position, child) != child:
            draft.fail(f"Two children have the position {position}.")
    children = {}
    for parent, child_at in by_position.items():
        draft.place = parent
        children[parent] = [child_at[position] for position in range(len(child_at))] if child_at else []
    return children


def _declare_categories(draft: Draft, nodes: _Nodes) -> _Categories:
    """Return the states of each variable with categorical leaves, each of which may list only some."""
    found: dict[int, set[int]] = {}
    lengths = []  # by leaf: its variable, and how many states it lists
    for name, node in nodes.items():
        draft.place = name
        if node["class"] == "Categorical":
            variable = index(node["scope"][0])
            listed = set(map(index, node["params"]["categories"]))
            found.setdefault(variable, set()).update(listed)
            lengths.append((variable, len(listed)))
    zeros = sum(len(found[variable]) - length for variable, length in lengths)
    draft.require_few(zeros, MAX_IMPLIED_ENTRIES, "probabilities that the file does not list")
    categories = {variable: sorted(states) for variable, states in found.items() if states}
    draft.variables = {variable: Discrete(str(variable), states) for variable, states in categories.items()}
    return categories


def _leaf(draft: Draft, node: dict[str, Any], categories: _Categories) -> int:
    """Add one of DeeProb-kit's leaves to the draft, and return it."""
    kind = node["class"]
    parameters = node["params"]
    if categories and kind in ("Bernoulli", "BinaryCLT"):
        for variable in node["scope"]:
            if categories.get(variable, [0, 1])[:2] != [0, 1]:
                draft.fail(
                    "A binary leaf shares its variable with categorical leaves whose categories do not start 0, 1."
                )
    if kind == "BinaryCLT":
        return _chow_liu_tree(draft, node["scope"], parameters["tree"], parameters["params"])
    (variable,) = map(index, node["scope"])
    if kind == "Bernoulli":
        return draft.categorical(variable, (1.0 - parameters["p"], parameters["p"]))
    if kind == "Categorical":
        listed = dict(zip(parameters["categories"], map(float, parameters["probabilities"]), strict=True))
        return draft.categorical(variable, [listed.get(state, 0.0) for state in categories[variable]])
    if kind == "Gaussian":
        return draft.leaf(variable, leaves.Normal(), (float(parameters["mean"]), float(parameters["stddev"])))
    if kind == "Uniform":
        low = float(parameters["start"])
        return draft.leaf(variable, leaves.Ramp(), (low, low + parameters["width"], 0.0))
    if kind != "Isotonic":
        draft.fail(f"{kind!r} is not a kind of node that can be read.")
    edges = list(map(float, parameters["breaks"]))
    densities = list(map(float, parameters["densities"]))  # which are right only up to a factor
    leaf, _ = draft.histogram(variable, edges, densities, whole=False)
    return leaf


def _chow_liu_tree(draft: Draft, scope: list[int], parents: list[int], tables: list[Any]) -> int:
    """Add a tree over binary variables. `tables[i][a][b]` is ln P(variable i = b | its parent = a)."""
    children: dict[int, list[int]] = {position: [] for position in (_NO_PARENT, *range(len(scope)))}
    for position, parent in enumerate(parents):
        children.setdefault(parent, []).append(position)
    if not len(scope) == len(parents) == len(tables) == len(children) - 1 or len(children[_NO_PARENT]) != 1:
        draft.fail("A Chow-Liu tree needs one root, and a parent and a table for each variable.")
    (root,) = children[_NO_PARENT]

    subtrees: dict[int, list[int]] = {}  # by position: its distribution for each state of its parent
    for position in draft.bottom_up(_NO_PARENT, children, dict.fromkeys(children, draft.place))[:-1]:
        variable = index(scope[position])
        given_0, given_1 = map(draft.exp, tables[position])
        rows = [given_1] if position == root else [given_0, given_1]
        if not children[position]:
            subtrees[position] = [draft.categorical(variable, (zero, one)) for zero, one in rows]
            continue
        branches = []
        for state in (0, 1):
            below = [subtrees[child][state] for child in children[position]]
            branches.append(draft.product([draft.indicator(variable, state), *below]))
        subtrees[position] = [draft.sum(branches, row) for row in rows]
    return subtrees[root][0]


def _lone_tree(draft: Draft, nodes: _Nodes, links: list[_Link]) -> int:
    parent_of = {link.target: link.source for link in links}
    if len(parent_of) < len(links):
        draft.fail("A variable of a Chow-Liu tree has two parents.")
    positions = range(len(nodes))
    return _chow_liu_tree(
        draft,
        scope=[nodes[position]["scope"] for position in positions],
        parents=[parent_of.get(position, _NO_PARENT) for position in positions],
        tables=[nodes[position]["weight"] for position in positions],
    )
