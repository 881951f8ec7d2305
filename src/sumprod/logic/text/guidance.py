"""The probability, under a hidden Markov model, that a text will come to be accepted by an automaton.

This is GeLaTo (Zhang et al. 2023) with the automata of Ctrl-G (Zhang et al. 2024). With transitions A, emissions B
and the automaton's moves δ, the probability of acceptance after t of n tokens, in state s and hidden state z, is

    C[n, s, z] = [s accepts],    C[t, s, z] = Σ_z' A[z, z'] Σ_v B[v, z'] C[t + 1, δ(s, v), z'].

Given the prediction f of the next hidden state, a token v has the probability M(v) = Σ_z f[z] B[v, z], and that
jointly with acceptance is J(v) = Σ_z f[z] B[v, z] C[t + 1, δ(s, v), z].
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
from numpy.typing import ArrayLike

from sumprod.arrays import Flags, Floats, Integers, log, ranges, starts_of
from sumprod.errors import ImpossibleEvidenceError, InputError, require_counts
from sumprod.limits import require_size
from sumprod.logic.text.automata import Automaton, distinct_rows
from sumprod.parallel import get_threads, in_order
from sumprod.sequences import hmm_guidance
from sumprod.sequences.batches import Sequences
from sumprod.sequences.hmm import HMM

_FEW_STATES = 64  # up to which float64 costs nothing
_LEAST_TRANSITION = 1e-15  # J is at least its square, which float32 must hold
_WORTH_THREADS = 1 << 24  # multiplications


class TokenModel:
    """An HMM over classes of tokens: a state emits a class, and then a token with its `share` of that class.

    Rare tokens can be learned only in classes, and guidance then costs a class what it would cost a token. By default
    each token is its own class.
    """

    def __init__(self, hmm: HMM, classes: ArrayLike | None = None, shares: ArrayLike | None = None) -> None:
        if not isinstance(hmm, HMM):
            raise InputError(f"Guidance needs an HMM, not this {type(hmm).__name__}.")
        self.hmm, self.classes = hmm, np.arange(hmm.vocabulary) if classes is None else np.array(classes)
        self.shares = np.ones(len(self.classes)) if shares is None else np.array(shares, float)
        totals = np.bincount(Sequences.of([self.classes], hmm.vocabulary).tokens, self.shares, hmm.vocabulary)
        if not (np.allclose(totals, 1) and self.shares.min() >= 0):
            raise InputError("The shares of the tokens in each class must be at least 0 and sum to 1.")
        is_safe = min(hmm.start.min(), hmm.transitions.min()) >= _LEAST_TRANSITION
        self.dtype: Any = np.float32 if is_safe and hmm.states > _FEW_STATES else np.float64
        self.start: Floats = hmm.start.astype(self.dtype)
        self.transitions: Floats = hmm.transitions.astype(self.dtype)
        self.emissions, self.class_logs = _scaled(hmm.emissions, self.dtype)

    def read(self, predicted: Floats, tokens: Integers) -> tuple[Floats, Floats]:
        """Return for each text the distributions of the hidden state that emitted its next token, and of the next."""
        filtered, following = predicted * self.emissions[self.classes[tokens]], np.zeros_like(predicted)
        totals = filtered.sum(axis=1, keepdims=True)
        filtered /= np.where(totals > 0, totals, 1)
        hmm_guidance.add_product(filtered, self.transitions, following)
        return filtered, following


class Position(NamedTuple):
    """Where a text stands."""

    automaton: int  # its number in the guidance
    state: int
    step: int  # the count of tokens that the automaton has read
    predicted: Floats  # the distribution of the next hidden state
    log_chance: float = 0.0  # of acceptance, given the tokens so far; by convention 0 before the first


class Guidance:
    """The tables for texts of `length` tokens under one or more automata.

    A *cell* holds the tokens that share a class and act alike in all the automata; `cells` gives each token's.

    >>> coin = HMM([1.0], [[1.0]], emissions=[[0.5], [0.5]])
    >>> has_01 = Automaton([[1, 0], [1, 2], [2, 2]], accepting=[False, False, True])
    >>> Guidance(coin, [has_01], length=3).probabilities([]).round(6).tolist()
    [0.75, 0.25]
    """

    def __init__(self, model: HMM | TokenModel, automata: Sequence[Automaton], length: int) -> None:
        require_counts(length=length)
        self.model = model = model if isinstance(model, TokenModel) else TokenModel(model)
        self.automata, self.length = list(automata), length
        for automaton in self.automata:
            if len(automaton.columns) != len(model.classes):
                raise InputError(f"The automaton reads {len(automaton.columns)} tokens, the HMM {len(model.classes)}.")
        order = np.argsort(model.classes, kind="stable")  # so that the cells of a class lie together
        numbers, firsts = distinct_rows(np.column_stack([model.classes, *(own.columns for own in automata)])[order])
        self.cells, self._examples = np.empty_like(order), order[firsts]
        self.cells[order] = numbers
        self._classes = model.classes[self._examples].astype(np.int64)
        self._columns = [automaton.columns[self._examples] for automaton in automata]

        require_size((length + 1) * sum(own.states for own in automata), "The table of guidance")
        edges = list(map(_Edges, automata))
        active = [own.active(length) for own in edges]
        firsts = starts_of([own.sum() for own in active])
        require_size(int(firsts[-1]) * model.hmm.states, "The table of guidance")
        self._table, self._logs = np.ones((firsts[-1], model.hmm.states), model.dtype), np.zeros(firsts[-1])
        self._rows = [  # of the table, by step and state; -1 where no accepted text passes
            np.where(own, first + np.cumsum(own).reshape(own.shape) - 1, -1)
            for own, first in zip(active, firsts, strict=False)
        ]
        for own, rows in zip(edges, self._rows, strict=True):
            self._fill(own, rows)

    def begin(self, automaton: int = 0, context: Sequence[int] = ()) -> Position:
        """Return the position before the first token. The HMM has read the `context`, and the automaton has not."""
        predicted = self.model.start[None]
        for token in Sequences.of([context], len(self.cells)).tokens:
            _, predicted = self.model.read(predicted, token[None])
        if not predicted.any():
            raise ImpossibleEvidenceError("The prompt has probability zero under the HMM.")
        return Position(automaton, 0, 0, predicted[0])

    def advance(self, positions: Sequence[Position], tokens: Sequence[int]) -> list[Position]:
        """Return each position after one more token."""
        filtered, predicted = self.model.read(np.array([own.predicted for own in positions]), np.asarray(tokens))
        table, logs, advanced = self._table, self._logs, []
        for (number, state, step, _, _), token, now, following in zip(
            positions, tokens, filtered, predicted, strict=True
        ):
            automaton = self.automata[number]
            state = int(automaton.transitions[state, automaton.columns[token]])
            row = self._rows[number][step + 1, state]
            chance = float(log(now @ table[row]) + logs[row]) if row >= 0 else -np.inf
            advanced.append(Position(number, state, step + 1, following, chance))
        return advanced

    def goes_on(self, position: Position) -> bool:
        """Return whether a text has tokens left to write, and can be accepted by the end of them."""
        return position.step < self.length and position.log_chance > -np.inf

    def onward(self, positions: Sequence[Position]) -> Integers:
        """Return for each text and cell a row of the table, or -1 if the automaton could no longer accept in time."""
        return np.array(
            [
                self._rows[number][step + 1, self.automata[number].transitions[state]][self._columns[number]]
                for number, state, step, *_ in positions
            ]
        )

    def advancing(self, positions: Sequence[Position]) -> Flags:
        """Return for each text and cell whether it brings the automaton nearer to accepting."""
        return np.array(
            [
                (automaton.distances[automaton.transitions[state]] < automaton.distances[state])[self._columns[number]]
                for number, state, *_ in positions
                for automaton in [self.automata[number]]
            ]
        )

    def scores(self, positions: Sequence[Position], onward: Integers) -> tuple[Floats, Floats]:
        """Return ln M and ln J for each text and cell, without the token's share; -inf where `onward` is -1."""
        model, wanted, count = self.model, onward >= 0, len(self._classes)
        predicted = np.array([own.predicted for own in positions])
        alone, joint = sums = np.zeros((2, *onward.shape), model.dtype)
        arrays = model.emissions, self._classes, predicted, self._table, onward, wanted, alone, joint
        parts = get_threads() if np.count_nonzero(wanted) * model.hmm.states > _WORTH_THREADS else 1
        spans = list(itertools.pairwise(count * part // parts for part in range(parts + 1)))
        list(in_order(lambda span: hmm_guidance.score_cells(*span, *arrays), spans))
        logs = log(sums) + model.class_logs[self._classes]
        return logs[0], logs[1] + self._logs[onward]

    def probabilities(self, tokens: Sequence[int], automaton: int = 0) -> Floats:
        """Return for each token J / M: the probability of acceptance if it follows `tokens`; 0 if it cannot."""
        if len(tokens) >= self.length:
            raise InputError(f"No token follows {len(tokens)} tokens in a text of {self.length}.")
        positions = [self.begin(automaton)]
        for token in Sequences.of([tokens], len(self.cells)).tokens:
            positions = self.advance(positions, [token])
        alone, joint = self.scores(positions, self.onward(positions))
        return np.minimum(np.exp(log_ratio(joint, alone)), 1.0)[0, self.cells]

    def _fill(self, edges: "_Edges", rows: Integers) -> None:
        model, table, logs = self.model, self._table, self._logs
        emitted, emitted_logs = edges.emitted(model)
        for step in range(self.length - 1, 0, -1):
            if not len(states := np.flatnonzero(rows[step] >= 0)):
                continue
            here = slice(rows[step, states[0]], rows[step, states[-1]] + 1)
            sums, leading = np.zeros((len(states), model.hmm.states), model.dtype), rows[step + 1, edges.targets]
            arrays = edges.starts, leading, edges.sets, emitted, emitted_logs, table, logs
            hmm_guidance.sum_over_edges(states, *arrays, sums, logs[here])
            tops = np.matmul(sums, model.transitions.T, out=table[here]).max(axis=1)
            table[here] /= np.where(tops > 0, tops, 1)[:, None]
            logs[here] += log(tops)


def log_ratio(joint: Floats, alone: Floats) -> Floats:
    """Return ln J - ln M, and -inf where both are."""
    return joint - np.where(alone > -np.inf, alone, 0.0)


class _Edges:
    """The moves of an automaton: one edge for all the columns that lead from a state to the same state."""

    def __init__(self, automaton: Automaton) -> None:
        self.automaton, width = automaton, automaton.transitions.shape[1]
        self._order = np.argsort(automaton.transitions, axis=1, kind="stable")
        ordered = np.take_along_axis(automaton.transitions, self._order, axis=1)
        self._firsts = np.flatnonzero(np.diff(ordered, axis=1, prepend=-1))
        self._sizes = np.diff(self._firsts, append=ordered.size)
        self.sources, self.targets = self._firsts // width, ordered.ravel()[self._firsts]
        self.starts = np.searchsorted(self.sources, np.arange(automaton.states + 1))
        # Most edges have the same columns as many others. A set of columns is compared as a row of bits.
        bits, columns = np.zeros((len(self.sources), width // 32 + 1), np.uint32), self._order.ravel()
        places = np.repeat(np.arange(len(bits)) * bits.shape[1], self._sizes) + columns // 32
        np.add.at(bits.reshape(-1), places, (1 << columns % 32).astype(np.uint32))
        self.sets, self._examples = distinct_rows(bits.view(np.int32))

    def active(self, length: int) -> Flags:
        """Return for each step and state whether an accepted text of `length` tokens passes there."""
        active = np.zeros((length + 1, self.automaton.states), bool)
        active[0, 0] = True
        for step in range(length):
            active[step + 1, self.targets[active[step, self.sources]]] = True
        active[length] &= self.automaton.accepting
        for step in reversed(range(length)):
            active[step] &= np.logical_or.reduceat(active[step + 1, self.targets], self.starts[:-1])
        if not active[0, 0]:
            raise InputError(f"The automaton accepts no text of {length} tokens.")
        return active

    def emitted(self, model: TokenModel) -> tuple[Floats, Floats]:
        """Return for each set of columns the probability that each hidden state emits one of its tokens, scaled."""
        width, sizes, sparse = self.automaton.transitions.shape[1], self._sizes[self._examples], scipy.sparse.csr_array
        require_size(2 * len(sizes) * model.hmm.states, "The table of guidance")
        in_column = sparse((model.shares, (self.automaton.columns, model.classes)), (width, model.hmm.vocabulary))
        columns = self._order.ravel()[ranges(self._firsts[self._examples], sizes)]
        in_set = sparse((np.ones(len(columns)), columns, starts_of(sizes)), (len(sizes), width))
        return _scaled(in_set @ (in_column @ model.hmm.emissions), model.dtype)


def _scaled(rows: Floats, dtype: type) -> tuple[Floats, Floats]:
    """Return rows divided by their largest entries, and the logarithms of those."""
    tops = rows.max(axis=1)
    scaled: Floats = np.empty(rows.shape, dtype)
    return np.divide(rows, np.where(tops > 0, tops, 1)[:, None], out=scaled), log(tops)
