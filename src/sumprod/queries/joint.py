"""The joint distribution of a few discrete variables, as a table."""

import math

import numpy as np
import pandas as pd

from sumprod.arrays import Floats, log_sum
from sumprod.data.evidence import Evidence
from sumprod.engine.impossible import require_possible
from sumprod.errors import InputError, LimitError
from sumprod.queries.inference import Inference
from sumprod.queries.posteriors import discrete_targets

MAX_JOINT_STATES = 10_000_000


def joint(inference: Inference, given: Evidence, targets: list[int]) -> pd.Series:
    """Return the probability of each joint state of some variables, with a level of the index for each variable."""
    positions, variables = discrete_targets(inference.schema, targets)
    if not positions:
        raise InputError("A joint table needs at least one variable.")
    probabilities = joint_array(inference, given, positions).ravel()
    labels = [variable.labels for variable in variables]
    index = labels[0] if len(labels) == 1 else pd.MultiIndex.from_product(labels)
    return pd.Series(probabilities, index, name="probability")


def joint_array(inference: Inference, given: Evidence, positions: list[int]) -> Floats:
    """Return those probabilities as an array with an axis for each variable.

    By the chain rule P(a, b | e) = P(a | e) P(b | a, e). Let b be the variable with the most states and a the others.
    Then one pass for each joint state of a gives its mass, and the posterior of all the states of b.
    """
    sizes = inference.schema.state_counts[positions].tolist()
    if math.prod(sizes) > MAX_JOINT_STATES:
        raise LimitError(
            f"The {len(sizes)} variables have more joint states than the limit of {MAX_JOINT_STATES:,}. Ask for fewer, "
            "or for the most probable states."
        )
    widest = sizes.index(max(sizes))
    other_positions = positions[:widest] + positions[widest + 1 :]
    other_sizes = sizes[:widest] + sizes[widest + 1 :]
    count = math.prod(other_sizes)
    log_masses = np.empty(count)
    conditionals = np.empty((sizes[widest], count))

    def answer(start: int, stop: int) -> None:
        cells = np.full((len(inference.schema), stop - start), np.nan)
        if other_positions:
            cells[other_positions] = np.unravel_index(np.arange(start, stop), other_sizes)
        evidence, contradicts = Evidence(cells, {}).combined(given)
        found = inference.state_posteriors(evidence, [positions[widest]])
        log_masses[start:stop] = np.where(contradicts, -np.inf, found.log_masses)
        conditionals[:, start:stop] = found.table

    inference.in_batches(count, answer, with_regions=given.regions, states=sizes[widest])
    log_given = float(log_sum(log_masses))
    require_possible(log_given, given, inference.schema)
    conditionals[:, log_masses == -np.inf] = 0.0
    table = np.minimum(conditionals * np.exp(log_masses - log_given), 1.0)
    return np.moveaxis(table.reshape(sizes[widest], *other_sizes), 0, widest)
