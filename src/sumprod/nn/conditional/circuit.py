"""Conditional sum-product networks: circuits whose parameters a neural network computes from some inputs."""

import math
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sumprod import storage
from sumprod.circuit import Circuit
from sumprod.data.rows import Table, as_pandas
from sumprod.errors import FileFormatError, InputError, require_counts
from sumprod.files import PathLike
from sumprod.limits import require_room
from sumprod.nn import saving
from sumprod.nn.conditional.distribution import ConditionalDistribution
from sumprod.nn.module import CircuitModule

_KIND = "conditional circuit"


class ConditionalCircuit(torch.nn.Module):
    """p(y | x), as a circuit over y whose weights and leaves depend on x (Shao et al. 2020).

    `network` maps a batch of x to `features` numbers h(x) each; without one, x is those numbers. The circuit's
    unconstrained parameters are θ(x) = θ₀ + W h(x) / √features. W starts at zero, so the model starts as the circuit
    for every x.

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
        self.module = CircuitModule(circuit, dtype=dtype)
        self.network = network
        self.schema = circuit.schema
        self.variables = circuit.variables
        require_room(features * len(self.module.raw))
        self.head = torch.nn.Parameter(torch.zeros(len(self.module.raw), features, dtype=dtype))
        self.input_names: list[Any] | None = None  # the columns of x, if it comes as a data frame
        self.register_state_dict_post_hook(_save_input_names)
        self.register_load_state_dict_pre_hook(_load_input_names)
        self.to(dtype)

    def encode(self, rows: Table) -> Tensor:
        """Return a table of y as a float64 tensor."""
        return self.module.encode(rows)

    def encode_inputs(self, x: Table) -> Tensor:
        """Return a batch of x as a tensor on the model's device. An integer tensor for a network stays one."""
        frame = None if isinstance(x, Tensor) else as_pandas(x)
        if frame is not None:
            x = self._columns_by_name(frame)
        return as_inputs(x, self.head, keeps_integers=self.network is not None)

    def forward(self, x: Table) -> ConditionalDistribution:
        """Return the distribution of y for each row of x."""
        inputs = self.encode_inputs(x)
        features = inputs if self.network is None else self.network(inputs)
        count = self.head.shape[1]
        if features.shape[1:] != (count,):
            raise InputError(f"Expected rows of {count} features, not an array of shape {tuple(features.shape)}.")
        # With the scaling, one learning rate suits any number of features. A column-major result needs no transposing.
        raw = torch.addmm(self.module.raw[:, None], self.head, features.T, alpha=count**-0.5)
        return ConditionalDistribution(self.module, raw.T)

    def save(self, path: PathLike) -> None:
        """Write the model to an `.spc` file, which `sumprod.load` reads.

        The file holds no code. It describes a network of PyTorch's standard layers in a `Sequential`; of any other it
        holds only the weights, and `ConditionalCircuit.load` then needs the network.
        """
        settings: dict[str, Any] = {"input_names": _plain_labels(self.input_names), "network": None}
        if self.network is not None:
            settings["network"] = saving.describe_network(self.network) or type(self.network).__name__
        saving.write_module(path, _KIND, self, self.module, settings)

    @staticmethod
    def load(path: PathLike, network: torch.nn.Module | None = None) -> "ConditionalCircuit":
        """Return the model in an `.spc` file, on the CPU. A `network` that is given receives the saved weights."""
        with storage.reading(path, _KIND) as (arrays, description):
            saved_network = description["network"]
            if network is None and isinstance(saved_network, str):
                raise FileFormatError(
                    f"{path} holds the weights of a {saved_network}, but not its code. Build that network as before, "
                    "and pass it to sumprod.nn.ConditionalCircuit.load(path, network)."
                )
            if network is None and saved_network is not None:
                network = saving.rebuild_network(saved_network, saving.read_state(arrays, "network."))
            state = saving.read_state(arrays)
            circuit = Circuit.unpack(arrays, description)
            _, features = state["head"].shape
            model = ConditionalCircuit(circuit, features, network, dtype=state["head"].dtype)
            input_names = description["input_names"]
            model.train(bool(description["training"]))
        saving.load_state(model, state)
        model.input_names = input_names
        return model

    def _columns_by_name(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Return the columns that the model was trained on, in their order then."""
        if not self.head.any():  # until it is trained, x has no effect
            self.input_names = list(dict.fromkeys(frame.columns))
        if self.input_names is None:
            raise InputError(
                "The model does not know the names of its inputs: it was trained on an array, or its weights came "
                "without them. Pass an array, or set model.input_names to the columns in their order in training."
            )
        labels = {str(label): label for label in frame.columns}  # a file keeps most labels as text
        for name in self.input_names:
            if str(name) not in labels:
                raise InputError(f"The inputs lack the column {name!r}, which earlier inputs had.")
        return frame[[labels[str(name)] for name in self.input_names]]


def _plain_labels(labels: list[Any] | None) -> list[int | str] | None:
    """Return labels of columns as whole numbers and text, which any file can hold."""
    if labels is None:
        return None
    return [label if isinstance(label, int) else str(label) for label in labels]


def _save_input_names(model: ConditionalCircuit, _state: object, _prefix: str, metadata: dict[str, Any]) -> None:
    """Put the names in the metadata of a `state_dict`, so that its entries stay tensors that can be averaged."""
    metadata["input_names"] = _plain_labels(model.input_names)


def _load_input_names(
    model: ConditionalCircuit, state: dict[str, Tensor], prefix: str, metadata: dict[str, Any], *_: object
) -> None:
    """Take the names that come with the weights. A `state_dict` that was copied entry by entry has none."""
    if prefix + "head" not in state:
        return
    if "input_names" in metadata:
        model.input_names = metadata["input_names"]
    elif not model.head.any():  # the frames that it saw untrained say nothing about these weights
        model.input_names = None


def as_inputs(x: Table, like: Tensor, *, keeps_integers: bool) -> Tensor:
    """Return a batch of finite inputs with the device and the precision of a tensor."""
    if not isinstance(x, Tensor):
        try:
            x = torch.from_numpy(np.array(x, float))
        except (TypeError, ValueError):
            raise InputError("The inputs must be a tensor or an array of numbers, with a row per case.") from None
    stays_integer = keeps_integers and not x.is_floating_point()
    x = x.to(like.device) if stays_integer else x.to(like)
    if not math.isfinite(x.sum().item()) and not x.isfinite().all():  # the sum is the faster test, but may overflow
        row = int(torch.atleast_1d(~x.isfinite()).nonzero()[0, 0])
        raise InputError(f"Row {row} of the inputs is missing a value, or has an infinite one. Only y may have gaps.")
    return x
