"""The weights with which a mixture of finished models does best on held-out rows."""

import numpy as np
import scipy

from sumprod.arrays import Floats

_PRIOR_ROWS = 1.0  # for each model, so that a few held-out rows do not decide too much
_JOINT_SHARE = 0.03  # with a target: what the likelihood of the other columns counts for
_ROUNDS = 300
_LEAST_GAIN = 1.0  # nats over all rows, by which other weights are clearly better


def stacked(logs: Floats, row_weights: Floats, input_logs: Floats | None = None) -> tuple[Floats, Floats]:
    """Return the weight of each model, and the share of the rows that it then answers for.

    `logs` are log-probabilities, as models by rows. With `input_logs`, which leave out a target column, the weights
    serve mostly the probability of the target given the rest. Without, the steps are those of EM.

    >>> stacked(np.log([[1, 1e-9], [1e-9, 1]]), np.array([749.0, 249.0]))[0].round(2)
    array([0.75, 0.25])
    """
    joint, inputs = (_relative(own) for own in (logs, logs if input_logs is None else input_logs))
    ignored = 0.0 if input_logs is None else 1 - _JOINT_SHARE
    weights, total = np.full(len(logs), 1 / len(logs)), row_weights.sum()
    for _ in range(_ROUNDS):
        won, claimed = (weights * (own @ (row_weights / (weights @ own))) for own in (joint, inputs))
        prior = _PRIOR_ROWS * (1 - ignored)
        weights = (
            weights
            * (won + prior)
            / (ignored * claimed + (1 - ignored) * weights * total + prior * len(logs) * weights)
        )
        weights /= weights.sum()
    if (better := _climbed(weights, joint, inputs, row_weights, ignored)) is not None:
        weights, won = better, better * (joint @ (row_weights / (better @ joint)))
    return weights, won / total


def _climbed(start: Floats, joint: Floats, inputs: Floats, row_weights: Floats, ignored: float) -> Floats | None:
    """Return clearly better weights, if there are any. EM barely moves where the models differ in rare rows only."""
    prior = _PRIOR_ROWS * (1 - ignored)

    def loss_and_slopes(logits: Floats) -> tuple[float, Floats]:
        weights = scipy.special.softmax(logits)
        of_all, of_inputs = weights @ joint, weights @ inputs
        merit = row_weights @ (np.log(of_all) - ignored * np.log(of_inputs)) + prior * np.log(weights).sum()
        pulls = weights * (joint @ (row_weights / of_all) - ignored * (inputs @ (row_weights / of_inputs))) + prior
        return -merit, weights * pulls.sum() - pulls

    bounds = [(-50, 0)] * len(start)
    found = scipy.optimize.minimize(loss_and_slopes, np.log(start), jac=True, bounds=bounds, options={"ftol": 1e-15})
    return scipy.special.softmax(found.x) if found.fun < loss_and_slopes(np.log(start))[0] - _LEAST_GAIN else None


def _relative(logs: Floats) -> Floats:
    logs = np.maximum(logs, -1e9)  # a row that every model rules out favours none
    return np.exp(np.maximum(logs - logs.max(axis=0), -500))
