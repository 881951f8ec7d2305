"""Learning a circuit with Properties 1 and 2 of Papantonis and Belle, so that it decompiles with no hidden variable.

Each variable gets parents, and the contexts of those parents that the data cannot tell apart share one row of weights.
The network is then compiled, so that sums with the same row and the same children are one node.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from sumprod.circuit import Circuit
from sumprod.data.schema import Name, Schema
from sumprod.errors import InputError, require_known, require_number
from sumprod.learn.job import Job
from sumprod.learn.networks.compiling import affordable_plan, compiled
from sumprod.learn.networks.contexts import merged_table
from sumprod.learn.networks.scores import PRIOR, FamilyScores
from sumprod.learn.networks.search import search_order
from sumprod.learn.parameters.expectation_maximization import em_with_prior
from sumprod.learn.ranges import Ranges
from sumprod.parallel import in_order


class _Budget(NamedTuple):
    """What an effort may spend."""

    starts: int  # of the search for an order
    cells: float  # that the search may count
    max_size: float


_BUDGETS = {  # chosen by hand
    "fast": _Budget(starts=1, cells=1e9, max_size=2e4),
    "normal": _Budget(starts=4, cells=5e9, max_size=1e5),
    "best": _Budget(starts=16, cells=1e11, max_size=1e6),
}


def decompilable(
    job: Job,
    order: Iterable[Name] | None = None,
    ranges: int | None = None,
    max_size: float | None = None,
    **unknown: Any,
) -> Circuit:
    """Return a circuit whose arcs all follow `order`, parents first; without one, the order is searched for.

    >>> import sumprod as sp
    >>> table = {"rain": [0, 1] * 40, "wet": [0, 1] * 40, "coin": [0, 0, 1, 1] * 20}
    >>> sp.bayesnet.decompile(sp.fit(table, method="decompilable", order=["coin", "rain", "wet"])).arcs
    [('rain', 'wet')]
    """
    require_known(unknown, ["order", "ranges", "max_size", "bins"])
    if ranges is not None:
        require_number("ranges", ranges, least=2)
    if max_size is not None:
        require_number("max_size", max_size, least=1)
    schema = job.data.schema
    budget = _BUDGETS[job.effort]
    positions = None if order is None else _checked_order(schema, order)
    binning = Ranges.of(job.data, None if ranges is None else int(ranges))
    scores = FamilyScores(binning.coarse(job.data))
    if positions is None:
        positions = search_order(scores, job.rng, budget.starts, budget.cells)
    job.report(0.6)

    ranks = np.argsort(positions).tolist()
    parent_sets = list(in_order(lambda child: scores.best(child, ranks)[1], range(len(schema))))
    strengths = {
        (parent, child): scores.score(child, parents) - scores.score(child, parents - {parent})
        for child, parents in enumerate(parent_sets)
        for parent in parents
    }
    plan = affordable_plan(scores.sizes.tolist(), strengths, max_size or budget.max_size)
    tables = []
    for child, parents in enumerate(parent_sets):
        kept = sorted(parent for parent in parents if (parent, child) not in plan.dropped)
        tables.append(merged_table(kept, scores.counts(child, kept)))

    model, is_weight = compiled(binning, tables, plan.order)
    if (job.data.codes == job.data.sizes).any():  # EM lets the rows with gaps count in every table
        fixed = model.parameters  # the histograms within ranges
        model = em_with_prior(model, job.data.sample, lambda counts: np.where(is_weight, counts + PRIOR, fixed))
    settings = {
        "order": [schema.names[position] for position in positions],
        "contexts": sum(table.classes.size for table in tables),
        "classes": sum(len(table.counts) for table in tables),
        "arcs_dropped": len(plan.dropped),
    }
    return model.with_parameters(model.parameters, {"settings": settings})


def _checked_order(schema: Schema, order: Iterable[Name]) -> list[int]:
    """Return the positions of the variables in an order, which may also name columns that were left out."""
    if not isinstance(order, Iterable) or isinstance(order, str | set | frozenset):
        raise InputError(f"The order must be a list of columns, parents first, not {order!r}.")
    positions = [schema.find(name) for name in order if str(name) not in schema.left_out]
    mentions = np.bincount(np.array(positions, int), minlength=len(schema))
    for name, count in zip(schema.names, mentions, strict=True):
        if count != 1:
            raise InputError(f"The order must name each column once, and it names {name} {count} times.")
    return positions
