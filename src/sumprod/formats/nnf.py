"""The files of c2d and d4: formulas in deterministic, decomposable negation normal form (d-DNNF).

A conjunction becomes a product, and a disjunction a sum without weights. Ace uses c2d's layout too.
"""

from collections.abc import Callable
from typing import NamedTuple

from sumprod.formats.draft import Draft
from sumprod.formats.records import Ids, counted, for_each_record, lines_of
from sumprod.limits import MAX_VARIABLES

# They stand in for nodes, and are simplified away.
FALSE = -1
TRUE = -2


class Formula(NamedTuple):
    """The nodes of a formula, its root, which may be FALSE, and the number of its variables."""

    draft: Draft
    root: int
    variable_count: int


class _D4Node(NamedTuple):
    id: int
    letter: str  # a(nd), o(r), t(rue) or f(alse)
    line: int


class _D4Arc(NamedTuple):
    child: int
    literals: list[int]  # their nodes, which are conjoined with the child
    line: int


def parse(data: bytes, source: str, variable_count: int | None = None) -> Formula:
    """Return the formula in a file. By default its variables are the header's, or those up to the last in use."""
    lines = lines_of(data)
    draft = Draft(source, first=1)
    draft.gaps = "free"
    last_variable = 0

    def literal(number: int) -> int:
        nonlocal last_variable
        if abs(number) > last_variable:
            last_variable = abs(number)
            draft.require_few(last_variable, MAX_VARIABLES, "variables")
            if variable_count is not None and last_variable > variable_count:
                draft.fail(f"The formula is to have {variable_count} variables, but this is variable {last_variable}.")
        return draft.literal(number)

    first_word = next((line.split()[0] for line in lines if line.strip()[:1] not in ("", "c")), "")
    if first_word == "nnf":
        root, count_in_file = read_c2d(lines, draft, literal)
        if last_variable > count_in_file:
            draft.place = next(node.place for node in draft.nodes if node.variable > count_in_file)
            draft.fail(f"The header announces {count_in_file} variables, but this line has a later one.")
    else:
        root = _read_d4(lines, draft, literal)
        count_in_file = last_variable
    if variable_count is None:
        variable_count = count_in_file
    draft.require_few(variable_count, MAX_VARIABLES, "variables")
    return Formula(draft, draft.constant(1) if root == TRUE else root, variable_count)


def read_c2d(lines: list[str], draft: Draft, literal: Callable[[int], int]) -> tuple[int, int]:
    """Return the root, and the number of variables in the header. `literal` gives the node of a signed number."""
    ids: Ids[int] = Ids(draft)
    header: list[int] = []  # the numbers of nodes, edges and variables

    def take(tag: str, *fields: str) -> None:
        if not header:
            if tag != "nnf" or len(fields) != 3:
                draft.fail("Expected a header: nnf, and the numbers of nodes, edges and variables.")
            header.extend(map(int, fields))
            return
        if tag in ("L", "l") and len(fields) == 1:
            node = literal(int(fields[0]))
        elif tag in ("A", "*"):
            node = _conjunction(draft, ids.find(counted(fields)))
        elif tag == "+":
            node = _disjunction(draft, ids.find(counted(fields)))
        elif tag == "O":  # it first names the variable that it decides on
            node = _disjunction(draft, ids.find(counted(fields[1:])))
        else:
            raise ValueError
        ids.define(len(ids.items), node)

    for_each_record(lines, draft, take, "an L, A or O line")
    root = ids.root(declared=header[0] if header else None)
    return root, header[2]


def _read_d4(lines: list[str], draft: Draft, literal: Callable[[int], int]) -> int:
    """Return the root, which is the first node. A line is a node such as "o 1 0", or an arc such as "1 2 -3 0"."""
    ids: Ids[_D4Node] = Ids(draft)
    arcs: dict[int, list[_D4Arc]] = {}  # by parent

    def take(*fields: str) -> None:
        if fields[-1] != "0" or len(fields) < 3:
            raise ValueError
        if fields[0] in ("a", "o", "t", "f") and len(fields) == 3:
            node = _D4Node(int(fields[1]), fields[0], draft.place)
            ids.define(node.id, node)
            arcs[node.id] = []
            return
        parent, child = ids.find(fields[:2])
        if parent.letter in "tf":
            draft.fail(f"The node {parent.id} is a constant, so no arc can leave it.")
        arcs[parent.id].append(_D4Arc(child.id, [literal(int(field)) for field in fields[2:-1]], draft.place))

    for_each_record(lines, draft, take, "c2d's header 'nnf', or a node or an arc of d4 that ends in 0")
    ids.root()  # refuses a file without nodes
    root = next(iter(ids.items.values()))
    if root.letter in "ao" and not arcs[root.id]:
        draft.fail("The root has no arc. Is the file cut short?")

    children = {parent: [arc.child for arc in arcs[parent]] for parent in arcs}
    made: dict[int, int] = {}
    for parent in draft.bottom_up(root.id, children, {node.id: node.line for node in ids.items.values()}):
        branches = []
        for arc in arcs[parent]:
            draft.place = arc.line
            branches.append(_conjunction(draft, [*arc.literals, made[arc.child]]))
        draft.place = ids.items[parent].line
        # True is the empty conjunction, and false the empty disjunction.
        combine = _conjunction if ids.items[parent].letter in "at" else _disjunction
        made[parent] = combine(draft, branches)
    return made[root.id]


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
