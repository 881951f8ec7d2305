"""Probabilistic circuits: models that answer probability questions exactly."""

import importlib
from typing import Any

from sumprod.circuit import Circuit, load
from sumprod.data.conditions import AllOf, Interval, Not, Soft
from sumprod.data.variables import Binary, Count, Date, Discrete, Integer, Real, Variable
from sumprod.errors import (
    CellError,
    FileFormatError,
    ImpossibleEvidenceError,
    ImpossibleEvidenceWarning,
    InputError,
    LimitError,
    MissingExtraError,
    StructureError,
    SumprodError,
    SumprodWarning,
)
from sumprod.graph.nodes import (
    Bernoulli,
    Binomial,
    Categorical,
    Exponential,
    Gamma,
    Histogram,
    Indicator,
    Leaf,
    LogNormal,
    NegativeBinomial,
    Normal,
    Poisson,
    Product,
    Sum,
    Uniform,
)
from sumprod.parallel import get_threads, set_threads

__version__ = "0.1.0"

# Subpackages, and names from them, load on first use so that a query starts quickly.
_SUBPACKAGES = ("algebra", "bayesnet", "learn", "nn", "structures")
_LAZY_NAMES = {"fit": "learn", "read_table": "tables", "write_table": "tables"}


def __getattr__(name: str) -> Any:
    if name in _SUBPACKAGES:
        return importlib.import_module(f"sumprod.{name}")
    if name in _LAZY_NAMES:
        return getattr(importlib.import_module(f"sumprod.{_LAZY_NAMES[name]}"), name)
    raise AttributeError(f"module 'sumprod' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *_SUBPACKAGES, *_LAZY_NAMES})
