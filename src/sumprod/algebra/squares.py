"""Squaring a circuit, which lets its weights be negative (Loconte et al. 2024)."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sumprod import storage
from sumprod.algebra.mixtures import side_by_side
from sumprod.algebra.products import multiply, multiply_graphs
from sumprod.algebra.rationals import exact_mass, with_indicators
from sumprod.algebra.signs import TOLERANCE, Difference, is_weight
from sumprod.arrays import Floats, Seed, log_sum, ranges, starts_of
from sumprod.circuit import Circuit, Names
from sumprod.data.conditions import Region
from sumprod.data.evidence import Conditions, Evidence, encode_evidence
from sumprod.data.rows import Rows, Table
from sumprod.data.variables import Unknown
from sumprod.engine.impossible import require_possible, zero_everywhere
from sumprod.errors import InputError, LimitError, require_counts
from sumprod.files import PathLike
from sumprod.graph.from_nodes import graph_of
from sumprod.graph.graph import Graph
from sumprod.graph.nodes import Node, numbers_of
from sumprod.graph.validation import check_graph
from sumprod.queries import sampling

_CHUNK_CELLS = 1 << 20
_MOST_RATIONAL_STEPS, _MOST_SAMPLING_STEPS = 1e6, 1e11  # edges times rows


def square(
    source: Circuit | Node | Iterable[Circuit],
    *,
    weights: Sequence[float] | Floats | None = None,
    parameters: ArrayLike | None = None,
) -> "Circuit | SquaredCircuit":
    """Return the distribution f(x)² / Z of a structured decomposable circuit f whose weights may be negative.

    f is hand-built nodes with `SignedSum`s, or a circuit with other `parameters`, or the sum of a list of circuits with
    `weights`. The result is a `Circuit` if no weight is negative, and a `SquaredCircuit` otherwise.

    >>> import sumprod as sp
    >>> x = sp.Real("x")
    >>> ring = square(sp.algebra.SignedSum([sp.Normal(x, 0, 2), sp.Normal(x, 0, 1)], [1, -0.5]))
    >>> round(ring.prob({"x": sp.Interval(-0.5, 0.5)}), 4)
    0.0019
    """
    if isinstance(source, Circuit | Node) == (weights is not None):
        raise InputError(
            "A list of circuits needs `weights`, and nothing else takes them; a circuit takes `parameters`."
        )
    if isinstance(source, Circuit):
        graph, values = source.graph, source.parameters
    elif isinstance(source, Node):
        graph, values = graph_of(source)
    else:
        writer, roots = side_by_side(source)
        writer.sum(roots, numbers_of(weights, len(roots), "The weights of the circuits"))
        graph, values = writer.finish()
    if parameters is not None:
        values = numbers_of(parameters, len(values), "The parameters")
    if (values[is_weight(graph)] < 0).any():
        return SquaredCircuit(graph, values)
    root = source if isinstance(source, Circuit) and parameters is None else Circuit.from_graph(graph, values)
    return multiply(root, root)


class SquaredCircuit:
    """The square of a circuit with negative weights, which `square` makes. Its methods are those of `Circuit`.

    Each answer is the difference of two ordinary circuits. Where they cancel so far that its relative error could pass
    1e-6, a small discrete model redoes it in rational numbers, and any other raises `LimitError`.
    """

    def __init__(self, graph: Graph, parameters: Floats) -> None:
        self._unsigned = Circuit.from_graph(graph, np.where(is_weight(graph), np.abs(parameters), parameters))
        self._signed, self.schema, self.variables = (graph, parameters), graph.schema, graph.schema.variables
        squared = multiply_graphs(*self._signed, *self._signed)
        self._root = Difference.of(*self._signed)
        self._square = Difference(None, None) if squared is None else Difference.of(*squared)
        self._size = graph.size + (squared[0].size if squared else 0)
        self.log_partition = float(self._log_mass(encode_evidence(self.schema, None))[0])
        if self.log_partition == -np.inf:
            raise zero_everywhere()

    def __repr__(self) -> str:
        return repr(self._unsigned).replace("Circuit", "SquaredCircuit")

    def save(self, path: PathLike) -> None:
        """Write the model to a file, which `SquaredCircuit.load` reads."""
        storage.write_tensors(path, "signed square", *storage.pack_circuit(*self._signed, {}))

    @staticmethod
    def load(path: PathLike) -> "SquaredCircuit":
        """Return the model in a file."""
        with storage.reading(path, "signed square") as (arrays, description):
            graph, parameters, _ = storage.unpack_circuit(arrays, description)
            check_graph(graph)
            return SquaredCircuit(graph, numbers_of(parameters, graph.arrays.block_start[-1], "Its parameters"))

    def log_prob(self, rows: Table, given: Conditions = None, *, unknown: Unknown = "error") -> Floats:
        """Return the log-probability of each row, a log-density in its real variables. Missing cells are summed out."""
        bound, (evidence, log_given) = Rows(rows, self.schema, unknown), self._given(given, unknown)
        step = self._rows_per_chunk
        chunks = (Evidence(bound.cells(start, start + step), {}) for start in range(0, bound.count, step))
        return np.concatenate([np.empty(0), *(self._log_mass(chunk, evidence) for chunk in chunks)]) - log_given

    def prob(self, event: Conditions, given: Conditions = None, *, unknown: Unknown = "error") -> float:
        """Return P(event | given). Where the event gives a real variable one value, this is a density."""
        return math.exp(self.log_prob_of(event, given, unknown=unknown))

    def log_prob_of(self, event: Conditions, given: Conditions = None, *, unknown: Unknown = "error") -> float:
        """Return ln P(event | given), for events too unlikely for `prob`."""
        (evidence, log_given), asked = self._given(given, unknown), encode_evidence(self.schema, event, unknown)
        log_ratio = float(self._log_mass(asked, evidence)[0]) - log_given
        return 0.0 if 0 < log_ratio < TOLERANCE else log_ratio  # rounding must not lift a certainty above 1

    def marginals(
        self, given: Conditions = None, targets: Names | None = None, *, unknown: Unknown = "error"
    ) -> Mapping[str, pd.Series]:
        """Return the distribution of each discrete variable, or of each target, as a Series indexed by state."""
        evidence, _ = self._given(given, unknown)
        labels = {name: series.index for name, series in self._unsigned.marginals(None, targets).items()}
        positions = self.schema.find_all(labels)
        sizes = self.schema.state_counts[positions]
        cells = np.full((len(self.schema), sizes.sum()), np.nan)
        cells[np.repeat(positions, sizes).astype(int), np.arange(sizes.sum())] = ranges(0 * sizes, sizes)
        parts = np.split(self._log_mass(Evidence(cells, {}), evidence), starts_of(sizes)[1:])
        return {
            name: pd.Series(np.exp(logs - log_sum(logs)), labels[name], name=name)
            for name, logs in zip(labels, parts, strict=False)
        }

    def sample(
        self, count: int, given: Conditions = None, seed: Seed = None, *, unknown: Unknown = "error"
    ) -> pd.DataFrame:
        """Return independent rows drawn from the model, given some conditions."""
        require_counts(count=count or 1)
        (evidence, log_given), rng = self._given(given, unknown), sampling.Seeds(seed).for_chunk(0)
        tries = math.exp(min(self._square.log_parts(evidence)[0][0] - log_given, 100.0))  # to reject for one sample
        if self.schema.state_counts.all() and tries > self.schema.state_counts.sum():
            return self.schema.to_frame(self._one_variable_at_a_time(count, evidence, rng))
        if tries > 100 and count * tries * (self._size + 100) > _MOST_SAMPLING_STEPS:
            raise LimitError(f"The weights cancel so far that each sample would take {tries:.2g} tries.")
        return self.schema.to_frame(self._by_rejection(count, evidence, rng, tries))

    def _by_rejection(self, count: int, given: Evidence, rng: np.random.Generator, tries: float) -> Floats:
        """With f = a − b, draw from the positive part a² + b² of f², and keep a share of 1 − 1 / cosh(ln a − ln b)."""
        assert self._square.plus is not None
        kept, left = [np.empty((len(self.schema), 0))], count
        while left > 0:
            batch = min(math.ceil(1.1 * left * tries) + 16, self._rows_per_chunk)
            cells = sampling.sample(self._square.plus.evaluator, batch, given, rng)
            above, below = self._root.log_parts(Evidence(cells, {}))
            is_kept = rng.random(batch) * np.cosh(np.minimum(np.abs(above - below), 100.0)) >= 1
            kept.append(cells[:, is_kept][:, :left])
            left -= kept[-1].shape[1]
        return np.concatenate(kept, axis=1)

    def _one_variable_at_a_time(self, count: int, given: Evidence, rng: np.random.Generator) -> Floats:
        """Draw each discrete variable given the earlier ones. Samples that agree so far share the work."""
        beginnings, places = given.cells, np.zeros(count, np.int64)
        for position in np.flatnonzero(np.isnan(given.cells[:, 0])).tolist():
            states = self.schema.state_counts[position]
            longer = beginnings.repeat(states, axis=1)
            longer[position] = np.arange(longer.shape[1]) % states
            logs = self._log_mass(Evidence(longer, given.regions)).reshape(-1, states)[places]
            drawn = (logs + rng.gumbel(size=logs.shape)).argmax(axis=1)
            chosen, places = np.unique(places * states + drawn, return_inverse=True)
            beginnings = longer[:, chosen]
        return beginnings[:, places]

    @property
    def _rows_per_chunk(self) -> int:
        return max(_CHUNK_CELLS // max(len(self.schema), 1), 1)

    def _given(self, given: Conditions, unknown: Unknown) -> tuple[Evidence, float]:
        evidence = encode_evidence(self.schema, given, unknown)
        log_given = self.log_partition if given is None else float(self._log_mass(evidence)[0])
        require_possible(log_given, evidence, self.schema)
        return evidence, log_given

    def _log_mass(self, evidence: Evidence, given: Evidence | None = None) -> Floats:
        """Return each row's unnormalised log-probability. A complete row needs only f, which cancels less."""
        (cells, regions), contradicts = (evidence, []) if given is None else evidence.combined(given)
        is_complete, logs = ~np.isnan(cells).any(axis=0) & (not regions), np.empty(cells.shape[1])
        for rows, difference, power in ((is_complete, self._root, 2), (~is_complete, self._square, 1)):
            if rows.any():
                logs[rows] = power * difference.log_size(Evidence(np.ascontiguousarray(cells[:, rows]), regions))
        logs[contradicts] = -np.inf
        if (is_doubtful := np.isnan(logs)).any():
            distinct, places = np.unique(np.nan_to_num(cells[:, is_doubtful], nan=-1), axis=1, return_inverse=True)
            logs[is_doubtful] = self._rational_logs(np.where(distinct < 0, np.nan, distinct), regions)[places.ravel()]
        return logs

    def _rational_logs(self, cells: Floats, regions: Mapping[int, Region]) -> Floats:
        is_complete = not regions and not np.isnan(cells).any()
        is_small = self.schema.state_counts.all() and self._signed[0].size * cells.shape[1] <= _MOST_RATIONAL_STEPS
        graph, parameters = self._signed if is_complete or not is_small else self._unrounded_square
        if not is_small or graph.size * cells.shape[1] > _MOST_RATIONAL_STEPS:
            raise LimitError(
                f"The positive and negative weights cancel here, so the answer could be off by more than {TOLERANCE:g} "
                "of its size. Only small models of discrete variables are redone in exact arithmetic."
            )
        masses = (
            exact_mass(graph, parameters, Evidence(row[:, None], regions)) ** (1 + is_complete) for row in cells.T
        )
        return np.array([math.log(mass.numerator) - math.log(mass.denominator) if mass else -np.inf for mass in masses])

    @cached_property
    def _unrounded_square(self) -> tuple[Graph, Floats]:
        root = with_indicators(*self._signed)
        squared = multiply_graphs(*root, *root, may_round=False)
        assert squared is not None
        return squared
