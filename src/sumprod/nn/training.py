"""Maximum likelihood by gradient steps, for a model of rows alone or of rows given inputs."""

import copy
import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import torch
from torch import Tensor

from sumprod.data.rows import Table
from sumprod.errors import ImpossibleEvidenceError, InputError, require_count, require_counts
from sumprod.nn.conditional.circuit import InterventionalCircuit


def train(
    model: Any,
    rows: Table,
    inputs: Any = None,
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
    y, x = _tensors(model, rows, inputs)
    generator = torch.Generator().manual_seed(int(seed))
    held = math.ceil(validation * len(y)) if isinstance(validation, float) else 0
    if held >= len(y):
        raise InputError(f"{len(y)} rows leave none to learn from.")
    held_out, kept = torch.randperm(len(y), generator=generator).tensor_split([held])

    def log_likelihood(batch: Tensor) -> Tensor:
        logs = model(y[batch]) if x is None else model(x[batch]).log_prob(y[batch])
        if (logs == -torch.inf).any():
            row = int(batch[int(logs.nan_to_num(neginf=-torch.inf).argmin())])
            raise ImpossibleEvidenceError(f"Row {row} has probability zero under the model, so it cannot be learned.")
        if logs.isnan().any():
            raise InputError(f"Training diverged. Try a learning_rate below {learning_rate}.")
        return logs.sum()

    def score() -> float:
        model.eval()
        if callable(validation):
            return float(validation())
        model.training = isinstance(model, InterventionalCircuit)  # a held-out action may be new, and is not refused
        with torch.no_grad():
            return sum(log_likelihood(batch).item() for batch in held_out.split(batch_size)) / held

    optimizer = torch.optim.Adam(model.parameters(), learning_rate, fused=True)
    decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * math.ceil(len(kept) / batch_size))
    scores: list[float] = []
    best = copy.deepcopy(model.state_dict())
    try:
        for _ in range(epochs):
            model.train()
            total = 0.0
            for batch in kept[torch.randperm(len(kept), generator=generator)].split(batch_size):
                optimizer.zero_grad()
                (-(own := log_likelihood(batch)) / batch_size).backward()
                optimizer.step()
                decay.step()
                total += own.item()
            scores.append(score() if validation else total / len(kept))
            if not validation or scores[-1] == max(scores):
                best = copy.deepcopy(model.state_dict())
    finally:  # an interruption or a divergence keeps the best so far too
        model.load_state_dict(best)
        model.eval()
    return scores


def _tensors(model: Any, rows: Table, inputs: Any) -> tuple[Tensor, Tensor | None]:
    if not isinstance(model, torch.nn.Module) or not hasattr(model, "encode"):
        raise InputError(f"train takes a module of sumprod.nn, such as CircuitModule(circuit), not {model!r}.")
    if (inputs is None) == hasattr(model, "encode_inputs"):
        raise InputError(f"This {type(model).__name__} {'needs' if inputs is None else 'takes no'} inputs.")
    own: Any = model
    y, x = own.encode(rows).detach(), None if inputs is None else own.encode_inputs(inputs).detach()
    if x is not None and len(x) != len(y):
        raise InputError(f"There are {len(y)} rows but {len(x)} rows of inputs.")
    return y, x
