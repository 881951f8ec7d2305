"""From a table to a model, in one call."""

from collections.abc import Callable
from typing import Any

from sumprod.arrays import Seed
from sumprod.circuit import Circuit
from sumprod.data.rows import Table
from sumprod.errors import InputError, suggestion
from sumprod.learn.automatic import single_run, tuned_mixture
from sumprod.learn.column_kinds import Kinds
from sumprod.learn.deep import einsum_network, hidden_tree, random_tensorised
from sumprod.learn.job import Job, read_training, read_validation
from sumprod.queries.sampling import generator

EFFORTS = ("fast", "normal", "best")
METHODS: dict[str, Callable[..., Circuit]] = {
    "auto": tuned_mixture,
    "learnspn": single_run,
    "hclt": hidden_tree,
    "einsum": einsum_network,
    "rat-spn": random_tensorised,
}


def fit(
    table: Table,
    *,
    method: str = "auto",
    effort: str = "normal",
    kinds: Kinds = None,
    weights: Any = None,
    validation: Table | float | None = None,
    seed: Seed = 0,
    on_progress: Callable[[float], None] | None = None,
    **options: Any,
) -> Circuit:
    """Return a model of a data frame or a two-dimensional array, whose cells may be missing.

    The kind of each column is inferred, unless `kinds` gives it as "discrete", "count", "integer", "real", "date",
    "ignore" or a variable; `model.notes["columns"]` tells what was chosen and why. Identifiers, free text and empty
    columns are left out with a warning. Settings are chosen on `validation`, which is rows or a fraction to hold out,
    and `options` fix some of them. `on_progress` receives the fraction of the work that is done.

    >>> import pandas as pd
    >>> table = pd.DataFrame({"pet": ["cat", "dog"] * 50, "kg": [4.1, 19.5, 3.8, 24.0] * 25})
    >>> fit(table).prob({"pet": "dog"}, given={"kg": 19.5}) > 0.95
    True
    """
    for name, value, choices in (("method", method, tuple(METHODS)), ("effort", effort, EFFORTS)):
        if value not in choices:
            raise InputError(f"There is no {name} {value!r}. {suggestion(value, choices)}")
    report = on_progress or (lambda fraction: None)
    report(0.0)
    data, notes = read_training(table, kinds, weights, options.pop("bins", None))
    job = Job(data, read_validation(validation, data, table), effort, generator(seed), report)
    model = METHODS[method](job, **options)
    report(1.0)
    return model.with_parameters(model.parameters, {**model.notes, **notes, "method": method})
