"""Files of logical constraints as models: the uniform distribution on the rows that satisfy them."""

from pathlib import Path
from typing import Any

import sumprod as sp
from sumprod.errors import InputError
from sumprod.files import ending_of


def is_formula_file(path: Path) -> bool:
    """Return whether the ending of a file names an SDD or a formula in DIMACS form."""
    return ending_of(path) in sp.formats.endings.FORMULA_READERS


def read_formula(path: Path, **options: Any) -> "sp.Circuit":
    """Return the model of an SDD, which takes `vtree` and `variables`, or of a formula, which takes `variables`."""
    is_sdd = ending_of(path) == ".sdd"
    if wrong := options.keys() - ({"vtree", "variables"} if is_sdd else {"variables"}):
        raise InputError(f"--{min(wrong)} does not apply to {path}.")
    if isinstance(options.get("variables"), int):
        raise InputError(f"{path} has a count of its variables, so --variables can only name them.")
    return (sp.logic.read_sdd(path, **options) if is_sdd else sp.logic.read_cnf(path, **options).compile()).circuit
