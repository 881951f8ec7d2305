"""Formulas in files: DIMACS CNF, and SDDs with their vtrees. Variables are named by the file's numbers."""

from collections.abc import Iterable

from sumprod.data.schema import Schema
from sumprod.data.variables import Binary, Discrete
from sumprod.errors import InputError
from sumprod.files import PathLike, beside, read_bytes
from sumprod.formats.draft import Draft
from sumprod.formats.psdd import parse_vtree
from sumprod.formats.records import for_each_record, lines_of
from sumprod.limits import MAX_FORMULA_BYTES, MAX_VARIABLES
from sumprod.logic import sdd
from sumprod.logic.constraint import Constraint
from sumprod.logic.diagrams import FALSE, Diagram
from sumprod.logic.formulas import Atom, Between, Formula, Variables, any_of, require_discrete


def read_cnf(path: PathLike, variables: Variables = None) -> Formula:
    """Return the formula in a DIMACS file, gzipped or not, over all the variables that its header announces.

    `variables` gives names for them, or variables with two states of which the second means true.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (path := pathlib.Path(folder, "either.cnf")).write_text("p cnf 3 1\\n1 2 0")
    ...     read_cnf(path).count_models()
    6
    """
    draft, header = Draft(str(path)), list[int]()
    clauses, literals, has_ended = list[list[int]](), list[int](), False

    def take(*fields: str) -> None:
        nonlocal literals, has_ended
        if not header:
            if fields[:2] != ("p", "cnf") or len(fields) != 4 or not (fields[2] + fields[3]).isdecimal():
                draft.fail(f"Expected the header 'p cnf VARIABLES CLAUSES', but found {' '.join(fields)[:60]!r}.")
            header.extend(map(int, fields[2:]))
            draft.require_few(header[0], MAX_VARIABLES, "variables")
        elif has_ended := has_ended or fields == ("%",):  # SATLIB's files end in % and 0
            if fields not in (("%",), ("0",)):
                draft.fail("There is more after the % that ends the clauses.")
        else:
            for literal in map(int, fields):
                if abs(literal) > header[0]:
                    draft.fail(f"The header announces {header[0]} variables, but this is variable {abs(literal)}.")
                if literal:
                    literals.append(literal)
                else:
                    clauses.append(literals)
                    literals = []

    for_each_record(lines_of(read_bytes(path, MAX_FORMULA_BYTES)), draft, take, "whole numbers")
    if not header:
        draft.fail("The file has no header 'p cnf VARIABLES CLAUSES'.")
    if literals:
        draft.fail("The last clause does not end in 0. Is the file cut short?")
    if len(clauses) != header[1]:
        draft.fail(f"The header announces {header[1]} clauses, but there are {len(clauses)}.")
    own, atoms = _named(header[0], variables, path), dict[int, Formula]()
    for number, variable in enumerate(own, 1):
        atoms[-number], atoms[number] = (Atom(variable.name, state) for state in variable.states)
    return Between(len(clauses), len(clauses), tuple(any_of(map(atoms.get, clause)) for clause in clauses), own)


def read_sdd(path: PathLike, vtree: PathLike | None = None, variables: Variables = None) -> Constraint:
    """Return the constraint in an SDD file, over all variables of its vtree. This needs no PySDD.

    The `vtree` is by default the file of the same name. `variables` is as for `read_cnf`.
    """
    data = read_bytes(path, MAX_FORMULA_BYTES)
    if (vtree := vtree or beside(path, ".vtree")) is None:
        raise InputError(f"{path} needs its vtree: a file of the same name that ends in .vtree, or `vtree`.")
    tree = read_vtree(vtree)
    diagram = Diagram(_named(tree.count, variables, path))
    numbers = range(1, len(diagram.variables) + 1)
    literals = {sign * number: diagram.indicator(number - 1, sign > 0) for number in numbers for sign in (-1, 1)}
    if (root := sdd.parse(data, str(path), tree, diagram, literals)) == FALSE:
        raise InputError(f"The formula in {path} is unsatisfiable: no assignment of its variables makes it true.")
    return Constraint(diagram, root)


def read_vtree(path: PathLike, count: int | None = None) -> sdd.Vtree:
    """Return the vtree in a file, which must be over `count` variables if that is given."""
    return sdd.Vtree(list(parse_vtree(read_bytes(path, MAX_FORMULA_BYTES), str(path)).values()), str(path), count)


def _named(count: int, variables: Variables, path: PathLike) -> tuple[Discrete, ...]:
    if variables is None:
        return tuple(Binary(str(number)) for number in range(1, count + 1))
    is_list = isinstance(variables, Iterable) and not isinstance(variables, str | set | frozenset)
    own = [
        Binary(name) if isinstance(name, str) else name for name in map(require_discrete, variables if is_list else ())
    ]
    if not is_list or len(own) != count or any(len(variable.states) != 2 for variable in own):
        raise InputError(f"For {path}, variables must be a list of {count} names or variables with two states.")
    return Schema(own).variables  # type: ignore[return-value]
