"""The passes over a hidden Markov model: forward, backward, Viterbi and sampling.

The forward pass alternates two steps, in plain float64:

    predicted[t, j] = P(zₜ = j | tokens before t) = Σᵢ filtered[t-1, i] · transitions[i, j]
    filtered[t, j]  = P(zₜ = j | tokens up to t)  ∝ predicted[t, j] · emissions[xₜ, j]

The backward pass gives posterior[t, i] = filtered[t, i] · Σⱼ transitions[i, j] · posterior[t+1, j] / predicted[t+1, j].

A state that underflows in the forward pass matters only if the next step leaves some state nearly as unlikely. Such a
sequence is flagged as *doubtful*, and redone with logarithms.

In the kernels, a loop over an empty range stands in for an `if` around the loop.
"""

from typing import NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, log, log_sum
from sumprod.jit import helper, kernel
from sumprod.sequences.batches import MISSING, Batch

_SAFE = 1e-250  # so far above underflow, at 1e-308, that what was lost there is negligible beside it


class Tables(NamedTuple):
    """The probabilities of a model."""

    start: Floats
    transitions: Floats  # from the state of the row to that of the column
    emissions: Floats  # tokens by states, so that the states of one token lie together


class Smoothed(NamedTuple):
    """What the two passes find in a batch. An impossible sequence has posteriors of zero."""

    logs: Floats  # by sequence
    posteriors: Floats  # tokens by states
    transitions: Floats  # the expected count of each


class _Filtered(NamedTuple):
    """What the forward pass finds in a batch."""

    logs: Floats  # by sequence
    is_doubtful: Flags
    filtered: Floats  # tokens by states; only the last step's unless all were kept
    predicted: Floats


def log_likelihoods(tables: Tables, batch: Batch) -> Floats:
    """Return the log-probability of each sequence of a batch."""
    logs, is_doubtful, _, _ = _filter(tables, batch, keep=False)
    for row in np.flatnonzero(is_doubtful).tolist():
        log_joint, _ = _log_filter(tables, batch.tokens[_places(batch, row)])
        logs[row] = log_sum(log_joint[-1])
    return logs


def smooth(tables: Tables, batch: Batch) -> Smoothed:
    """Return the posterior of each state at each token, and the expected transitions."""
    logs, is_doubtful, filtered, ratios = _filter(tables, batch, keep=True)
    posteriors = np.empty_like(filtered)
    _backward(tables.transitions.T, batch.step_starts, ~is_doubtful & (logs > -np.inf), filtered, ratios, posteriors)

    # P(zₜ₋₁ = i, zₜ = j | tokens) = filtered[t-1, i] · transitions[i, j] · ratios[t, j]
    going_on = np.diff(batch.step_starts)
    second_step = going_on[0]
    predecessors = np.arange(second_step, len(filtered)) - np.repeat(going_on[:-1], going_on[1:])
    counts = tables.transitions * _outer_sum(filtered[predecessors], ratios[second_step:])
    for row in np.flatnonzero(is_doubtful).tolist():
        places = _places(batch, row)
        logs[row], posteriors[places] = _log_smooth(tables, batch.tokens[places], counts)
    return Smoothed(logs, posteriors, counts)


def _places(batch: Batch, row: int) -> Integers:
    """Return where the tokens of one sequence lie in a batch."""
    return batch.step_starts[:-1][np.diff(batch.step_starts) > row] + row


def _filter(tables: Tables, batch: Batch, keep: bool) -> _Filtered:
    count = len(batch.rows)
    filtered, predicted = np.empty((2, len(batch.tokens) if keep else count, len(tables.start)))
    logs = np.zeros(count)
    is_doubtful = np.zeros(count, bool)
    threshold = _SAFE / tables.transitions.min(initial=1.0, where=tables.transitions > 0)
    _forward(tables, batch.tokens, batch.step_starts, int(keep), threshold, filtered, predicted, logs, is_doubtful)
    return _Filtered(logs, is_doubtful, filtered, predicted)


@kernel(fastmath={"reassoc", "contract"})
def _forward(
    tables: Tables,
    tokens: Integers,
    starts: Integers,
    keep: int,
    threshold: float,
    filtered: Floats,
    predicted: Floats,
    logs: Floats,
    doubtful: Flags,
) -> None:
    """Write each state's probability before and after each token: for all steps if `keep` is 1, or else in place.

    A possible state below `threshold` is *faint*: its next transition might underflow.
    """
    states = len(tables.start)
    needed = np.zeros(len(logs))  # the least prediction that dwarfs what the last step may have lost
    for step in range(len(starts) - 1):
        here = keep * starts[step]
        count = starts[step + 1] - starts[step]
        if step:
            np.dot(filtered[keep * starts[step - 1] :][:count], tables.transitions, predicted[here : here + count])
        for row in range(count):
            token = tokens[starts[step] + row]
            place = here + row
            total = 0.0
            faint = 0
            short = 0  # states whose prediction is below what is needed
            for state in range(0 if step else states):
                predicted[place, state] = tables.start[state]
            for state in range(states):
                before = predicted[place, state]
                emission = 1.0 if token == MISSING else tables.emissions[token, state]
                joint = before * emission
                filtered[place, state] = joint
                total += joint
                faint += (joint < threshold) & (before > 0) & (emission > 0)
                short += before < needed[row]
            doubtful[row] |= short > 0 or (faint > 0 and total < _SAFE)
            logs[row] += np.log(total)
            scale = 1 / total if total >= _SAFE else 0.0
            needed[row] = _SAFE * scale * (faint > 0)
            for state in range(states):
                filtered[place, state] *= scale


@kernel
def _backward(reverse: Floats, starts: Integers, wanted: Flags, filtered: Floats, ratios: Floats, out: Floats) -> None:
    """Write the posteriors to `out`, and turn `ratios` from the predictions into the posteriors divided by them."""
    later = 0  # sequences that go on after this step
    for step in range(len(starts) - 2, -1, -1):
        here = starts[step]
        stop = starts[step + 1]
        if later:
            np.dot(ratios[stop : stop + later], reverse, out[here : here + later])
        for row in range(stop - here):
            place = here + row
            for state in range(len(reverse)):
                posterior = filtered[place, state] * (out[place, state] if row < later else 1.0) * wanted[row]
                out[place, state] = posterior
                ratios[place, state] = posterior / ratios[place, state] if posterior > 0 else 0.0
        later = stop - here


@kernel
def _outer_sum(left: Floats, right: Floats) -> Floats:
    """Compiled code calls SciPy's BLAS. NumPy has its own, and the two pools of threads would fight for the cores."""
    return np.dot(left.T, right)


@kernel
def add_by_token(tokens: Integers, posteriors: Floats, counts: Floats) -> None:
    """Add the posteriors at each observed token to that token's row of `counts`."""
    for place, token in enumerate(tokens):
        for state in range(0 if token == MISSING else counts.shape[1]):
            counts[token, state] += posteriors[place, state]


def _log_filter(tables: Tables, tokens: Integers) -> tuple[Floats, Floats]:
    """Return the logs of each state jointly with the tokens up to each step, and with those before it."""
    joint = np.where(tokens[:, None] == MISSING, 0.0, log(tables.emissions[tokens]))
    transitions = log(tables.transitions)
    predicted = np.empty_like(joint)
    for step in range(len(tokens)):
        predicted[step] = log_sum(joint[step - 1][:, None] + transitions) if step else log(tables.start)
        joint[step] += predicted[step]
    return joint, predicted


def _log_smooth(tables: Tables, tokens: Integers, counts: Floats) -> tuple[float, Floats]:
    """Return the log-probability and the posteriors of one sequence, and add its transitions to `counts`."""
    joint, predicted = _log_filter(tables, tokens)
    transitions = log(tables.transitions)
    posteriors = np.zeros_like(joint)
    total = float(log_sum(joint[-1]))
    if total > -np.inf:
        posteriors[-1] = np.exp(joint[-1] - total)
        for step in range(len(tokens) - 1, 0, -1):
            reached = np.where(predicted[step] > -np.inf, predicted[step], 0.0)
            pairs = np.exp(joint[step - 1][:, None] + transitions - reached) * posteriors[step]
            posteriors[step - 1] = pairs.sum(axis=1)
            counts += pairs
    return total, posteriors


@kernel
def viterbi(logs: Tables, tokens: Integers, starts: Integers, path: Integers, totals: Floats) -> None:
    """Write the most probable states of each sequence, and their joint log-probability with it, from log-tables."""
    states = len(logs.start)
    for row in range(len(starts) - 1):
        first = starts[row]
        length = starts[row + 1] - first
        best = np.empty((length, states))  # the log-probability of the best path to each state at each step
        for step in range(length):
            now = best[step]
            token = tokens[first + step]
            for state in range(states):
                now[state] = -np.inf if step else logs.start[state]
            for earlier in range(states if step else 0):
                reached = best[step - 1, earlier]
                onward = logs.transitions[earlier]
                for state in range(states):
                    candidate = reached + onward[state]
                    now[state] = candidate if candidate > now[state] else now[state]
            for state in range(0 if token == MISSING else states):
                now[state] += logs.emissions[token, state]
        # Finding each predecessor again on the way back keeps the loop above free of back pointers.
        for step in range(length - 1, -1, -1):
            is_last = step == length - 1
            top = -np.inf
            chosen = 0
            for state in range(states):
                value = best[step, state] + (0.0 if is_last else logs.transitions[state, path[first + step + 1]])
                if value > top:
                    top = value
                    chosen = state
            path[first + step] = chosen
            if is_last:
                totals[row] = top


@kernel
def walk(cumulative: Tables, draws: Floats, tokens: Integers) -> None:
    """Write sequences of tokens, from two uniform draws for each and the cumulative sums of each state's tables."""
    for row in range(len(tokens)):
        state = 0
        for step in range(tokens.shape[1]):
            state = _pick(cumulative.transitions[state] if step else cumulative.start, draws[row, step, 0])
            tokens[row, step] = _pick(cumulative.emissions[state], draws[row, step, 1])


@helper
def _pick(cumulative: Floats, draw: float) -> int:
    """Return the first place whose cumulative sum passes a share `draw` of the whole, by bisection."""
    goal = draw * cumulative[-1]
    low = 0
    high = len(cumulative) - 1
    while low < high:
        middle = (low + high) // 2
        is_past = cumulative[middle] > goal
        low = low if is_past else middle + 1
        high = middle if is_past else high
    return low
