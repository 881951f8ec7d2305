"""Formulas in files: DIMACS CNF, and SDDs with their vtrees. Variables are named by the file's numbers."""

from collections.abc import Iterable

from sumprod.data.schema import Schema
from sumprod.data.variables import Binary, Discrete
from sumprod.errors import InputError
from sumprod.files import PathLike, beside, read_bytes
from sumprod.formats.draft import Draft
from sumprod.formats.records import for_each_record, lines_of
from sumprod.limits import MAX_FORMULA_BYTES, MAX_IMPLIED_VARIABLES, MAX_VARIABLES
from sumprod.logic.compilation import sdd
from sumprod.logic.compilation.ddnnf import DDNNF
from sumprod.logic.compilation.diagrams import FALSE, Diagram
from sumprod.logic.formulas import Atom, Between, Constraint, Formula, Variables, any_of, require_discrete


def read_cnf(path: PathLike, variables: Variables = None) -> Formula:
    """Return the formula in a DIMACS file, gzipped or not, over all the variables that its header announces.

    `variables` gives names for them, or variables with two states of which the second means true.

    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "either.cnf")
    ...     _ = path.write_text("p cnf 3 1\\n1 2 0")
    ...     read_cnf(path).count_models()
    6
    """
    parser = _DimacsParser(str(path))
    for_each_record(lines_of(read_bytes(path, MAX_FORMULA_BYTES)), parser.draft, parser.take, "whole numbers")
    parser.require_complete()
    if variables is None:  # a header of a few bytes must not ask for a circuit of gigabytes
        mentioned = {abs(literal) for clause in parser.clauses for literal in clause}
        what = "variables that no clause mentions (to have them all the same, list them as `variables`)"
        parser.draft.require_few(parser.variable_count - len(mentioned), MAX_IMPLIED_VARIABLES, what)
    declared = _named(parser.variable_count, variables, path)
    atoms: dict[int, Formula] = {}
    for number, variable in enumerate(declared, 1):
        false, true = variable.states
        atoms[-number] = Atom(variable.name, false)
        atoms[number] = Atom(variable.name, true)
    clauses = tuple(any_of(map(atoms.get, clause)) for clause in parser.clauses)
    return Between(len(clauses), len(clauses), clauses, declared)


def read_sdd(path: PathLike, vtree: PathLike | None = None, variables: Variables = None) -> Constraint:
    """Return the constraint in an SDD file, over all variables of its vtree. This needs no PySDD.

    The `vtree` is by default the file of the same name. `variables` is as for `read_cnf`.
    """
    data = read_bytes(path, MAX_FORMULA_BYTES)
    vtree = vtree or beside(path, ".vtree")
    if vtree is None:
        raise InputError(f"{path} needs its vtree: a file of the same name that ends in .vtree, or `vtree`.")
    tree = sdd.read_vtree(vtree)
    diagram = Diagram(_named(tree.count, variables, path))
    literals = {}
    for position in range(tree.count):
        literals[-(position + 1)] = diagram.indicator(position, 0)
        literals[position + 1] = diagram.indicator(position, 1)
    root = sdd.parse(data, str(path), tree, diagram, literals)
    if root == FALSE:
        raise InputError(f"The formula in {path} is unsatisfiable: no assignment of its variables makes it true.")
    return Constraint(DDNNF(diagram, root))


class _DimacsParser:
    """Reads a header and then clauses, each a list of signed variables that ends in 0 and may span lines."""

    def __init__(self, source: str) -> None:
        self.draft = Draft(source)
        self.variable_count = 0
        self.clauses: list[list[int]] = []
        self._announced_clauses: int | None = None
        self._open_clause: list[int] = []
        self._has_ended = False

    def take(self, *fields: str) -> None:
        """Read one line."""
        if self._announced_clauses is None:
            self._take_header(fields)
        elif fields == ("%",):  # SATLIB's files end in % and 0
            self._has_ended = True
        elif not self._has_ended:
            self._take_literals(fields)
        elif fields != ("0",):
            self.draft.fail("There is more after the % that ends the clauses.")

    def require_complete(self) -> None:
        """Raise unless the file held all that its header announced."""
        if self._announced_clauses is None:
            self.draft.fail("The file has no header 'p cnf VARIABLES CLAUSES'.")
        if self._open_clause:
            self.draft.fail("The last clause does not end in 0. Is the file cut short?")
        if len(self.clauses) != self._announced_clauses:
            self.draft.fail(
                f"The header announces {self._announced_clauses} clauses, but there are {len(self.clauses)}."
            )

    def _take_header(self, fields: tuple[str, ...]) -> None:
        if fields[:2] != ("p", "cnf") or len(fields) != 4 or not (fields[2] + fields[3]).isdecimal():
            self.draft.fail(f"Expected the header 'p cnf VARIABLES CLAUSES', but found {' '.join(fields)[:60]!r}.")
        self.variable_count = int(fields[2])
        self._announced_clauses = int(fields[3])
        self.draft.require_few(self.variable_count, MAX_VARIABLES, "variables")

    def _take_literals(self, fields: tuple[str, ...]) -> None:
        for literal in map(int, fields):
            if abs(literal) > self.variable_count:
                self.draft.fail(
                    f"The header announces {self.variable_count} variables, but this is variable {abs(literal)}."
                )
            if literal:
                self._open_clause.append(literal)
            else:
                self.clauses.append(self._open_clause)
                self._open_clause = []


def _named(count: int, variables: Variables, path: PathLike) -> tuple[Discrete, ...]:
    """Return the variables of a file: those that the user lists, or else binary ones named by their numbers."""
    if variables is None:
        return tuple(Binary(str(number)) for number in range(1, count + 1))
    misfit = InputError(f"For {path}, variables must be a list of {count} names or variables with two states.")
    if isinstance(variables, str | set | frozenset) or not isinstance(variables, Iterable):
        raise misfit
    listed = tuple(Binary(given) if isinstance(given, str) else given for given in map(require_discrete, variables))
    if len(listed) != count or any(len(variable.states) != 2 for variable in listed):
        raise misfit
    Schema(listed)  # raises if a name comes twice
    return listed
