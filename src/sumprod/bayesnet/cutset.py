"""Exact inference under a memory limit, by conditioning on a few variables and adding up the cases.

Each factor gets a copy of its own of every cutset variable, which cuts the loops through it. Observing all the copies
in one state restores the network's answer for that state, so one small circuit and one plan serve every case.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, reduce

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, Integers
from sumprod.bayesnet.compilation.elimination import Elimination, Factor, choose_order
from sumprod.bayesnet.markov import MarkovNetwork
from sumprod.bayesnet.network import BayesianNetwork
from sumprod.circuit import Names
from sumprod.data.evidence import Conditions, Evidence, encode_evidence
from sumprod.data.schema import Schema
from sumprod.data.variables import Discrete
from sumprod.engine.impossible import require_possible
from sumprod.engine.routing import atom_flows
from sumprod.errors import InputError, LimitError
from sumprod.limits import MAX_SIZE
from sumprod.parallel import in_order
from sumprod.queries.answers import Answers

MAX_WORK = 1e12  # the size of the circuit times the number of cases
_CASE_COST = 50_000  # of starting a case, in the same units
_WORKERS = 2  # not the number of threads, so that neither the memory nor the results depend on that
_BYTES_PER_EDGE = 32  # for the plan and the buffers of both workers, when no entry is zero
_NO_ATOMS = np.empty(0, np.int64)


def condition_on_cutset(network: BayesianNetwork | MarkovNetwork, memory: float) -> "CutsetConditioning":
    """Return a model that answers exactly within about `memory` bytes of working memory, in more time if it must.

    >>> import sumprod as sp
    >>> pairs = [((a, b), [[2, 1], [1, 2]]) for a, b in itertools.combinations("abcdefghij", 2)]
    >>> model = condition_on_cutset(MarkovNetwork(map(sp.Binary, "abcdefghij"), pairs), memory=100_000)
    >>> len(model.cutset) > 0, round(model.prob({"a": 1}), 6)
    (True, 0.5)
    """
    if not isinstance(network, BayesianNetwork | MarkovNetwork):
        raise InputError(f"Cutset conditioning needs a Bayesian or Markov network, not a {type(network).__name__}.")
    if not isinstance(memory, int | float | np.number) or not memory > 0:
        raise InputError(f"The memory limit is a number of bytes, such as 2e9, not {memory!r}.")
    schema, max_size = network.schema, min(memory / _BYTES_PER_EDGE, MAX_SIZE)
    factors, sizes = [Factor.of(schema, *factor) for factor in network.factors], schema.state_counts.tolist()
    cutset: list[int] = []
    while True:
        originals, split = _split(factors, cutset, len(schema))
        wider = Schema(Discrete(str(position), sizes[original]) for position, original in enumerate(originals))
        elimination = Elimination(wider, split, choose_order(wider, split))
        work = (elimination.size + _CASE_COST) * math.prod(sizes[variable] for variable in cutset)
        if work <= MAX_WORK and elimination.size <= max_size:
            return CutsetConditioning(schema, cutset, originals, elimination)
        savings: dict[int, float] = defaultdict(float)
        for scope in elimination.steps:
            for variable in set(scope) - set(cutset):
                savings[variable] += math.prod(float(sizes[originals[v]]) for v in scope) * (variable < len(schema))
        if not any(savings.values()) or 2 * sum(values.size for _, values in factors) > max_size:
            raise LimitError(f"{memory:.3g} bytes are too few even for the tables of this network.")
        if work > MAX_WORK:
            raise LimitError(
                f"Within {memory:.3g} bytes each query would take at least {work:.1e} operations, and the limit is "
                f"{MAX_WORK:.0e}."
            )
        useful = (variable for variable in savings if savings[variable])
        cutset.append(max(useful, key=lambda v: savings[v] * (1 - 1 / sizes[v]) / math.log(sizes[v])))


def _split(factors: list[Factor], cutset: list[int], count: int) -> tuple[list[int], list[Factor]]:
    """Return the original of each variable and then of each copy, and the factors over the copies."""
    originals, split = list(range(count)), []
    for scope, values in factors:
        own = list(scope)
        for axis, variable in enumerate(scope):
            if variable in cutset:
                own[axis] = len(originals)
                originals.append(variable)
        split.append(Factor(tuple(own), values))
    return originals, split


class CutsetConditioning:
    """A network that is answered one state of its `cutset` at a time. Its questions are those of a `Circuit`."""

    def __init__(self, schema: Schema, cutset: list[int], originals: list[int], elimination: Elimination) -> None:
        self.schema, self.variables = schema, schema.variables
        self.cutset = tuple(schema.names[position] for position in cutset)
        self.size = elimination.size
        self._positions, self._originals = cutset, originals
        self._evaluator = elimination.circuit().evaluator

    def __repr__(self) -> str:
        cases = math.prod(self.schema.state_counts[self._positions].tolist())
        return f"<CutsetConditioning: {cases:,} cases of a circuit with {self.size:,} edges>"

    @cached_property
    def log_partition(self) -> float:
        """The log of the total mass."""
        return self._total(encode_evidence(self.schema, None))[0]

    def prob(self, event: Conditions, given: Conditions = None) -> float:
        """Return P(event | given)."""
        return math.exp(self.log_prob_of(event, given))

    def log_prob_of(self, event: Conditions, given: Conditions = None) -> float:
        """Return ln P(event | given)."""
        evidence = encode_evidence(self.schema, given)
        both, contradicts = encode_evidence(self.schema, event).combined(evidence)
        log_given = self.log_partition if given is None else self._total(evidence)[0]
        require_possible(log_given, evidence, self.schema)
        return -math.inf if contradicts[0] else self._total(both)[0] - log_given

    def marginals(self, given: Conditions = None, targets: Names | None = None) -> Mapping[str, pd.Series]:
        """Return the distribution of each variable, or of each target, as a Series indexed by state."""
        positions = self.schema.find_all(self.schema.names if targets is None else targets)
        atoms, parts = self._evaluator.layout.atoms_of(positions)
        evidence = encode_evidence(self.schema, given)
        log_mass, posteriors = self._total(evidence, atoms)
        require_possible(log_mass, evidence, self.schema)
        variables: list = [self.variables[position] for position in positions]
        return Answers(
            variables, lambda i: pd.Series(posteriors[parts[i]], variables[i].labels, name=variables[i].name)
        )

    def _total(self, evidence: Evidence, atoms: Integers = _NO_ATOMS) -> tuple[float, Floats]:
        """Return the log of the mass of some evidence over all cases, and the posteriors of some atoms."""
        known = evidence.cells[self._positions, 0]
        sizes = self.schema.state_counts[self._positions]
        states = [range(size) if np.isnan(cell) else [cell] for size, cell in zip(sizes, known, strict=True)]
        nothing = -math.inf, np.zeros(len(atoms))

        def share(worker: int) -> tuple[float, Floats]:
            total, cells = nothing, evidence.cells.copy()
            for case in itertools.islice(itertools.product(*states), worker, None, _WORKERS):
                cells[self._positions, 0] = case
                inputs, log_scale = self._evaluator.prepare(Evidence(cells[self._originals], evidence.regions))
                logs, flows = atom_flows(self._evaluator, inputs, atoms)
                total = _pooled(total, (float((logs + log_scale)[0]), flows.ravel()))
            return total

        return reduce(_pooled, in_order(share, range(_WORKERS)))


def _pooled(first: tuple[float, Floats], second: tuple[float, Floats]) -> tuple[float, Floats]:
    """Return the log-mass and the posteriors of two sets of cases together."""
    if second[0] == -math.inf:
        return first
    log_mass = float(np.logaddexp(first[0], second[0]))
    return log_mass, first[1] + (second[1] - first[1]) * math.exp(second[0] - log_mass)
