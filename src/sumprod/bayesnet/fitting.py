"""Fitting the tables of a network whose arcs are given."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Seed
from sumprod.bayesnet.compilation.elimination import compile_network
from sumprod.bayesnet.compilation.sites import find_tables, with_tables
from sumprod.bayesnet.core.checks import checked_parents, discrete_schema
from sumprod.bayesnet.core.dag import Parents
from sumprod.bayesnet.core.networks import PlainBayesianNetwork
from sumprod.bayesnet.core.tables import entry_numbers, require_room
from sumprod.data.column_kinds import infer_schema
from sumprod.data.rows import Table, as_pandas
from sumprod.data.variables import Discrete, Unknown
from sumprod.engine.routing import table_counts
from sumprod.errors import InputError, require_type, suggestion
from sumprod.learn.training import Sample
from sumprod.queries.sampling import Seeds

Tables = dict[str, Floats]


def fit(
    rows: Table,
    structure: Parents | PlainBayesianNetwork,
    variables: Iterable[Discrete] | None = None,
    *,
    pseudocount: float = 0.1,
    weights: Any = None,
    epochs: int = 200,
    tolerance: float = 1e-6,
    seed: Seed = 0,
    unknown: Unknown = "error",
    on_epoch: Callable[[int, float], None] | None = None,
) -> PlainBayesianNetwork:
    """Return a network with fitted CPTs. `sumprod.bayesnet.fit` describes the arguments."""
    for name, number in (("pseudocount", pseudocount), ("epochs", epochs), ("tolerance", tolerance)):
        require_type(name, number, Real, "a number")
    if not (0 <= pseudocount < np.inf and epochs >= 1 and tolerance >= 0):
        raise InputError("Fitting needs a pseudocount and a tolerance from 0 up, and epochs from 1 up.")
    if isinstance(structure, PlainBayesianNetwork):
        if variables is not None:
            raise InputError("A network has its own variables; pass its parents to fit it over others.")
        network = structure
    else:
        network = _random_network(_columns(rows, structure) if variables is None else variables, structure, seed)
    sample = Sample.of(rows, network.schema, weights, unknown)
    is_full = ~np.isnan(sample.cells).any(axis=0)
    if is_full.all():
        return _with(network, _estimates(_counts(network, sample), pseudocount))

    # A little of the uniform distribution makes every row possible, whatever zeros the tables have.
    tables = {name: 0.999 * table + 0.001 / table.shape[-1] for name, table in network.tables.items()}
    circuit = compile_network(_with(network, tables))
    places = {name: table.index for name, table in find_tables(circuit).items()}
    full, partial = (sample.take(np.flatnonzero(own & (sample.weights > 0))) for own in (is_full, ~is_full))
    known, last_score = _counts(network, full), -np.inf
    for epoch in range(1, epochs + 1):
        logs, flows = table_counts(with_tables(circuit, {n: tables[n] for n in places}).evaluator, *partial)
        score = (logs @ partial.weights + _log_likelihood(known, tables)) / sample.weights.sum()
        expected = {name: known[name] + flows[at].reshape(known[name].shape) for name, at in places.items()}
        tables |= _estimates(expected, pseudocount)
        if on_epoch is not None:
            on_epoch(epoch, score)
        if abs(score - last_score) < tolerance:
            break
        last_score = score
    return _with(network, tables)


def _with(network: PlainBayesianNetwork, tables: Tables) -> PlainBayesianNetwork:
    return PlainBayesianNetwork(network.variables, network.parents, tables, network.causal)


def _columns(rows: Table, parents: Parents) -> Iterable[Any]:
    """Return a variable for each column that the arcs name."""
    frame = as_pandas(rows)
    if frame is None or not isinstance(parents, Mapping):
        raise InputError("Give a data frame and a mapping from each variable to its parents, or give `variables` too.")
    named = {str(n) for name, own in parents.items() for n in (name, *([own] if isinstance(own, str) else own))}
    columns = list(map(str, frame.columns))
    if absent := sorted(named - set(columns)):
        raise InputError(
            f"The table has no column {absent[0]!r}; list a hidden variable in `variables`. "
            f"{suggestion(absent[0], columns)}"
        )
    used = frame.loc[:, [str(name) in named for name in frame.columns]]
    for name, column in used.items():
        if column.isna().all() and not isinstance(column.dtype, pd.CategoricalDtype):
            raise InputError(f"The column {name} is empty, so its states are unknown. List it in `variables`.")
        if column.dtype.kind == "f" and not all(value.is_integer() for value in column.dropna().unique()):
            raise InputError(
                f"{name} holds fractions, but a network is discrete. Cut it into bins, or give `variables`."
            )
    return infer_schema(used, dict.fromkeys(named, "discrete"), np.ones(len(used)))[0].variables


def _random_network(variables: Iterable[Discrete], parents: Parents, seed: Seed) -> PlainBayesianNetwork:
    """Return a start for EM, whose rows differ so that the states of a hidden variable can part."""
    variables = list(variables)
    schema, rng = discrete_schema(variables), Seeds(seed).for_chunk(0)
    families = {name: [*own, name] for name, own in checked_parents(schema, parents).items()}
    shapes = {name: schema.state_counts[schema.find_all(family)].tolist() for name, family in families.items()}
    require_room(shapes.values())
    return PlainBayesianNetwork(
        variables, parents, _estimates({n: rng.random(shape) for n, shape in shapes.items()}, 0.2)
    )


def _counts(network: PlainBayesianNetwork, full: Sample) -> Tables:
    counts: Tables = {}
    for names, table in network.factors:
        entries = entry_numbers(full.cells, network.schema.find_all(names), table.shape)
        counts[names[-1]] = np.bincount(entries, full.weights, table.size).astype(float).reshape(table.shape)
    return counts


def _estimates(counts: Tables, pseudocount: float) -> Tables:
    """Return each row divided by its sum. A row that no data reaches is uniform."""
    tables = {}
    for name, own in counts.items():
        smoothed = own + np.where(own.any(axis=-1, keepdims=True), pseudocount, 1.0)
        tables[name] = smoothed / smoothed.sum(axis=-1, keepdims=True)
    return tables


def _log_likelihood(counts: Tables, tables: Tables) -> float:
    return sum(float(own[own > 0] @ np.log(tables[name][own > 0])) for name, own in counts.items())
