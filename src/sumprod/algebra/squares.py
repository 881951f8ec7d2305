"""Squaring a circuit, which lets its weights be negative: subtractive mixtures (Loconte et al. 2024)."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from sumprod import storage
from sumprod.algebra.mixtures import side_by_side
from sumprod.algebra.products import multiply
from sumprod.algebra.signs import is_weight
from sumprod.algebra.square_inference import SquareInference
from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.errors import InputError
from sumprod.files import PathLike
from sumprod.graph.from_nodes import graph_of
from sumprod.graph.graph import Graph
from sumprod.graph.nodes import Node, numbers_of
from sumprod.graph.validation import check_graph, check_parameters
from sumprod.model import Model


def square(
    source: Circuit | Node | Iterable[Circuit],
    *,
    weights: Sequence[float] | Floats | None = None,
    parameters: ArrayLike | None = None,
) -> "Circuit | SquaredCircuit":
    """Return the distribution f(x)² / Z of a structured decomposable circuit f whose weights may be negative.

    f is hand-built nodes with `SignedSum`s, or a circuit with other `parameters`, or the sum of a list of circuits with
    `weights`. The result is a `Circuit` if no weight is negative, and a `SquaredCircuit` otherwise.

    >>> import sumprod as sp
    >>> x = sp.Real("x")
    >>> ring = square(sp.algebra.SignedSum([sp.Normal(x, 0, 2), sp.Normal(x, 0, 1)], [1, -0.5]))
    >>> round(ring.prob({"x": sp.Interval(-0.5, 0.5)}), 4)
    0.0019
    """
    if isinstance(source, Circuit | Node) == (weights is not None):
        raise InputError(
            "A list of circuits needs `weights`, and nothing else takes them; a circuit takes `parameters`."
        )
    if isinstance(source, Circuit):
        graph = source.graph
        values = source.parameters
    elif isinstance(source, Node):
        graph, values = graph_of(source)
    else:
        writer, roots = side_by_side(source)
        writer.sum(roots, numbers_of(weights, len(roots), "The weights of the circuits"))
        graph, values = writer.finish()
    if parameters is not None:
        values = numbers_of(parameters, len(values), "The parameters")
    if (values[is_weight(graph)] < 0).any():
        return SquaredCircuit(graph, values)
    root = source if isinstance(source, Circuit) and parameters is None else Circuit.from_graph(graph, values)
    return multiply(root, root)


class SquaredCircuit(Model):
    """The square of a circuit with negative weights, which `square` makes. It answers the questions of a `Model`.

    Each answer is the difference of two ordinary circuits. Where they cancel so far that a probability's relative error
    could pass 1e-6, a small discrete model redoes it in rational numbers, and any other raises `LimitError`.
    `most_probable` searches, and only over discrete variables.
    """

    def __init__(self, graph: Graph, parameters: Floats) -> None:
        check_graph(graph)
        check_parameters(graph, np.where(is_weight(graph), np.abs(parameters), parameters))
        self._inference = SquareInference(graph, parameters)
        _ = self.log_partition  # refuses a circuit that is zero everywhere

    def __repr__(self) -> str:
        graph, parameters = self._inference.unsquared
        counts = f"{len(self.variables):,} variables, {len(graph):,} nodes, {len(parameters):,} parameters"
        return f"<SquaredCircuit: {counts}>"

    @property
    def inference(self) -> SquareInference:
        return self._inference

    def save(self, path: PathLike) -> None:
        storage.write_tensors(path, "signed square", *storage.pack_circuit(*self._inference.unsquared, notes={}))

    @staticmethod
    def load(path: PathLike) -> "SquaredCircuit":
        """Return the squared circuit in an `.spc` file."""
        with storage.reading(path, "signed square") as (arrays, description):
            graph, parameters, _ = storage.unpack_circuit(arrays, description)
            check_graph(graph)
            return SquaredCircuit(graph, numbers_of(parameters, graph.arrays.block_start[-1], "Its parameters"))
