"""Hidden Markov models over sequences of any length (Rabiner 1989)."""

from collections.abc import Mapping
from typing import NamedTuple, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sumprod import leaves, storage
from sumprod.arrays import Floats, Integers, Seed, generator, log, random_weights
from sumprod.circuit import Circuit
from sumprod.data.evidence import Conditions
from sumprod.data.rows import Table
from sumprod.data.schema import Names
from sumprod.data.variables import Discrete, Unknown
from sumprod.errors import ImpossibleEvidenceError, InputError, StructureError, require_counts
from sumprod.files import PathLike
from sumprod.graph.assembler import Assembler
from sumprod.graph.nodes import TOLERANCE
from sumprod.limits import require_few_parts, require_room
from sumprod.model import are_conditions
from sumprod.parallel import in_order
from sumprod.sequences import hmm_passes
from sumprod.sequences.batches import MISSING, Sequences
from sumprod.sequences.hmm_passes import Tables
from sumprod.sequences.steps import HIDDEN, TOKEN
from sumprod.sequences.unrolling import SequenceModel, listed_names

_VITERBI_JOBS = 16  # that the threads share; chosen by hand


class Paths(NamedTuple):
    """The most probable states of each sequence, and the log-probability of those states jointly with it."""

    states: list[Integers]
    log_probs: Floats


class HMM(SequenceModel):
    """A hidden Markov model: p(x, z) = start[z₀] Π transitions[zₜ₋₁, zₜ] Π emissions[xₜ, zₜ]. It never changes.

    `emissions` is tokens by states, so each of its columns sums to 1. *Sequences* are the rows of a table or a list
    of lists of any lengths, with tokens numbered from 0; NaN is a token that was not seen. `learn.baum_welch` fits it.
    It answers the questions of a `Model` about its tokens x0, x1, ... and its hidden states z0, z1, ...

    >>> weather = HMM([0.5, 0.5], [[0.9, 0.1], [0.2, 0.8]], emissions=[[0.8, 0.1], [0.2, 0.9]])
    >>> np.exp(weather.log_prob([[0], [0, 1, 1]])).round(4).tolist()
    [0.45, 0.0747]
    >>> weather.viterbi([[0, 0, 1, 1]]).states[0].tolist()
    [0, 0, 1, 1]
    >>> round(weather.prob({"z1": 0}, given={"x0": 0}), 4)
    0.8222
    """

    def __init__(self, start: ArrayLike, transitions: ArrayLike, emissions: ArrayLike) -> None:
        try:
            given = Tables._make(np.asarray(table, float) for table in (start, transitions, emissions))
        except (TypeError, ValueError):
            raise InputError("The start, transitions and emissions of an HMM must be arrays of numbers.") from None
        states = given.start.size
        shapes = given.start.shape, given.transitions.shape, given.emissions.shape[1:]
        if shapes != ((states,), (states, states), (states,)):
            raise InputError(
                "An HMM needs a start for each state, transitions as states by states and emissions as tokens by "
                f"states, not the shapes {[table.shape for table in given]}."
            )
        self.states = states
        self.vocabulary = len(given.emissions)
        self.parameters = np.concatenate([table.ravel() for table in given])
        start, transitions, emissions = self.tables_of(self.parameters)
        _normalise(start[None], "The start probabilities")
        _normalise(transitions, "The transitions from state {}")
        _normalise(emissions.T, "The emissions of state {}, a column of tokens by states,")
        self.parameters.flags.writeable = False
        self.tables = self.tables_of(self.parameters)  # new views, which are read-only too
        self.start, self.transitions, self.emissions = self.tables

    @staticmethod
    def random(states: int, vocabulary: int, seed: Seed = 0) -> "HMM":
        """Return a model with random probabilities, to start learning from."""
        require_counts(states=states, vocabulary=vocabulary)
        require_room(int(states) * (1 + int(states) + int(vocabulary)))
        rng = generator(seed)
        transitions = random_weights(rng, states, states)
        emissions = random_weights(rng, states, vocabulary).T
        return HMM(np.full(states, 1 / states), transitions, emissions)

    def __repr__(self) -> str:
        return f"<HMM: {self.states:,} states, {self.vocabulary:,} tokens>"

    def tables_of(self, parameters: Floats) -> Tables:
        """Return views of the three tables in a vector that is laid out like `parameters`."""
        return tables_of(parameters, self.states)

    def with_parameters(self, parameters: Floats) -> "HMM":
        """Return a model of the same size with other parameters."""
        return HMM(*self.tables_of(parameters))

    def log_prob(
        self, sequences: Table, given: Conditions | Names = None, *, unknown: Unknown = "error", device: str = "cpu"
    ) -> Floats:
        """Return the log-probability of each sequence among those of its length, by the forward algorithm.

        `given` is conditions that hold for all sequences, or the names of tokens to condition each sequence on.
        """
        checked = Sequences.of(sequences, self.vocabulary, unknown)
        if given is not None or device != "cpu":
            given = given if are_conditions(given) else listed_names(given)
            circuit, rows = self._unrolled_with(checked, unknown, given)
            return circuit.log_prob(rows, given, unknown=unknown, device=device)
        logs = np.zeros(len(checked.lengths))
        for batch in checked.batches(self.states):
            logs[batch.rows] = hmm_passes.log_likelihoods(self.tables, batch)
        return logs

    @overload
    def posteriors(self, sequences: Table, targets: None = None, *, unknown: Unknown = "error") -> list[Floats]: ...

    @overload
    def posteriors(
        self, sequences: Table, targets: Names, *, unknown: Unknown = "error"
    ) -> Mapping[str, pd.DataFrame]: ...

    def posteriors(
        self, sequences: Table, targets: Names | None = None, *, unknown: Unknown = "error"
    ) -> list[Floats] | Mapping[str, pd.DataFrame]:
        """Return for each sequence P(zₜ | all its tokens), as steps by states, by the forward-backward algorithm.

        With `targets`, return the distribution of each as sequences by states, as a `Model` does.
        """
        if targets is not None:
            targets = listed_names(targets)
            if are_conditions(sequences):  # one row as a dictionary
                sequences = Sequences.of(sequences, self.vocabulary, unknown)
            circuit, rows = self._unrolled_with(sequences, unknown, targets)
            return circuit.posteriors(rows, targets)
        checked = Sequences.of(sequences, self.vocabulary, unknown)
        return checked.split(self._smoothed(checked))

    def viterbi(self, sequences: Table, *, unknown: Unknown = "error") -> Paths:
        """Return the most probable path of states for each sequence (Viterbi 1967)."""
        checked = Sequences.of(sequences, self.vocabulary, unknown)
        log_tables = self.tables_of(log(self.parameters))
        states = np.empty(len(checked.tokens), np.int64)
        logs = np.zeros(len(checked.lengths))
        job_size = len(logs) // _VITERBI_JOBS + 1

        def decode(first: int) -> None:
            starts = checked.starts[first : first + job_size + 1]
            hmm_passes.viterbi(log_tables, checked.tokens, starts, states, logs[first:])

        list(in_order(decode, range(0, len(logs), job_size)))
        require_possible(logs)
        return Paths(checked.split(states), logs)

    def sample(
        self,
        count: int,
        length: int | None = None,
        seed: Seed = None,
        *,
        given: Conditions = None,
        unknown: Unknown = "error",
    ) -> Integers:
        """Return `count` sequences of `length` tokens, as the rows of a matrix, given some conditions.

        By default they end at the last step that `given` names.
        """
        if length is None and given is not None:
            length = len(self._unrolled(given).variables) // 2
        require_counts(count=count, length=length)
        assert length is not None
        if given is not None:
            drawn = self._unrolled(given, length=length).sample(count, given, seed, unknown=unknown)
            return drawn.iloc[:, :length].to_numpy(np.int64, copy=True)
        by_state = self.start, self.transitions, self.emissions.T
        cumulative = Tables._make(np.cumsum(table, axis=-1, out=np.empty(table.shape)) for table in by_state)
        tokens = np.empty((count, length), np.int64)
        hmm_passes.walk(cumulative, generator(seed).random((count, length, 2)), tokens)
        return tokens

    @overload
    def impute(
        self, sequences: Table, draws: None = None, seed: Seed = None, *, unknown: Unknown = "error"
    ) -> list[Integers]: ...

    @overload
    def impute(
        self, sequences: Table, draws: int, seed: Seed = None, *, unknown: Unknown = "error"
    ) -> list[list[Integers]]: ...

    def impute(
        self, sequences: Table, draws: int | None = None, seed: Seed = None, *, unknown: Unknown = "error"
    ) -> list[Integers] | list[list[Integers]]:
        """Return the sequences with the most probable token in each gap.

        With `draws`, return a list of that many copies whose gaps are drawn from their posterior.
        """
        checked = Sequences.of(sequences, self.vocabulary, unknown)
        if draws is None:
            tokens = checked.tokens.astype(np.int64)
            posteriors = self._smoothed(checked)
            for gap in np.flatnonzero(tokens == MISSING):
                tokens[gap] = np.argmax(self.emissions @ posteriors[gap])
            return checked.split(tokens)
        require_possible(self.log_prob(checked))
        length = int(checked.lengths.max(initial=1))
        is_in_sequence = np.arange(length) < checked.lengths[:, None]
        copies = self.to_circuit(length).impute(checked.padded(length), draws, seed)
        return [checked.split(copy[is_in_sequence].astype(np.int64)) for copy in copies]

    def to_circuit(self, length: int, *, hidden: bool = False) -> Circuit:
        """Return the circuit of `length` tokens, named x0, x1 and so on. Its steps share their parameters.

        With `hidden`, the states z0, z1 and so on are variables too.
        """
        require_counts(length=length)
        require_few_parts(2 * length)
        variables = [Discrete(f"{TOKEN}{step}", self.vocabulary) for step in range(length)]
        if hidden:
            variables += [Discrete(f"{HIDDEN}{step}", self.states) for step in range(length)]
        assembler = Assembler(variables)
        start = assembler.block(self.start)
        emissions = assembler.block(self.emissions.T)
        transitions = assembler.block(self.transitions) if length > 1 else start

        def factors_at(step: int) -> list[int]:
            emission = assembler.input(step, leaves.Categorical(), emissions)
            return [emission, assembler.indicators(length + step)] if hidden else [emission]

        # The backward recursion: unit i of `rest` is the distribution of everything from a step on, given state i.
        last = factors_at(length - 1)
        rest = assembler.product(last) if hidden else last[0]
        for step in reversed(range(length - 1)):
            later = assembler.dense(rest, transitions)
            rest = assembler.product([*factors_at(step), later])
        assembler.dense(rest, start)
        return Circuit.from_graph(*assembler.finish())

    @staticmethod
    def from_circuit(circuit: Circuit) -> "HMM":
        """Return the model of a circuit that `to_circuit` made for two or more tokens, such as after `learn.em`."""
        graph = circuit.graph
        try:
            # Read the tables from where `to_circuit` puts them, and check that they give the same graph again.
            emissions, transitions, start = (graph.block_of(node, circuit.parameters) for node in (0, 1, graph.root))
            model = HMM(start[0], transitions, emissions.T)
            expected = model.to_circuit(len(circuit.variables)).graph
            if graph.families == expected.families and all(map(np.array_equal, graph.arrays, expected.arrays)):
                return model
        except (IndexError, ValueError):
            pass
        raise StructureError("The circuit is not a chain of two or more tied steps, as HMM.to_circuit makes.")

    def save(self, path: PathLike) -> None:
        """Write the model to an `.spc` file, which `sumprod.load` reads."""
        storage.write_tensors(path, "hidden Markov model", self.tables._asdict(), {})

    @staticmethod
    def load(path: PathLike) -> "HMM":
        """Return the model in a file."""
        with storage.reading(path, "hidden Markov model") as (tensors, _):
            return HMM(*(tensors[name] for name in Tables._fields))

    def _smoothed(self, sequences: Sequences) -> Floats:
        """Return the posterior of each state at each token of some sequences, or raise if one is impossible."""
        logs = np.zeros(len(sequences.lengths))
        posteriors = np.empty((len(sequences.tokens), self.states))
        for batch in sequences.batches(self.states):
            smoothed = hmm_passes.smooth(self.tables, batch)
            logs[batch.rows] = smoothed.logs
            posteriors[batch.places] = smoothed.posteriors
        require_possible(logs)
        return posteriors


def tables_of(parameters: Floats, states: int) -> Tables:
    """Return views of the start, the transitions and the emissions, which lie in that order in a vector."""
    rows = parameters.reshape(-1, states)
    return Tables(rows[0], rows[1 : 1 + states], rows[1 + states :])


def require_possible(logs: Floats) -> None:
    """Raise if a sequence has probability zero."""
    impossible = np.flatnonzero(logs == -np.inf)
    if len(impossible):
        raise ImpossibleEvidenceError(
            f"The sequence in row {impossible[0]} has probability zero under the model ({len(impossible)} in all do)."
        )


def _normalise(rows: Floats, what: str) -> None:
    """Check rows of probabilities, and rescale those that miss a total of 1 by typed rounding."""
    totals = rows.sum(axis=1)
    is_valid = (np.abs(totals - 1) <= TOLERANCE) & (rows.min(axis=1, initial=0) >= 0)
    wrong = np.flatnonzero(~is_valid)
    if len(wrong):
        raise InputError(
            f"{what.format(wrong[0])} must be at least 0 and sum to 1, but they begin {rows[wrong[0], :6].tolist()} "
            f"and sum to {totals[wrong[0]]:.6g}."
        )
    rounded = np.flatnonzero(np.abs(totals - 1) > 1e-12)  # the others keep every bit, also through a file
    rows[rounded] /= totals[rounded, None]
