"""Cutset conditioning (Pearl 1988): exact inference in bounded memory, by fixing a few variables in every possible way.

P(e) = Σ_c P(e, c), where each *case* c is a joint state of the cutset. Each factor gets a copy of its own of every
cutset variable, which cuts the loops through that variable and lowers the treewidth. Observing all the copies in one
state restores the network's value for that state, so one small circuit serves every case.
"""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import reduce

import numpy as np

from sumprod import storage
from sumprod.arrays import Floats
from sumprod.bayesnet.compilation.elimination import Elimination, Factor, Order, choose_order
from sumprod.bayesnet.markov import MarkovNetwork
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.circuit import Circuit
from sumprod.data.evidence import Evidence
from sumprod.data.schema import Schema
from sumprod.data.variables import Discrete
from sumprod.errors import InputError, LimitError, NotProvedError
from sumprod.files import PathLike
from sumprod.limits import MAX_SIZE
from sumprod.model import Model
from sumprod.parallel import in_order
from sumprod.queries.inference import SearchLimits, StatePosteriors
from sumprod.queries.mass_inference import MassInference
from sumprod.queries.mass_search import Assignment, Ranking, ranked
from sumprod.queries.modes import Mode

Network = BayesianNetwork | MarkovNetwork

# These were chosen by hand.
MAX_WORK = 1e12  # the size of the circuit times the number of cases
_CASE_COST = 50_000  # of starting a case, in the same units
_WORKERS = 2  # not the number of threads, so that neither the memory nor the results depend on that
_BYTES_PER_EDGE = 32  # for the plan and the buffers of both workers, when no entry is zero

_KIND = "cutset conditioning"


def condition_on_cutset(network: Network, memory: float) -> "CutsetConditioning":
    """Return a model that answers exactly within about `memory` bytes of working memory, in more time if it must.

    The cutset grows greedily, by the variable that shrinks the circuit most for the cases that it adds.

    >>> import sumprod as sp
    >>> pairs = [((a, b), [[2, 1], [1, 2]]) for a, b in itertools.combinations("abcdefghij", 2)]
    >>> model = condition_on_cutset(MarkovNetwork(map(sp.Binary, "abcdefghij"), pairs), memory=100_000)
    >>> len(model.cutset) > 0, round(model.prob({"a": 1}), 6)
    (True, 0.5)
    """
    if not isinstance(network, Network):
        raise InputError(f"Cutset conditioning needs a Bayesian or Markov network, not a {type(network).__name__}.")
    if not isinstance(memory, int | float | np.number) or not memory > 0:
        raise InputError(f"The memory limit is a number of bytes, such as 2e9, not {memory!r}.")
    max_size = min(memory / _BYTES_PER_EDGE, MAX_SIZE)
    table_entries = sum(np.size(values) for _, values in network.factors)
    cutset: list[int] = []
    while True:
        cut = CutNetwork(network, cutset)
        work = (cut.elimination.size + _CASE_COST) * cut.case_count
        if work <= MAX_WORK and cut.elimination.size <= max_size:
            return CutsetConditioning(cut)
        candidate = cut.best_variable_to_cut()
        if candidate is None or 2 * table_entries > max_size:
            raise LimitError(f"{memory:.3g} bytes are too few even for the tables of this network.")
        if work > MAX_WORK:
            raise LimitError(
                f"Within {memory:.3g} bytes each query would take at least {work:.1e} operations, and the limit is "
                f"{MAX_WORK:.0e}."
            )
        cutset = [*cutset, candidate]


class CutNetwork:
    """A network in which each factor reads copies of the cutset's variables, with an order to eliminate them all.

    Its variables are the network's and then the copies, named by their positions.
    """

    def __init__(self, network: Network, cutset: list[int], order: Order = "smallest") -> None:
        self.network = network
        self.cutset = cutset
        self._sizes: list[int] = network.schema.state_counts.tolist()
        self.case_count = math.prod(self._sizes[position] for position in cutset)
        self.originals = list(range(len(network.schema)))  # for each variable or copy, its position in the network
        factors = [self._with_copies(Factor.of(network.schema, names, values)) for names, values in network.factors]
        schema = Schema(Discrete(str(copy), self._sizes[original]) for copy, original in enumerate(self.originals))
        self.order = choose_order(schema, factors, order)
        self.elimination = Elimination(schema, factors, self.order)

    def best_variable_to_cut(self) -> int | None:
        """Return the variable whose cutting saves most entries for each doubling of the cases, if any saves some."""
        entries_with: dict[int, float] = defaultdict(float)  # of the products that a variable is in
        for scope in self.elimination.steps:
            entries = math.prod(float(self._sizes[self.originals[variable]]) for variable in scope)
            for variable in set(scope) - set(self.cutset):
                if variable < len(self.network.schema):
                    entries_with[variable] += entries

        def gain(variable: int) -> float:
            states = self._sizes[variable]
            return entries_with[variable] * (1 - 1 / states) / math.log(states)

        return max(entries_with, key=gain, default=None)

    def _with_copies(self, factor: Factor) -> Factor:
        scope = list(factor.scope)
        for axis, variable in enumerate(factor.scope):
            if variable in self.cutset:
                scope[axis] = len(self.originals)
                self.originals.append(variable)
        return Factor(tuple(scope), factor.values)


class CutsetConditioning(Model):
    """A network that answers the questions of a `Model` for one state of its `cutset` at a time, and adds them up.

    Rows are answered one by one, since a batch would need more memory.
    """

    def __init__(self, cut: CutNetwork) -> None:
        self.cutset = tuple(cut.network.schema.names[position] for position in cut.cutset)
        self.size = cut.elimination.size
        self._cut = cut
        self._inference = CaseInference(cut.network.schema, cut.cutset, cut.originals, cut.elimination.circuit())

    def __repr__(self) -> str:
        return f"<CutsetConditioning: {self._cut.case_count:,} cases of a circuit with {self.size:,} edges>"

    @property
    def inference(self) -> "CaseInference":
        return self._inference

    def save(self, path: PathLike) -> None:
        factors = self._cut.network.factors
        tables = {f"factor.{number}": np.asarray(values, float) for number, (_, values) in enumerate(factors)}
        description = storage.pack_schema(self.schema)
        description["scopes"] = [list(names) for names, _ in factors]
        description["cutset"] = self.cutset
        description["order"] = list(map(int, self._cut.order))
        storage.write_tensors(path, _KIND, tables, description)

    @staticmethod
    def load(path: PathLike) -> "CutsetConditioning":
        """Return the model in an `.spc` file, with the cutset and the order of elimination that it had."""
        with storage.reading(path, _KIND) as (tables, description):
            schema = storage.unpack_schema(description)
            factors = []
            for number, names in enumerate(description["scopes"]):
                shape = [schema.state_counts[schema.find(name)] for name in names]
                factors.append((names, tables[f"factor.{number}"].reshape(shape)))
            network = MarkovNetwork(schema.variables, factors)  # type: ignore[arg-type]  # it checks the variables
            return CutsetConditioning(CutNetwork(network, schema.find_all(description["cutset"]), description["order"]))


class CaseInference(MassInference):
    """Answers that are summed, sampled or maximised over the cases of a cutset."""

    def __init__(self, schema: Schema, cutset: list[int], originals: list[int], circuit: Circuit) -> None:
        self.schema = schema
        self._cutset = cutset
        self._originals = originals
        self._circuit = circuit

    def log_mass(self, evidence: Evidence) -> Floats:
        return self.state_posteriors(evidence, []).log_masses

    def state_posteriors(self, evidence: Evidence, positions: list[int]) -> StatePosteriors:
        row_count = evidence.cells.shape[1]
        log_masses = np.empty(row_count)
        table = np.empty((self.schema.state_counts[positions].sum(), row_count))
        for row in range(row_count):
            given = Evidence(evidence.cells[:, [row]], evidence.regions)
            log_masses[row], table[:, row] = self._sum_of_cases(given, positions)
        return StatePosteriors(log_masses, table)

    def draw(self, count: int, given: Evidence, rng: np.random.Generator) -> Floats:
        """Draw a case for each sample, and then the other variables from the circuit."""
        inference = self._circuit.inference
        logs = np.fromiter((inference.log_mass(case)[0] for case in self._cases(given)), float)
        weights = np.exp(logs - logs.max())
        counts = rng.multinomial(count, weights / weights.sum())
        samples = [np.empty((len(self.schema), 0))]
        for case, size in zip(self._cases(given), counts.tolist(), strict=True):
            if size:
                samples.append(inference.sample(size, case, rng)[: len(self.schema)])
        return np.concatenate(samples, axis=1)[:, rng.permutation(count)]

    def best_assignments(self, positions: list[int], given: Evidence, count: int, deadline: float) -> Ranking:
        """Take the best of each case's best, unless a variable of the cutset is to be summed out."""
        unobserved = {position for position in self._cutset if np.isnan(given.cells[position, 0])}
        if not unobserved.issubset(positions):
            return super().best_assignments(positions, given, count, deadline)
        best: list[Assignment] = []
        log_bound = -math.inf
        for case in self._cases(given):
            log_case = float(self._circuit.inference.log_mass(case)[0])
            if log_case <= (best[-1].log_mass if len(best) == count else -math.inf):
                continue
            modes, is_proved = self._modes_of_case(positions, case, count, deadline)
            for mode in modes:
                cells = given.cells[:, 0].copy()
                cells[positions] = list(mode.assignment.values())  # the circuit's states are their own cells
                best.append(Assignment(mode.log_prob + log_case, cells))
            best = ranked(best, count)
            if not is_proved:
                log_bound = max(log_bound, modes[-1].upper_bound + log_case)
        return Ranking(best, log_bound)

    def _modes_of_case(
        self, positions: list[int], case: Evidence, count: int, deadline: float
    ) -> tuple[Sequence[Mode], bool]:
        """Return the best assignments that the circuit finds in one case, and whether they are proved to be so."""
        limits = SearchLimits(time_limit=max(deadline - time.monotonic(), 0.0), approximate=False)
        modes: object
        try:
            modes = self._circuit.inference.most_probable(positions, case, count, limits)
            is_proved = True
        except NotProvedError as error:
            modes = error.best
            is_proved = False
        assert isinstance(modes, list)
        return modes, is_proved

    def _cases(self, given: Evidence, first: int = 0, step: int = 1) -> Iterator[Evidence]:
        """Yield the circuit's evidence in every `step`-th case that agrees with one row of evidence."""
        states = []
        for position in self._cutset:
            cell = given.cells[position, 0]
            states.append(range(self.schema.state_counts[position]) if np.isnan(cell) else [cell])
        cells = given.cells.copy()
        for case in itertools.islice(itertools.product(*states), first, None, step):
            cells[self._cutset, 0] = case
            yield Evidence(cells[self._originals], given.regions)

    def _sum_of_cases(self, given: Evidence, positions: list[int]) -> tuple[float, Floats]:
        """Return the log-mass of one row of evidence, and the posteriors of the states of some variables."""
        inference = self._circuit.inference

        def share_of(worker: int) -> tuple[float, Floats]:
            total = -math.inf, np.zeros(self.schema.state_counts[positions].sum())
            for case in self._cases(given, worker, _WORKERS):
                log_masses, table = inference.state_posteriors(case, positions)
                total = _pooled(total, (float(log_masses[0]), table.ravel()))
            return total

        return reduce(_pooled, in_order(share_of, range(_WORKERS)))


def _pooled(first: tuple[float, Floats], second: tuple[float, Floats]) -> tuple[float, Floats]:
    """Return the log-mass and the posteriors of two sets of cases together."""
    first_log, first_posteriors = first
    second_log, second_posteriors = second
    if second_log == -math.inf:
        return first
    log_mass = float(np.logaddexp(first_log, second_log))
    second_share = math.exp(second_log - log_mass)
    return log_mass, first_posteriors + (second_posteriors - first_posteriors) * second_share
