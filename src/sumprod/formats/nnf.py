"""Deterministic, decomposable negation normal forms, as c2d and d4 write them. Ace uses c2d's layout too."""

from collections.abc import Callable

from sumprod.circuit import Circuit
from sumprod.data.variables import Binary
from sumprod.errors import StructureError
from sumprod.formats.draft import Draft
from sumprod.formats.records import Ids, counted, for_each_record, lines_of
from sumprod.formats.units import below
from sumprod.graph.graph import INPUT, NONE, PRODUCT
from sumprod.graph.properties import determinism
from sumprod.limits import MAX_VARIABLES

FALSE, TRUE = -1, -2  # they stand in for nodes, and are simplified away


def parse(data: bytes, source: str, count: int | None = None) -> tuple[Draft, int]:
    """Return the nodes of a formula over `count` variables, and its root, which may be FALSE."""
    draft, lines = Draft(source, first=1), lines_of(data)
    draft.gaps, largest = "free", 0

    def literal(number: int) -> int:
        nonlocal largest
        largest = max(largest, abs(number))
        draft.require_few(largest, MAX_VARIABLES, "variables")
        if count is not None and largest > count:
            draft.fail(f"The formula is to have {count} variables, but this is variable {largest}.")
        return draft.literal(number)

    first = next((line.split()[0] for line in lines if line.strip()[:1] not in ("", "c")), "")
    root, declared = read_c2d(lines, draft, literal) if first == "nnf" else (_read_d4(lines, draft, literal), None)
    if declared is not None and largest > declared:
        draft.place = next(node.place for node in draft.nodes if node.variable > declared)
        draft.fail(f"The header announces {declared} variables, but this line has a later one.")
    count = count if count is not None else largest if declared is None else declared
    draft.require_few(count, MAX_VARIABLES, "variables")
    draft.variables = {number: Binary(str(number)) for number in range(1, count + 1)}
    return draft, draft.constant(1) if root == TRUE else root


def read_c2d(lines: list[str], draft: Draft, literal: Callable[[int], int]) -> tuple[int, int]:
    """Return the root, and the number of variables in the header. `literal` gives the node of a signed number."""
    ids: Ids[int] = Ids(draft)
    header: list[int] = []

    def take(tag: str, *fields: str) -> None:
        if not header:
            if tag != "nnf" or len(fields) != 3:
                draft.fail("Expected a header: nnf, and the numbers of nodes, edges and variables.")
            header.extend(map(int, fields))
        elif tag in ("L", "l") and len(fields) == 1:
            ids.define(len(ids.items), literal(int(fields[0])))
        elif tag in ("A", "*"):
            ids.define(len(ids.items), _conjunction(draft, ids.find(counted(fields))))
        elif tag in ("O", "+"):  # the first names the variable that it decides on
            ids.define(len(ids.items), _disjunction(draft, ids.find(counted(fields[tag == "O" :]))))
        else:
            raise ValueError

    for_each_record(lines, draft, take, "an L, A or O line")
    return ids.root(header[0] if header else None), header[2]


def _read_d4(lines: list[str], draft: Draft, literal: Callable[[int], int]) -> int:
    ids: Ids[tuple[int, str, int]] = Ids(draft)  # each node's id, letter and line
    arcs: dict[int, list[tuple[int, list[int], int]]] = {}  # by parent: the child, the literals and the line

    def take(*fields: str) -> None:
        if fields[-1] != "0" or len(fields) < 3:
            raise ValueError
        if fields[0] in ("a", "o", "t", "f") and len(fields) == 3:
            ids.define(fields[1], (int(fields[1]), fields[0], draft.place))
            arcs[int(fields[1])] = []
            return
        (parent, tag, _), (child, _, _) = ids.find(fields[:2])
        if tag in "tf":
            draft.fail(f"The node {parent} is a constant, so no arc can leave it.")
        arcs[parent].append((child, [literal(int(field)) for field in fields[2:-1]], draft.place))

    for_each_record(lines, draft, take, "c2d's header 'nnf', or a node or an arc of d4 that ends in 0")
    ids.root()
    root = next(iter(arcs))
    if not arcs[root] and ids.items[root][1] in "ao":
        draft.fail("The root has no arc. Is the file cut short?")
    children = {parent: [arc[0] for arc in own] for parent, own in arcs.items()}
    nodes: dict[int, int] = {}
    for node in draft.bottom_up(root, children, {node: place for node, _, place in ids.items.values()}):
        branches = []
        for child, literals, place in arcs[node]:
            draft.place = place
            branches.append(_conjunction(draft, [*literals, nodes[child]]))
        _, tag, draft.place = ids.items[node]
        nodes[node] = (_conjunction if tag in "at" else _disjunction)(draft, branches)
    return nodes[root]


def _conjunction(draft: Draft, children: list[int]) -> int:
    if FALSE in children:
        return FALSE
    factors = [child for child in children if child != TRUE]
    return draft.product(factors) if factors else TRUE


def _disjunction(draft: Draft, children: list[int]) -> int:
    terms = [child for child in children if child != FALSE]
    if len(terms) < 2:
        return terms[0] if terms else FALSE
    return draft.sum([draft.constant(1) if term == TRUE else term for term in terms])


def model_count(draft: Draft, root: int) -> int:
    """Return the number of assignments that satisfy a formula that is known to be deterministic and decomposable."""
    # Each node holds in a share count / 2^bits of all assignments, so no branch needs smoothing.
    shares: list[tuple[int, int]] = []
    for node in below(draft.nodes, root):
        if node.kind == INPUT:
            count, bits = 1, int(node.variable != NONE)
        elif node.kind == PRODUCT:
            count, bits = 1, 0
            for child in node.children:
                count, bits = count * shares[child][0], bits + shares[child][1]
        else:
            bits = max(shares[child][1] for child in node.children)
            count = sum(shares[child][0] << bits - shares[child][1] for child in node.children)
        shares.append((count, bits))
    return count << len(draft.variables) - bits


def _unproved_disjunction(draft: Draft, root: int) -> int | None:
    """Return the line of the first disjunction whose branches are not kept apart by opposite literals, if any."""
    implied: list[tuple[int, int]] = []  # the variables that each node sets to 0 and to 1, as bits
    for node in below(draft.nodes, root):
        zeros = ones = 0
        if node.kind == PRODUCT:
            for child in node.children:
                zeros, ones = zeros | implied[child][0], ones | implied[child][1]
        elif node.kind != INPUT:
            terms, zeros, ones = [implied[child] for child in node.children], -1, -1
            for place, (own_zeros, own_ones) in enumerate(terms):
                if place > 1000 or not all(own_zeros & b or own_ones & a for a, b in terms[:place]):
                    return node.place
                zeros, ones = zeros & own_zeros, ones & own_ones
        elif node.variable != NONE:
            zeros, ones = (0, 1 << node.variable) if getattr(node.family, "first", 0) else (1 << node.variable, 0)
        implied.append((zeros, ones))
    return None


def require_deterministic(draft: Draft, root: int, circuit: Circuit) -> None:
    """Raise if some models would count twice. Where that is neither proved nor refuted, the format is trusted."""
    place = _unproved_disjunction(draft, root)
    if place is not None and determinism(circuit.graph, circuit.parameters).holds is False:
        draft.place = place
        draft.fail(
            "The formula is not deterministic: two branches of this or a later disjunction share a model.",
            StructureError,
        )
