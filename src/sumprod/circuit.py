"""The one model type, and its questions."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sumprod import storage
from sumprod.arrays import Floats, Seed
from sumprod.data.evidence import Conditions, Evidence, encode_evidence
from sumprod.data.rows import Rows, Table
from sumprod.data.schema import Name, Schema
from sumprod.data.variables import Date, Unknown, Variable
from sumprod.engine import routing
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.layout import Layout
from sumprod.engine.program.steps import WEIGHTS_TAIL
from sumprod.errors import InputError, require_type
from sumprod.files import PathLike
from sumprod.graph.cutset_networks import model_text
from sumprod.graph.from_nodes import graph_of
from sumprod.graph.graph import Graph
from sumprod.graph.nodes import Node
from sumprod.graph.properties import Verdict, structural_properties
from sumprod.graph.sketch import sketch
from sumprod.graph.validation import check_graph, check_parameters
from sumprod.queries import imputation, moments, posteriors, probability, sampling
from sumprod.queries.in_parts import QuestionsInParts
from sumprod.queries.map.modes import ModeFinder
from sumprod.queries.single_row import SingleRow
from sumprod.tables.stream import in_parts

Names = Name | Iterable[Name]


class Circuit:
    """A smooth and decomposable probabilistic circuit. It never changes, and its answers are exact and normalised.

    A *condition* on a variable is a value, a set of values, an `Interval`, `Not`, `AllOf` or `Soft` evidence. *Rows*
    are a data frame, matched by column name, or an array of values in the order of `variables`; NaN is a missing cell.
    They may also be the path of a table or a Dask data frame, which are read in parts.
    With `unknown="missing"`, a state that the model does not know counts as missing instead of being an error.

    >>> import sumprod as sp
    >>> ill, test = sp.Binary("ill"), sp.Discrete("test", ["negative", "positive"])
    >>> model = sp.Circuit(
    ...     0.01 * sp.Indicator(ill, 1) * sp.Categorical(test, [0.1, 0.9])
    ...     + 0.99 * sp.Indicator(ill, 0) * sp.Categorical(test, [0.95, 0.05])
    ... )
    >>> round(model.prob({"ill": 1}, given={"test": "positive"}), 4)
    0.1538
    """

    def __init__(self, root: Node, variables: Iterable[Variable] | None = None) -> None:
        graph, parameters = graph_of(root, variables)
        self.__setstate__((graph, parameters, {}))

    @staticmethod
    def from_graph(graph: Graph, parameters: Floats, notes: Mapping[str, Any] | None = None) -> "Circuit":
        """Return the circuit of a graph and its parameters, such as an `Assembler` gives."""
        circuit = Circuit.__new__(Circuit)
        circuit.__setstate__((graph, parameters, notes or {}))
        return circuit

    def with_parameters(self, parameters: ArrayLike, notes: Mapping[str, Any] | None = None) -> "Circuit":
        """Return a circuit with the same graph and other parameters, and by default the same notes."""
        circuit = Circuit.__new__(Circuit)
        circuit._bind(self.evaluator.layout, parameters, self.notes if notes is None else notes)
        return circuit

    def with_evaluator(self, evaluator: Evaluator) -> "Circuit":
        """Return a circuit with the same notes around an evaluator whose parameters are known to be valid."""
        circuit = Circuit.__new__(Circuit)
        circuit.evaluator, circuit.notes = evaluator, self.notes
        return circuit

    def __getstate__(self) -> tuple[Graph, Floats, dict[str, Any]]:
        return self.graph, self.parameters, dict(self.notes)

    def __setstate__(self, state: tuple[Graph, Floats, Mapping[str, Any]]) -> None:
        graph, parameters, notes = state
        check_graph(graph)
        self._bind(Layout(graph), parameters, notes)

    def _bind(self, layout: Layout, parameters: ArrayLike, notes: Mapping[str, Any]) -> None:
        require_type("The notes", notes, Mapping, "a dictionary")
        try:
            values = np.asarray(parameters, np.float64)
        except (TypeError, ValueError):
            raise InputError("The parameters must be an array of numbers.") from None
        check_parameters(layout.graph, values)
        weights = np.concatenate([values, WEIGHTS_TAIL])
        self.evaluator: Evaluator = Evaluator(layout, weights, notes.get("precision") == "float32")
        self.notes: Mapping[str, Any] = MappingProxyType(json.loads(json.dumps(dict(notes))))  # saved with the model

    def __repr__(self) -> str:
        counts = f"{len(self.variables):,} variables, {len(self.graph):,} nodes, {len(self.parameters):,} parameters"
        return f"<Circuit: {counts}>"

    def __str__(self) -> str:
        return model_text(self.graph, self.parameters, self.notes.get("method")) or repr(self)

    def _repr_svg_(self) -> str:
        return sketch(self.graph, self.parameters).svg()

    @property
    def graph(self) -> Graph:
        """The structure."""
        return self.evaluator.graph

    @property
    def parameters(self) -> Floats:
        """All weights and leaf parameters, as one read-only vector."""
        return self.evaluator.parameters

    @property
    def schema(self) -> Schema:
        """The variables, with ways to find them by name."""
        return self.evaluator.schema

    @property
    def variables(self) -> tuple[Variable, ...]:
        """The variables, in the order of an array's columns."""
        return self.schema.variables

    @property
    def log_partition(self) -> float:
        """The log of the total mass, by which every answer is divided. It is 0 for learned circuits."""
        return routing.log_partition(self.evaluator)

    @cached_property
    def properties(self) -> Mapping[str, Verdict]:
        """Whether the circuit is "smooth", "decomposable", "deterministic" and "structured decomposable", and why."""
        return MappingProxyType(structural_properties(self.graph, self.parameters))

    def save(self, path: PathLike) -> None:
        """Write the circuit to an `.spc` file, which `load` reads."""
        storage.write_tensors(path, "model", *storage.pack_circuit(self.graph, self.parameters, self.notes))

    @staticmethod
    def load(path: PathLike) -> "Circuit":
        """Return the circuit in an `.spc` file."""
        with storage.reading(path, "model") as (arrays, description):
            return Circuit.from_graph(*storage.unpack_circuit(arrays, description))

    def draw(self, path: PathLike, max_boxes: int = 24) -> None:
        """Write a picture of the circuit from the root down, as SVG, PNG or PDF."""
        sketch(self.graph, self.parameters, max_boxes).save(path)

    def log_prob(
        self, rows: Table, given: Conditions | Names = None, *, unknown: Unknown = "error", device: str = "cpu"
    ) -> Floats:
        """Return the log-probability of each row, a log-density in its real variables. Missing cells are summed out.

        `given` is conditions that hold for all rows, or the names of columns to condition each row on. With
        `device="cuda"` it runs on a GPU.
        """
        is_plain = type(rows) is np.ndarray and given is None and device == "cpu"
        if is_plain and rows.ndim == 2 and len(rows) == 1 and (logs := self._single_row.log_prob(rows)) is not None:
            return logs
        if in_parts(rows):
            return self._over(rows).log_prob(given=given, unknown=unknown, device=device)
        if device != "cpu":
            if isinstance(given, Mapping | pd.Series):
                raise InputError("On a GPU, `given` names columns. Put the conditions in the rows, or use the CPU.")
            known = self._targets(given) or []
            return probability.device_log_likelihoods(self.evaluator, Rows(rows, self.schema, unknown), known, device)
        bound = Rows(rows, self.schema, unknown)
        if given is None:
            return probability.log_likelihoods(self.evaluator, bound)
        if isinstance(given, Mapping | pd.Series):
            return probability.log_likelihoods(self.evaluator, bound, self._evidence(given, unknown))
        return probability.conditional_log_likelihoods(self.evaluator, bound, self.schema.find_all(given))

    def prob(self, event: Conditions, given: Conditions = None, *, unknown: Unknown = "error") -> float:
        """Return P(event | given). Where the event gives a real variable one value, this is a density."""
        return float(np.exp(self.log_prob_of(event, given, unknown=unknown)))

    def log_prob_of(self, event: Conditions, given: Conditions = None, *, unknown: Unknown = "error") -> float:
        """Return ln P(event | given), for events too unlikely for `prob`."""
        return probability.log_probability(
            self.evaluator, self._evidence(event, unknown), self._evidence(given, unknown)
        )

    def marginals(
        self, given: Conditions = None, targets: Names | None = None, *, unknown: Unknown = "error"
    ) -> Mapping[str, pd.Series]:
        """Return the distribution of each discrete variable, or of each target, as a Series indexed by state."""
        return posteriors.marginals(self.evaluator, self._evidence(given, unknown), self._targets(targets))

    def posteriors(
        self, rows: Table, targets: Names | None = None, *, unknown: Unknown = "error", device: str = "cpu"
    ) -> Mapping[str, pd.DataFrame]:
        """Return the distribution of each discrete variable, or of each target, in each row, as rows by states.

        An observed cell gets a point mass. An impossible row gets NaN, with a warning that names it.
        """
        if in_parts(rows):
            return self._over(rows).posteriors(targets, unknown=unknown, device=device)
        return posteriors.posteriors(self.evaluator, Rows(rows, self.schema, unknown), self._targets(targets), device)

    def expectation(self, variable: Name, given: Conditions | Table = None, *, unknown: Unknown = "error") -> Any:
        """Return the mean of a numeric variable; that of a date is a timestamp. Given rows, return one for each."""
        if isinstance(given, Mapping | pd.Series | None):
            marginal = self._marginal(variable, given, unknown)
            return marginal.variable.value_at(marginal.mean)
        if in_parts(given):
            return self._over(given).moment("expectation", variable, unknown)
        position = self.schema.find(variable)
        means = moments.by_row(self.evaluator, Rows(given, self.schema, unknown), position, variance=False)
        return own.decode(means) if isinstance(own := self.variables[position], Date) else means

    def variance(self, variable: Name, given: Conditions | Table = None, *, unknown: Unknown = "error") -> Any:
        """Return the variance of a numeric variable, or one for each given row; a date's is in its unit, squared."""
        if isinstance(given, Mapping | pd.Series | None):
            return self._marginal(variable, given, unknown).variance()
        if in_parts(given):
            return self._over(given).moment("variance", variable, unknown)
        rows = Rows(given, self.schema, unknown)
        return moments.by_row(self.evaluator, rows, self.schema.find(variable), variance=True)

    def covariance(self, first: Name, second: Name, given: Conditions = None, *, unknown: Unknown = "error") -> float:
        """Return the covariance of two numeric variables."""
        evidence = self._evidence(given, unknown)
        return moments.covariance(self.evaluator, self.schema.find(first), self.schema.find(second), evidence)

    def cdf(self, variable: Name, value: Any, given: Conditions = None, *, unknown: Unknown = "error") -> Any:
        """Return P(variable <= value | given), for one value or an array of them."""
        marginal = self._marginal(variable, given, unknown)
        points = np.array([marginal.variable.position(point) for point in np.ravel(value)], float)
        if np.isnan(points).any():
            raise InputError(f"The distribution function of {marginal.variable.name} has no value at NaN.")
        return _shaped_like(value, marginal.cdf(points).tolist())

    def quantile(
        self, variable: Name, level: ArrayLike, given: Conditions = None, *, unknown: Unknown = "error"
    ) -> Any:
        """Return the least value at which `cdf` reaches a level from 0 to 1, for one level or an array of them."""
        levels = np.ravel(level)
        if levels.dtype.kind not in "iuf" or not ((levels >= 0) & (levels <= 1)).all():
            raise InputError(f"The level of a quantile is a number from 0 to 1, not {level!r}.")
        marginal = self._marginal(variable, given, unknown)
        return _shaped_like(level, list(map(marginal.variable.value_at, marginal.quantile(levels.astype(float)))))

    def most_probable(
        self,
        variables: Names | None = None,
        given: Conditions | Table = None,
        *,
        k: int | None = None,
        time_limit: float = 60,
        approximate: bool = False,
        unknown: Unknown = "error",
    ) -> Any:
        """Return the `Mode` of some variables with all others summed out; by default, of all that have no given value.

        `given` is conditions, or rows that each get an answer. With `k`, return a list of the k best. An answer that is
        not proved within `time_limit` seconds raises `NotProvedError`, unless `approximate` is set.
        """
        if isinstance(variables, Mapping | pd.DataFrame):
            raise InputError("The first argument names the variables to find. Pass conditions or rows as given=.")
        evidence = self._evidence(given, unknown) if isinstance(given, Mapping | pd.Series | None) else None
        is_open = np.ones(len(self.schema)) if evidence is None else np.isnan(evidence.cells[:, 0])
        positions = np.flatnonzero(is_open).tolist() if variables is None else self.schema.find_all(variables)
        finder = ModeFinder(self.evaluator, positions, time_limit, approximate)
        if evidence is not None:
            return finder.best(evidence, k)
        if k is not None:
            raise InputError("The k best are found for one set of conditions at a time, not for a table.")
        if in_parts(given):
            options = {"time_limit": time_limit, "approximate": approximate, "unknown": unknown}
            return self._over(given).most_probable([self.schema.names[p] for p in positions], **options)
        return finder.by_row(Rows(given, self.schema, unknown))

    def sample(
        self, count: int, given: Conditions = None, seed: Seed = None, *, unknown: Unknown = "error"
    ) -> pd.DataFrame:
        """Return independent rows drawn from the model, given some conditions."""
        return self.schema.to_frame(sampling.sample(self.evaluator, count, self._evidence(given, unknown), seed))

    def impute(self, rows: Table, draws: int | None = None, seed: Seed = None, *, unknown: Unknown = "error") -> Any:
        """Return a copy of the rows with the missing cells filled in, and all else as it was.

        A numeric cell gets its posterior mean, moved to the nearest legal value; any other gets its most probable
        state. With `draws`, return a list of that many copies whose missing cells are drawn from their posterior.
        """
        if in_parts(rows):
            return self._over(rows).impute(draws, seed, unknown)
        bound = Rows(rows, self.schema, unknown)
        if draws is None:
            return imputation.impute(self.evaluator, bound)
        return imputation.impute_draws(self.evaluator, bound, draws, seed)

    @cached_property
    def _single_row(self) -> SingleRow:
        return SingleRow(self.evaluator)

    def _over(self, rows: Table) -> Any:
        return QuestionsInParts(self, rows)

    def _evidence(self, conditions: Conditions, unknown: Unknown) -> Evidence:
        return encode_evidence(self.schema, conditions, unknown)

    def _targets(self, targets: Names | None) -> list[int] | None:
        return None if targets is None else self.schema.find_all(targets)

    def _marginal(self, variable: Name, given: Conditions, unknown: Unknown) -> moments.Marginal:
        return moments.numeric_marginals(self.evaluator, self._evidence(given, unknown), [self.schema.find(variable)])[
            0
        ]


def _shaped_like(argument: Any, results: list[Any]) -> Any:
    return results[0] if np.ndim(argument) == 0 else np.reshape(results, np.shape(argument))
