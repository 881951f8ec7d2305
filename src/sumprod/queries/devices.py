"""What the `device=` argument needs from a backend that runs on a GPU.

The backend is in `sumprod.nn`, which is built on circuits and learners, so they cannot import it. They use the
interface here, and `sumprod/__init__.py` supplies the implementation. This module must stay free of heavy imports.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    import numpy as np

    from sumprod.arrays import Floats
    from sumprod.engine.counts import Counts
    from sumprod.engine.evaluator import Evaluator

    Cells = Callable[[int, int], np.ndarray]  # from a range of rows to their cells, as `Rows.cells` gives them


class DeviceCircuit(Protocol):
    """A copy of a circuit on a device. It takes and gives NumPy arrays."""

    def log_likelihoods(self, cells: Cells, count: int) -> Floats:
        """Return the normalised log-probability of each of `count` rows."""

    def posteriors(self, cells: Cells, count: int, positions: list[int]) -> tuple[Floats, Floats]:
        """Return those logs, and the posteriors of some discrete variables as all their states by rows."""

    def expected_counts(self, evaluator: Evaluator, cells: Floats, row_weights: Floats) -> tuple[Floats, Counts]:
        """Return the rows' logs and the E-step's counts, under other parameters of the same graph."""


class DeviceBackend(Protocol):
    """Queries and EM on a device that is named as in PyTorch, such as "cuda:0"."""

    @property
    def Resident(self) -> Callable[[Evaluator, str], DeviceCircuit]:
        """Makes a new copy of a circuit on a device."""

    @property
    def learner(self) -> Callable[..., Any]:
        """Makes the steps of EM on a device. `sumprod.learn` defines its arguments and its result."""

    def resident(self, evaluator: Evaluator, device: str) -> DeviceCircuit:
        """Return a copy of a circuit on a device, which is made once and lasts as long as the circuit."""

    def require_device(self, device: str) -> object:
        """Raise unless this machine has a device."""


_load_backend: Callable[[], DeviceBackend]


def provide_backend(load: Callable[[], DeviceBackend]) -> None:
    """Set the function that imports the backend. It is not called until a device is asked for."""
    global _load_backend
    _load_backend = load


def device_support() -> DeviceBackend:
    """Return the backend, or raise if PyTorch is not installed."""
    return _load_backend()
