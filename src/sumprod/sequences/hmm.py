"""Hidden Markov models over sequences of any length."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sumprod import leaves, storage
from sumprod.arrays import Floats, Integers, Seed, generator, log, random_weights
from sumprod.circuit import Circuit
from sumprod.data.variables import Discrete
from sumprod.errors import ImpossibleEvidenceError, InputError, StructureError, require_counts
from sumprod.files import PathLike
from sumprod.graph.assembler import Assembler
from sumprod.graph.nodes import TOLERANCE
from sumprod.limits import require_few_parts, require_room
from sumprod.parallel import in_order
from sumprod.sequences import hmm_passes
from sumprod.sequences.batches import Sequences
from sumprod.sequences.hmm_passes import Tables


class Paths(NamedTuple):
    """The most probable states of each sequence, and the log-probability of those states jointly with it."""

    states: list[Integers]
    log_probs: Floats


class HMM:
    """A hidden Markov model: p(x, z) = start[z₀] Π transitions[zₜ₋₁, zₜ] Π emissions[xₜ, zₜ]. It never changes.

    `emissions` is tokens by states, so each of its columns sums to 1. *Sequences* are the rows of a matrix or a list
    of lists of any lengths, with tokens numbered from 0; NaN is a token that was not seen. `learn.baum_welch` fits it.

    >>> weather = HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emissions=[[0.8, 0.1], [0.2, 0.9]])
    >>> np.exp(weather.log_prob([[0], [0, 1, 1]])).round(4).tolist()
    [0.45, 0.0747]
    >>> weather.viterbi([[0, 0, 1, 1]]).states[0].tolist()
    [0, 0, 1, 1]
    """

    def __init__(self, start: ArrayLike, transitions: ArrayLike, emissions: ArrayLike) -> None:
        try:
            given = Tables._make(np.asarray(table, float) for table in (start, transitions, emissions))
        except (TypeError, ValueError):
            raise InputError("The start, transitions and emissions of an HMM must be arrays of numbers.") from None
        self.states = states = given.start.size
        shapes = given.start.shape, given.transitions.shape, given.emissions.shape[1:]
        if shapes != ((states,), (states, states), (states,)):
            raise InputError(
                "An HMM needs a start for each state, transitions as states by states and emissions as tokens by "
                f"states, not the shapes {[table.shape for table in given]}."
            )
        self.vocabulary = len(given.emissions)
        self.parameters = np.concatenate([table.ravel() for table in given])
        start, transitions, emissions = self.tables_of(self.parameters)
        _normalise(start[None], "The start probabilities")
        _normalise(transitions, "The transitions from state {}")
        _normalise(emissions.T, "The emissions of state {}, a column of tokens by states,")
        self.parameters.flags.writeable = False
        self.start, self.transitions, self.emissions = self.tables = self.tables_of(self.parameters)

    @staticmethod
    def random(states: int, vocabulary: int, seed: Seed = 0) -> "HMM":
        """Return a model with random probabilities, to start learning from."""
        require_counts(states=states, vocabulary=vocabulary)
        require_room(int(states) * (1 + int(states) + int(vocabulary)))
        rng = generator(seed)
        start, transitions = np.full(states, 1 / states), random_weights(rng, states, states)
        return HMM(start, transitions, random_weights(rng, states, vocabulary).T)

    def __repr__(self) -> str:
        return f"<HMM: {self.states:,} states, {self.vocabulary:,} tokens>"

    def tables_of(self, parameters: Floats) -> Tables:
        """Return views of the three tables in a vector that is laid out like `parameters`."""
        rows = parameters.reshape(-1, self.states)
        return Tables(rows[0], rows[1 : 1 + self.states], rows[1 + self.states :])

    def with_parameters(self, parameters: Floats) -> "HMM":
        """Return a model of the same size with other parameters."""
        return HMM(*self.tables_of(parameters))

    def log_prob(self, sequences: Any) -> Floats:
        """Return the log-probability of each sequence among those of its length."""
        checked = self._checked(sequences)
        logs = np.zeros(len(checked.lengths))
        for batch in checked.batches(self.states):
            logs[batch.rows] = hmm_passes.log_likelihoods(self.tables, batch)
        return logs

    def posteriors(self, sequences: Any) -> list[Floats]:
        """Return for each sequence the probability of each state given all its tokens, as steps by states."""
        checked = self._checked(sequences)
        logs, posteriors = np.zeros(len(checked.lengths)), np.empty((len(checked.tokens), self.states))
        for batch in checked.batches(self.states):
            logs[batch.rows], posteriors[batch.places], _ = hmm_passes.smooth(self.tables, batch)
        require_possible(logs)
        return checked.split(posteriors)

    def viterbi(self, sequences: Any) -> Paths:
        """Return the most probable path of states for each sequence."""
        checked, tables = self._checked(sequences), self.tables_of(log(self.parameters))
        path, logs = np.empty(len(checked.tokens), np.int64), np.zeros(len(checked.lengths))
        step = len(logs) // 16 + 1

        def run(first: int) -> None:
            hmm_passes.viterbi(tables, checked.tokens, checked.starts[first : first + step + 1], path, logs[first:])

        list(in_order(run, range(0, len(logs), step)))
        require_possible(logs)
        return Paths(checked.split(path), logs)

    def sample(self, count: int, length: int, seed: Seed = None) -> Integers:
        """Return `count` sequences of `length` tokens, as the rows of a matrix."""
        require_counts(count=count, length=length)
        by_state = self.start, self.transitions, self.emissions.T
        running = Tables._make(np.cumsum(table, axis=-1, out=np.empty(table.shape)) for table in by_state)
        tokens = np.empty((count, length), np.int64)
        hmm_passes.walk(running, generator(seed).random((count, length, 2)), tokens)
        return tokens

    def to_circuit(self, length: int) -> Circuit:
        """Return the circuit of `length` tokens, named x0, x1 and so on. Its steps share their parameters."""
        require_counts(length=length)
        require_few_parts(2 * length)
        assembler = Assembler(Discrete(f"x{step}", self.vocabulary) for step in range(length))
        start, emissions = assembler.block(self.start), assembler.block(self.emissions.T)
        transitions = assembler.block(self.transitions) if length > 1 else start
        node = assembler.input(length - 1, leaves.Categorical(), emissions)
        for step in reversed(range(length - 1)):
            later = assembler.dense(node, transitions)
            node = assembler.product([assembler.input(step, leaves.Categorical(), emissions), later])
        assembler.dense(node, start)
        return Circuit.from_graph(*assembler.finish())

    @staticmethod
    def from_circuit(circuit: Circuit) -> "HMM":
        """Return the model of a circuit that `to_circuit` made for two or more tokens, such as after `learn.em`."""
        graph = circuit.graph
        try:
            emissions, transitions, start = (graph.block_of(node, circuit.parameters) for node in (0, 1, graph.root))
            model = HMM(start[0], transitions, emissions.T)
            expected = model.to_circuit(len(circuit.variables)).graph
            if graph.families == expected.families and all(map(np.array_equal, graph.arrays, expected.arrays)):
                return model
        except (IndexError, ValueError):
            pass
        raise StructureError("The circuit is not a chain of two or more tied steps, as HMM.to_circuit makes.")

    def save(self, path: PathLike) -> None:
        """Write the model to a file, which `HMM.load` reads."""
        storage.write_tensors(path, "hidden Markov model", self.tables._asdict(), {})

    @staticmethod
    def load(path: PathLike) -> "HMM":
        """Return the model in a file."""
        with storage.reading(path, "hidden Markov model") as (tensors, _):
            return HMM(*(tensors[name] for name in Tables._fields))

    def _checked(self, sequences: Any) -> Sequences:
        return Sequences.of(sequences, self.vocabulary)


def require_possible(logs: Floats) -> None:
    """Raise if a sequence has probability zero."""
    if len(impossible := np.flatnonzero(logs == -np.inf)):
        raise ImpossibleEvidenceError(
            f"The sequence in row {impossible[0]} has probability zero under the model ({len(impossible)} in all do)."
        )


def _normalise(rows: Floats, what: str) -> None:
    """Check rows of probabilities, and rescale those that miss a total of 1 by typed rounding."""
    totals = rows.sum(axis=1)
    if len(wrong := np.flatnonzero(~((np.abs(totals - 1) <= TOLERANCE) & (rows.min(axis=1, initial=0) >= 0)))):
        raise InputError(
            f"{what.format(wrong[0])} must be at least 0 and sum to 1, but they begin {rows[wrong[0], :6].tolist()} "
            f"and sum to {totals[wrong[0]]:.6g}."
        )
    rounded = np.flatnonzero(np.abs(totals - 1) > 1e-12)  # the others keep every bit, also through a file
    rows[rounded] /= totals[rounded, None]
