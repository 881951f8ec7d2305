"""Maximum likelihood by gradient steps, for a model of rows alone or of rows given inputs."""

import copy
import math
from collections.abc import Callable
from numbers import Real
from typing import Any, NamedTuple

import torch
from torch import Tensor

from sumprod.data.rows import Table
from sumprod.errors import ImpossibleEvidenceError, InputError, require_count, require_counts
from sumprod.nn.conditional.interventional import InterventionalCircuit


def train(
    model: torch.nn.Module,
    rows: Table,
    inputs: Table = None,
    *,
    epochs: int = 30,
    batch_size: int = 256,
    learning_rate: float = 0.01,
    validation: float | Callable[[], float] | None = 0.1,
    seed: int = 0,
) -> list[float]:
    """Train a module in place with Adam, whose rate falls to zero along a cosine, and leave it in evaluation mode.

    `inputs` are the x of a conditional circuit, or the actions of an interventional one, row by row. A fraction
    `validation` of the rows is held out, and the module ends as it was when it did best there. The result is the mean
    log-likelihood by epoch: of those rows, or with `validation=None` of the training rows. A function in its place
    gives each epoch's score, and no row is held out.

    >>> import sumprod as sp
    >>> module = sp.nn.CircuitModule(sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 0.5)))
    >>> scores = train(module, [[1], [1], [1], [0]], epochs=100, learning_rate=0.1, validation=None)
    >>> round(module.to_circuit().prob({"coin": 1}), 2)
    0.75
    """
    require_counts(epochs=epochs, batch_size=batch_size)
    if not (isinstance(learning_rate, Real) and learning_rate > 0):
        raise InputError(f"learning_rate must be a number above 0, not {learning_rate!r}.")
    if not (validation is None or callable(validation) or (isinstance(validation, float) and 0 < validation < 1)):
        raise InputError("validation is None, or the fraction of the rows to hold out, between 0 and 1.")
    require_count("seed", seed, 0)
    examples = _Examples.of(model, rows, inputs)
    generator = torch.Generator().manual_seed(int(seed))
    held_out, learned = _split(len(examples.rows), validation, generator)

    def log_likelihood(batch: Tensor) -> Tensor:
        logs = examples.log_probs(model, batch)
        if logs.isnan().any():
            raise InputError(f"Training diverged. Try a learning_rate below {learning_rate}.")
        return logs.sum()

    def run_epoch() -> float:
        model.train()
        total = 0.0
        shuffled = learned[torch.randperm(len(learned), generator=generator)]
        for batch in shuffled.split(batch_size):
            optimizer.zero_grad()
            batch_total = log_likelihood(batch)
            (-batch_total / batch_size).backward()
            optimizer.step()
            schedule.step()
            total += batch_total.item()
        return total / len(learned)

    def validate() -> float:
        model.eval()
        if callable(validation):
            return float(validation())
        model.training = isinstance(model, InterventionalCircuit)  # a held-out action may be new, and is not refused
        with torch.no_grad():
            return sum(log_likelihood(batch).item() for batch in held_out.split(batch_size)) / len(held_out)

    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    step_count = epochs * math.ceil(len(learned) / batch_size)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, step_count)
    scores: list[float] = []
    best_state = copy.deepcopy(model.state_dict())
    try:
        for _ in range(epochs):
            training_score = run_epoch()
            scores.append(training_score if validation is None else validate())
            if validation is None or scores[-1] == max(scores):
                best_state = copy.deepcopy(model.state_dict())
    finally:  # an interruption or a divergence keeps the best so far too
        model.load_state_dict(best_state)
        model.eval()
    return scores


class _Examples(NamedTuple):
    """Encoded rows, and the inputs that they depend on if the model is conditional."""

    rows: Tensor
    inputs: Tensor | None

    @staticmethod
    def of(model: Any, rows: Table, inputs: Table) -> "_Examples":
        if not (hasattr(model, "encode") and issubclass(type(model), torch.nn.Module)):
            raise InputError(f"train takes a module of sumprod.nn, such as CircuitModule(circuit), not {model!r}.")
        is_conditional = hasattr(model, "encode_inputs")
        if is_conditional and inputs is None:
            raise InputError(f"This {type(model).__name__} needs inputs.")
        if not is_conditional and inputs is not None:
            raise InputError(f"This {type(model).__name__} takes no inputs.")
        encoded_rows = model.encode(rows).detach()
        if not is_conditional:
            return _Examples(encoded_rows, None)
        encoded_inputs = model.encode_inputs(inputs).detach()
        if len(encoded_inputs) != len(encoded_rows):
            raise InputError(f"There are {len(encoded_rows)} rows but {len(encoded_inputs)} rows of inputs.")
        return _Examples(encoded_rows, encoded_inputs)

    def log_probs(self, model: torch.nn.Module, batch: Tensor) -> Tensor:
        """Return the log-probabilities of the rows whose numbers are in `batch`, or raise if one is impossible."""
        rows = self.rows[batch]
        logs = model(rows) if self.inputs is None else model(self.inputs[batch]).log_prob(rows)
        is_impossible = logs == -torch.inf
        if is_impossible.any():
            row = int(batch[is_impossible.cpu()][0])
            raise ImpossibleEvidenceError(f"Row {row} has probability zero under the model, so it cannot be learned.")
        return logs


def _split(count: int, validation: object, generator: torch.Generator) -> tuple[Tensor, ...]:
    """Return the numbers of the rows to hold out, and of those to learn from."""
    held_out_count = math.ceil(validation * count) if isinstance(validation, float) else 0
    if held_out_count >= count:
        raise InputError(f"{count} rows leave none to learn from.")
    return torch.randperm(count, generator=generator).tensor_split([held_out_count])
