"""PyTorch modules in an `.spc` file: their weights as arrays, and standard layers as records. Nothing is pickled."""

import inspect
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from sumprod import storage
from sumprod.errors import InputError
from sumprod.files import PathLike
from sumprod.nn.module import CircuitModule

_PREFIX = "state."

# Layers that keep each argument of their constructor as an attribute of the same name.
_STANDARD_LAYERS: dict[str, type[nn.Module]] = {
    layer.__name__: layer
    for layer in (
        *(nn.Linear, nn.Embedding, nn.Conv1d, nn.Conv2d, nn.Identity, nn.Flatten, nn.Dropout),
        *(nn.LayerNorm, nn.BatchNorm1d, nn.BatchNorm2d, nn.MaxPool1d, nn.MaxPool2d, nn.AvgPool1d, nn.AvgPool2d),
        *(nn.ReLU, nn.LeakyReLU, nn.ELU, nn.GELU, nn.SiLU, nn.Tanh, nn.Sigmoid, nn.Softplus),
    )
}
_NOT_SETTINGS = {"device", "dtype", "args", "kwargs", "_weight", "_freeze"}


def write_module(path: PathLike, kind: str, module: nn.Module, base: CircuitModule, settings: dict[str, Any]) -> None:
    """Save the weights of a module, the circuit that it is built on, and the settings that it needs besides."""
    arrays, description = base.to_circuit().pack()
    for name, tensor in module.state_dict().items():
        if not isinstance(tensor, torch.Tensor):
            raise InputError(f"The model's state holds {name}, which is no tensor, so a file cannot hold it.")
        arrays[_PREFIX + name] = (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True)
    storage.write_tensors(path, kind, arrays, {**description, **settings, "training": module.training})


def read_state(arrays: Mapping[str, np.ndarray], prefix: str = "") -> dict[str, torch.Tensor]:
    """Return the `state_dict` of the saved module, or of the part of it whose names start with a prefix."""
    start = _PREFIX + prefix
    return {name.removeprefix(start): torch.tensor(array) for name, array in arrays.items() if name.startswith(start)}


def load_state(module: nn.Module, state: Mapping[str, torch.Tensor], *, assign: bool = False) -> None:
    """Put weights into a module, or raise if it has other names or shapes."""
    try:
        module.load_state_dict(state, assign=assign)
    except RuntimeError as error:
        raise InputError(f"The saved weights do not fit the module. {error}") from None


def describe_network(network: nn.Module) -> dict[str, Any] | None:
    """Return a record of standard layers and `Sequential`s of them, or None for a network with code of its own."""
    if network._forward_hooks or network._forward_pre_hooks:
        return None
    name = type(network).__name__
    if type(network) is nn.Sequential:
        layers = {key: None if layer is None else describe_network(layer) for key, layer in network._modules.items()}
        return {"type": name, "layers": layers} if all(layers.values()) else None
    if _STANDARD_LAYERS.get(name) is not type(network):
        return None
    arguments = inspect.signature(type(network)).parameters.keys() - _NOT_SETTINGS
    settings = {argument: getattr(network, argument) for argument in sorted(arguments)}
    if "bias" in settings:  # the argument says whether there is one, and the attribute is the tensor
        settings["bias"] = settings["bias"] is not None
    return {"type": name, "settings": settings}


def rebuild_network(record: dict[str, Any], state: Mapping[str, torch.Tensor]) -> nn.Module:
    """Return the network of a record, with its weights."""
    with torch.device("meta"):  # so that no memory is taken beyond the weights that the file really holds
        network = _empty_network(record)
    load_state(network, state, assign=True)
    return network


def _empty_network(record: dict[str, Any]) -> nn.Module:
    if record["type"] == "Sequential":
        return nn.Sequential(OrderedDict((key, _empty_network(layer)) for key, layer in record["layers"].items()))
    settings = {
        argument: tuple(value) if isinstance(value, list) else value
        for argument, value in record["settings"].items()
        if argument not in _NOT_SETTINGS
    }
    try:
        return _STANDARD_LAYERS[record["type"]](**settings)
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"It describes a {record['type']} that PyTorch refuses: {error}") from None
