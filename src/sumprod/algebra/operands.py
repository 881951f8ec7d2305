"""The checks that the arguments of an operation are circuits, and that their variables agree."""

from sumprod.circuit import Circuit
from sumprod.data.schema import Schema
from sumprod.data.variables import Discrete, Variable
from sumprod.errors import InputError


def require_circuits(*circuits: object) -> None:
    """Raise unless all arguments are circuits."""
    for circuit in circuits:
        if not isinstance(circuit, Circuit):
            raise InputError(f"Expected a Circuit, not a {type(circuit).__name__}.")


def joint_schema(*schemas: Schema) -> Schema:
    """Return the variables of several schemas, in the order in which they first appear."""
    by_name: dict[str, Variable] = {}
    for schema in schemas:
        for variable in schema.variables:
            first = by_name.setdefault(variable.name, variable)
            if not _agree(first, variable):
                raise InputError(f"The circuits disagree about a variable: {first!r} and {variable!r}.")
    left_out = dict.fromkeys(name for schema in schemas for name in schema.left_out if name not in by_name)
    return Schema(by_name.values(), left_out)


def same_schema(*circuits: Circuit) -> Schema:
    """Return the variables of some circuits, which must all have the same ones, in any order."""
    schema = joint_schema(*(circuit.schema for circuit in circuits))
    for circuit in circuits:
        absent = [name for name in schema.names if name not in circuit.schema.positions]
        if absent:
            raise InputError(f"The circuits must have the same variables, and only some have {absent[0]}.")
    return schema


def _agree(first: Variable, second: Variable) -> bool:
    if isinstance(first, Discrete) and isinstance(second, Discrete):
        return first.states == second.states
    return first == second
