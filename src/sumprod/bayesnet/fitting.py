"""Fitting the tables of a network whose arcs are given."""

from collections.abc import Iterable, Mapping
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
from sumprod.data.variables import Discrete
from sumprod.engine.routing import table_counts
from sumprod.errors import InputError, suggestion
from sumprod.learn.parameters.loop import Schedule, run_full_batch
from sumprod.learn.parameters.m_step import reestimated
from sumprod.learn.training import Sample
from sumprod.queries.sampling import Seeds

Tables = dict[str, Floats]

_UNIFORM_SHARE = 0.001  # of the tables that EM starts from, so that every row is possible whatever zeros they have


def starting_network(
    rows: Table, structure: Parents | PlainBayesianNetwork, variables: Iterable[Discrete] | None, seed: Seed
) -> PlainBayesianNetwork:
    """Return the network from which EM starts: the one that is given, or one with random CPTs."""
    if not isinstance(structure, PlainBayesianNetwork):
        return _random_network(_columns(rows, structure) if variables is None else variables, structure, seed)
    if variables is not None:
        raise InputError("A network has its own variables; pass its parents to fit it over others.")
    return structure


def fitted(network: PlainBayesianNetwork, sample: Sample, schedule: Schedule) -> PlainBayesianNetwork:
    """Return the network with CPTs fitted to a sample: by counting, or by EM if cells are missing."""
    if np.isnan(sample.cells).any():
        return _with_tables(network, _tables_by_em(network, sample, schedule))
    return _with_tables(network, _estimates(_counts(network, sample), schedule.pseudocount))


def _tables_by_em(network: PlainBayesianNetwork, sample: Sample, schedule: Schedule) -> Tables:
    """Return the tables that fit rows with gaps. Full rows are counted once, and only the others need an E-step."""
    start = {
        name: (1 - _UNIFORM_SHARE) * table + _UNIFORM_SHARE / table.shape[-1] for name, table in network.tables.items()
    }
    circuit = compile_network(_with_tables(network, start))
    indices = {name: table.index for name, table in find_tables(circuit).items()}
    has_gaps = np.isnan(sample.cells).any(axis=0)
    has_weight = sample.weights > 0
    full_counts = _counts(network, sample.take(np.flatnonzero(~has_gaps & has_weight)))
    with_gaps = sample.take(np.flatnonzero(has_gaps & has_weight))

    def step(tables: Tables) -> tuple[Tables, float]:
        current = with_tables(circuit, {name: tables[name] for name in indices})
        logs, flows = table_counts(current.evaluator, *with_gaps)
        log_likelihood = logs @ with_gaps.weights + _log_likelihood(full_counts, tables)
        counts = {name: full_counts[name] + flows[index].reshape(tables[name].shape) for name, index in indices.items()}
        return tables | _estimates(counts, schedule.pseudocount), log_likelihood / sample.weights.sum()

    return run_full_batch(start, schedule, step)


def _with_tables(network: PlainBayesianNetwork, tables: Tables) -> PlainBayesianNetwork:
    return PlainBayesianNetwork(network.variables, network.parents, tables, network.causal)


def _columns(rows: Table, parents: Parents) -> Iterable[Any]:
    """Return a variable for each column that the arcs name."""
    frame = as_pandas(rows)
    if frame is None or not isinstance(parents, Mapping):
        raise InputError("Give a data frame and a mapping from each variable to its parents, or give `variables` too.")
    named = set(map(str, parents))
    for listed in parents.values():
        named.update([listed] if isinstance(listed, str) else map(str, listed))
    columns = list(map(str, frame.columns))
    absent = sorted(named - set(columns))
    if absent:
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
    schema = discrete_schema(variables)
    shapes = {
        child: schema.state_counts[schema.find_all([*its_parents, child])].tolist()
        for child, its_parents in checked_parents(schema, parents).items()
    }
    require_room(shapes.values())
    rng = Seeds(seed).for_chunk(0)
    random_counts = {name: rng.random(shape) for name, shape in shapes.items()}
    return PlainBayesianNetwork(variables, parents, _estimates(random_counts, pseudocount=0.2))


def _counts(network: PlainBayesianNetwork, full: Sample) -> Tables:
    """Return the weight of the rows that use each entry of each table. The rows have no gaps."""
    counts: Tables = {}
    for names, table in network.factors:
        entries = entry_numbers(full.cells, network.schema.find_all(names), table.shape)
        counts[names[-1]] = np.bincount(entries, full.weights, table.size).astype(float).reshape(table.shape)
    return counts


def _estimates(counts: Tables, pseudocount: float) -> Tables:
    """Return the tables after an M-step from uniform ones, which have no zeros. The counts are written over."""
    return {
        name: reestimated(np.full(seen.shape[-1], 1 / seen.shape[-1]), seen, pseudocount)
        for name, seen in counts.items()
    }


def _log_likelihood(counts: Tables, tables: Tables) -> float:
    return sum(float(seen[seen > 0] @ np.log(tables[name][seen > 0])) for name, seen in counts.items())
