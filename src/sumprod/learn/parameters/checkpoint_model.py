"""The model in a checkpoint. Beside a run's parameters the file holds their structure, so `sumprod.load` opens it."""

from typing import Any

import numpy as np

from sumprod import storage
from sumprod.circuit import Circuit
from sumprod.errors import FileFormatError
from sumprod.files import PathLike
from sumprod.sequences.hmm import HMM, tables_of


def pack_structure(model: object) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Return the arrays and the description that make a vector of parameters into a circuit or an HMM again."""
    if isinstance(model, HMM):
        return {}, {"hmm_states": model.states}
    assert isinstance(model, Circuit)
    arrays, description = model.pack()
    del arrays["parameters"]
    return arrays, {"circuit": description}


def best_model(path: PathLike) -> Circuit | HMM:
    """Return the model that the run in a checkpoint would give if it ended there."""
    with storage.reading(path, "checkpoint") as (arrays, description):
        if "hmm_states" not in description and "circuit" not in description:
            raise FileFormatError(
                f"{path} is a checkpoint of format version 1, which holds parameters and no model. To resume its run, "
                "repeat its call with the same checkpoint=."
            )
        arrays["parameters"] = arrays.get("best_parameters", arrays["parameters"])
        if "hmm_states" in description:
            return HMM(*tables_of(arrays["parameters"], description["hmm_states"]))
        return Circuit.unpack(arrays, description["circuit"])
