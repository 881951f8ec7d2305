"""What `most_probable` returns, for every kind of model. The search in a circuit is in `map`."""

from dataclasses import dataclass
from typing import Any

TIE = 1e-11  # in nats: values this close are equal but for rounding


@dataclass(frozen=True)
class Mode:
    """A most probable assignment. For a table of evidence, `assignment` is a DataFrame and the others are arrays."""

    assignment: Any
    log_prob: Any  # ln P(assignment | given), a log-density in real variables
    exact: Any  # whether it is proved that no assignment that was not returned is better
    upper_bound: Any  # on `log_prob` of the true answer
