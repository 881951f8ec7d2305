"""The steps of EM on a circuit, whose rows come from a *feed*, and the feed of rows that are in memory."""

from collections.abc import Iterable, Mapping
from numbers import Real
from typing import NamedTuple, Protocol

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.engine.counts import learnable_channels
from sumprod.errors import ImpossibleEvidenceError, InputError
from sumprod.learn.parameters.m_step import BinPrior, Trainer
from sumprod.learn.training import Sample, log_likelihoods, weighted_sum

_FLOOR_SHARE = 1e-3  # of a column's spread; chosen by hand


class BatchSums(NamedTuple):
    """What the E-step on a batch gives, besides its counts."""

    log_likelihood: float
    weight: float
    scale: float  # that the counts were divided by, since float32 needs them near 1


class Feed(Protocol):
    """Training rows, and their total weight."""

    weight: float

    def count(self, trainer: Trainer, batch: Integers | None) -> tuple[float, float, float]:
        """Give the trainer the expected counts of a batch, or of all rows, and return the fields of `BatchSums`."""


class Steps:
    """The steps of stochastic EM on a circuit. Each batch gets its share of the pseudocount, so an epoch adds one."""

    def __init__(self, start: Circuit, feed: Feed, pseudocount: float, floors: Floats, bins: BinPrior) -> None:
        self._trainer = Trainer(start, floors)
        self._feed = feed
        self._pseudocount = pseudocount
        self._bins = bins

    def step(self, rows: Integers | None, size: float) -> float:
        log_likelihood, weight, scale = self._feed.count(self._trainer, rows)
        pseudocount = self._pseudocount * weight / self._feed.weight
        self._trainer.update(pseudocount / scale, size, self._bins)
        return float(log_likelihood / self._feed.weight)

    def model(self) -> Circuit:
        return self._trainer.circuit()


class InMemory:
    """The feed of encoded rows. A batch lists some of them."""

    def __init__(self, start: Circuit, train: Sample) -> None:
        self.weight = float(train.weights.sum())
        self._start = start
        self._train = train

    def count(self, trainer: Trainer, batch: Integers | None) -> BatchSums:
        sums = count_sample(trainer, self._train if batch is None else self._train.take(batch))
        if sums.log_likelihood == -np.inf:
            require_possible(self._start, self._train)
        return sums


def count_sample(trainer: Trainer, sample: Sample) -> BatchSums:
    """Give the trainer the expected counts of some rows."""
    scale = sample.weights.max(initial=0.0) or 1.0
    logs = trainer.count(sample.cells, sample.weights / scale)
    return BatchSums(weighted_sum(logs, sample.weights), sample.weights.sum(), scale)


def parametric_variables(circuit: Circuit) -> list[int]:
    """Return the positions of the variables that have leaves with sufficient statistics, such as normal ones."""
    return sorted({channel.variable for channel in learnable_channels(circuit.evaluator)})


def leaf_floors(circuit: Circuit, sample: Sample, min_std: float | None = None) -> Floats:
    """Return the narrowest that each variable's leaves may become: `min_std`, or else a thousandth of its spread."""
    columns = {position: sample.cells[position, sample.weights > 0] for position in parametric_variables(circuit)}
    return floors_of_columns(circuit, columns, min_std)


def floors_of_columns(circuit: Circuit, columns: Mapping[int, Floats], min_std: float | None) -> Floats:
    """Return `leaf_floors`, given some cells of each of the `parametric_variables`."""
    if min_std is not None:
        if not (isinstance(min_std, Real) and min_std > 0):
            raise InputError(f"min_std must be above 0, not {min_std!r}.")
        return np.full(len(circuit.variables), min_std)
    floors = np.ones(len(circuit.variables))
    for position, cells in columns.items():
        x = cells[~np.isnan(cells)].astype(float)
        if len(x):
            # Outliers inflate the standard deviation, and ties can empty the interquartile range.
            spread = np.ptp(np.quantile(x, [0.25, 0.75])) or x.std() or abs(x[0]) or 1.0
            floors[position] = _FLOOR_SHARE * spread
    return floors


def require_weight(totals: Iterable[float]) -> None:
    """Raise if any of the total weights of the training and validation rows is zero."""
    if not all(totals):
        raise InputError("The training or the validation rows have no weight at all.")


def require_possible(circuit: Circuit, sample: Sample) -> None:
    """Raise if a row that has weight has probability zero."""
    impossible = np.flatnonzero((log_likelihoods(circuit, sample) == -np.inf) & (sample.weights > 0))
    if len(impossible):
        raise impossible_rows(len(impossible), f"position {impossible[0]}") from None


def impossible_rows(count: int, first: str) -> ImpossibleEvidenceError:
    """Return the error for rows that EM cannot learn from."""
    return ImpossibleEvidenceError(
        f"EM cannot learn from rows that have probability zero under the circuit, as {count} do; the first is at "
        f"{first}. Remove them, or start from a circuit that allows them."
    )
