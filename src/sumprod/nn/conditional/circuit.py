"""Circuits whose parameters a network computes from some inputs, or from an intervention."""

import math
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sumprod.circuit import Circuit
from sumprod.data.rows import Table, as_pandas
from sumprod.errors import InputError, require_counts
from sumprod.limits import require_room
from sumprod.nn.conditional.distribution import ConditionalDistribution
from sumprod.nn.constants import ModuleWithConstants
from sumprod.nn.derivatives import untraced
from sumprod.nn.module import CircuitModule


class ConditionalCircuit(torch.nn.Module):
    """p(y | x), as a circuit over y whose weights and leaves depend on x (Shao et al. 2020).

    `network` maps a batch of x to `features` numbers each; without one, x is those numbers. A linear layer turns them
    into moves of the circuit's parameters. It starts at zero, so the model starts as the circuit for every x.

    >>> import sumprod as sp
    >>> model = ConditionalCircuit(sp.Circuit(sp.Bernoulli(sp.Binary("ill"), 0.25)), features=3)
    >>> model(torch.randn(2, 3)).log_prob(torch.tensor([[1], [0]])).exp().detach()
    tensor([0.2500, 0.7500])
    """

    def __init__(
        self,
        circuit: Circuit,
        features: int,
        network: torch.nn.Module | None = None,
        *,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        super().__init__()
        require_counts(features=features)
        if not (network is None or isinstance(network, torch.nn.Module)):
            raise InputError(f"The network must be a torch.nn.Module, not a {type(network).__name__}.")
        self.module, self.network = CircuitModule(circuit, dtype=dtype), network
        self.schema, self.variables = circuit.schema, circuit.variables
        require_room(features * len(self.module.raw))
        self.head = torch.nn.Parameter(torch.zeros(len(self.module.raw), features, dtype=dtype))
        self.input_names: list[Any] | None = None  # the columns of x, if it comes as a data frame
        self.to(dtype)

    def encode(self, rows: Table) -> Tensor:
        """Return a table of y as a float64 tensor."""
        return self.module.encode(rows)

    def encode_inputs(self, x: Any) -> Tensor:
        """Return a batch of x as a tensor on the model's device. An integer tensor for a network stays one."""
        if not isinstance(x, Tensor) and (frame := as_pandas(x)) is not None:
            x = self._by_name(frame)
        return as_inputs(x, self.head, keeps_integers=self.network is not None)

    def forward(self, x: Any) -> ConditionalDistribution:
        """Return the distribution of y for each row of x."""
        x, count = self.encode_inputs(x), self.head.shape[1]
        features = x if self.network is None else self.network(x)
        if features.shape[1:] != (count,):
            raise InputError(f"Expected rows of {count} features, not an array of shape {tuple(features.shape)}.")
        # With the scaling, one learning rate suits any number of features. A column-major result needs no transposing.
        raw = torch.addmm(self.module.raw[:, None], self.head, features.T, alpha=count**-0.5)
        return ConditionalDistribution(self.module, raw.T)

    def _by_name(self, frame: pd.DataFrame) -> pd.DataFrame:
        if self.input_names is None or not self.head.any():  # until it is trained, x has no effect
            self.input_names = list(dict.fromkeys(frame.columns))
        if absent := [name for name in self.input_names if name not in frame.columns]:
            raise InputError(f"The inputs lack the column {absent[0]!r}, which earlier inputs had.")
        return frame[self.input_names]


class InterventionalCircuit(ModuleWithConstants):
    """p(v | do(actions)), learned from the outcomes of experiments (Zečević et al. 2021).

    Actions are a dictionary, or a table whose cells are missing where a variable was left alone. A network of `hidden`
    units reads which variables are set and to what, and the variables that are set are certain in the answer. In
    evaluation mode, a variable or a state that training never set is refused.

    >>> import sumprod as sp
    >>> model = InterventionalCircuit(sp.Circuit(sp.Bernoulli(sp.Binary("drug"), 0.5) * sp.Normal(sp.Real("t"), 37, 1)))
    >>> model({"drug": 1}).marginals()["drug"]
    tensor([[0., 1.]])
    """

    owners: Tensor  # by input of the network: its variable,
    states: Tensor  # the state that it stands for, or -1 for the value of a number,
    seen: Tensor  # and above 0 if training has set it, as a float so that it can be averaged

    def __init__(self, circuit: Circuit, hidden: int = 64, *, dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        require_counts(hidden=hidden)
        network = torch.nn.Sequential()
        self.conditional = ConditionalCircuit(circuit, hidden, network, dtype=dtype)
        self.schema, self.variables = circuit.schema, circuit.variables
        counts = self.schema.state_counts.tolist()
        inputs = torch.tensor([(v, state) for v, count in enumerate(counts) for state in range(count) or [-1]])
        self.register_constant("owners", inputs[:, 0].clone())
        self.register_constant("states", inputs[:, 1].clone())
        self.register_buffer("seen", torch.zeros(len(inputs), dtype=torch.float32))
        self._numeric = [position for position, count in enumerate(counts) if not count]
        numeric = [self.variables[position] for position in self._numeric]
        self._means = [variable.position(circuit.expectation(variable)) for variable in numeric]
        self._spreads = [circuit.variance(variable) ** 0.5 or 1.0 for variable in numeric]
        for width in (len(inputs) + len(numeric), hidden):
            network.extend([torch.nn.Linear(width, hidden, dtype=dtype), torch.nn.SiLU()])

    def encode(self, rows: Table) -> Tensor:
        """Return a table of outcomes as a float64 tensor."""
        return self.conditional.encode(rows)

    def encode_inputs(self, actions: Table) -> Tensor:
        """Return actions as a float64 tensor, with NaN where a variable is left alone."""
        encoded = self.encode(actions)
        if (frame := None if isinstance(actions, Tensor) else as_pandas(actions)) is not None:
            self.schema.find_all(frame.columns)  # an action on anything else must not be ignored
        return encoded

    @untraced
    def forward(self, actions: Table) -> ConditionalDistribution:
        """Return the distribution of all variables under each row of actions."""
        actions = self.encode_inputs(actions)
        cells = self.conditional.module.codec.cells(actions, actions.device).T
        own = cells[:, self.owners]
        is_set = torch.where(self.states < 0, ~own.isnan(), own == self.states)
        if not self.training and (new := (is_set & (self.seen == 0)).nonzero()[:1, 1].tolist()):
            variable: Any = self.variables[self.owners[new[0]]]
            state = f" to {variable.states[self.states[new[0]]]!r}" if self.states[new[0]] >= 0 else ""
            raise InputError(f"No experiment in training set {variable.name}{state}, so its effect is unknown.")
        values = (cells[:, self._numeric] - cells.new_tensor(self._means)) / cells.new_tensor(self._spreads)
        distribution = self.conditional(torch.cat([is_set, values.nan_to_num()], 1))
        if self.training and distribution.raw.requires_grad:  # only a gradient teaches; a question does not
            distribution.raw.register_hook(partial(self._note, is_set.any(0)))
        return distribution.given(actions)

    def _note(self, is_set: Tensor, _gradient: Tensor) -> None:
        self.seen.masked_fill_(is_set, 1.0)


def as_inputs(x: Any, like: Tensor, *, keeps_integers: bool) -> Tensor:
    """Return a batch of finite inputs with the device and the precision of a tensor."""
    if not isinstance(x, Tensor):
        try:
            x = torch.from_numpy(np.array(x, float))
        except (TypeError, ValueError):
            raise InputError("The inputs must be a tensor or an array of numbers, with a row per case.") from None
    x = x.to(like.device if keeps_integers and not x.is_floating_point() else like)
    if not math.isfinite(x.sum().item()) and not (finite := x.isfinite()).all():
        row = int(torch.atleast_1d(~finite).nonzero()[0, 0])
        raise InputError(f"Row {row} of the inputs is missing a value, or has an infinite one. Only y may have gaps.")
    return x
