"""Invertible maps of real variables, and the node that puts them above a part of a circuit."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.distributions import constraints

from sumprod.arrays import Floats
from sumprod.data.schema import refuse_duplicates
from sumprod.data.variables import Real
from sumprod.errors import InputError, StructureError
from sumprod.graph.nodes import Node
from sumprod.leaves import Family, Normal, Spline
from sumprod.nn.constants import ModuleWithConstants
from sumprod.nn.folded.splines import spline_of

LeafSpec = tuple[Family, Floats]  # a family, and the parameters of one leaf


class Map(ModuleWithConstants, ABC):
    """An invertible map z = g(x) of some real variables, in which no variable affects one outside its block.

    Calling it on rows by variables gives z, and each variable's share of its block's ln|det J|.
    """

    def __init__(self, variables: Real | Iterable[Real]) -> None:
        super().__init__()
        self.variables = tuple(variables) if isinstance(variables, Iterable) else (variables,)
        if not self.variables or not all(isinstance(variable, Real) for variable in self.variables):
            raise InputError(f"{type(self).__name__} needs variables such as Real('x') first, not {variables!r}.")
        self.blocks = [list(range(len(self.variables)))]  # of the Jacobian, as places among the variables

    def extra_repr(self) -> str:
        return ", ".join(variable.name for variable in self.variables)

    @abstractmethod
    def inverse(self, z: Tensor) -> Tensor:
        """Return x."""

    def pull_back(self, place: int, family: Family, parameters: Floats) -> LeafSpec | None:
        """Return the leaf of x, given that of z, for a variable that is a block by itself; or None if there is none."""
        return None


class Affine(Map):
    """z = matrix·x + shift. Zeros in the matrix stay zero in training; by default it is a random rotation."""

    scales: Tensor  # of the matrix's entries, and 0 for its zeros; one learning rate then suits x in any units

    def __init__(self, variables: Real | Iterable[Real], matrix: Any = None, shift: Any = None) -> None:
        super().__init__(variables)
        count = len(self.variables)
        if matrix is None:
            matrix = torch.nn.init.orthogonal_(torch.empty(count, count, dtype=torch.float64))
        matrix = _numbers(matrix, (count, count), "The matrix")
        column_sizes = matrix.abs().amax(0)
        if not column_sizes.all() or torch.linalg.matrix_rank(matrix / column_sizes) < count:
            raise InputError(f"The matrix over {self.extra_repr()} has no inverse.")
        self.raw = torch.nn.Parameter(matrix / column_sizes)
        self.shift = torch.nn.Parameter(_numbers(np.zeros(count) if shift is None else shift, (count,), "The shift"))
        self.register_buffer("scales", column_sizes * (matrix != 0))
        self.register_load_state_dict_pre_hook(Affine._require_same_zeros)
        block_count, block_of = scipy.sparse.csgraph.connected_components((matrix != 0).numpy(), directed=False)
        self.blocks = [np.flatnonzero(block_of == block).tolist() for block in range(block_count)]

    @property
    def matrix(self) -> Tensor:
        """The matrix as it now is."""
        return self.raw * self.scales.clone()  # DistributedDataParallel overwrites buffers before the backward pass

    def _require_same_zeros(self, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
        if not torch.equal(state.get(prefix + "scales", self.scales).cpu() == 0, self.scales.cpu() == 0):
            raise InputError(
                f"The saved matrix over {self.extra_repr()} has other zeros. Build it as it was built then."
            )

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        matrix = self.matrix.to(x)
        shares = x.new_zeros(x.shape[1])
        for block in self.blocks:
            shares[block] = matrix[block][:, block].slogdet().logabsdet / len(block)
        return x @ matrix.T + self.shift, shares.expand_as(x)

    def inverse(self, z: Tensor) -> Tensor:
        return torch.linalg.solve(self.matrix.to(z).T, z - self.shift, left=False)

    def pull_back(self, place: int, family: Family, parameters: Floats) -> LeafSpec:
        slope = self.matrix[place, place].item()
        location, scale, *shape = parameters  # both families start with these two
        moved = np.array([(location - self.shift[place].item()) / abs(slope), scale / abs(slope), *shape])
        if slope > 0:
            return family, moved
        if isinstance(family, Spline):
            return family, family.mirrored(moved)
        return family, moved * [-1, 1]


class Warp(Map):
    """A rising rational-quadratic spline of one variable (Durkan et al. 2019).

    It starts straight, and bends within four `scale`s of `location`.
    """

    def __init__(self, variable: Real, bins: int = 8, location: float = 0.0, scale: float = 1.0) -> None:
        super().__init__([variable])
        (self.bins,) = Spline([bins]).bins
        self.location, self.scale = _numbers([location, scale], (2,), "The location and the scale").tolist()
        if self.scale <= 0:
            raise InputError(f"The scale must be above 0, not {scale!r}.")
        # The widths and the heights of the bins, and the slopes between them.
        self.shape = torch.nn.Parameter(torch.zeros(3 * bins - 1, dtype=torch.float64))

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        z, log_slopes = spline_of(self.shape.to(x)).call_and_ladj((x - self.location) / self.scale)
        return self.location + self.scale * z, log_slopes

    def inverse(self, z: Tensor) -> Tensor:
        return self.location + self.scale * spline_of(self.shape.to(z)).inv((z - self.location) / self.scale)

    def pull_back(self, place: int, family: Family, parameters: Floats) -> LeafSpec:
        location, scale, *shape = parameters
        inner = [(location - self.location) / self.scale, scale / self.scale, *shape]
        chain = Spline((self.bins, *family.bins) if isinstance(family, Spline) else self.bins)
        return chain, np.array([self.location, self.scale, *self.shape.tolist(), *inner])


class Bijection(Map):
    """Any flow over all real vectors: a module whose call gives a transform, as zuko's lazy transforms do."""

    def __init__(self, variables: Real | Iterable[Real], flow: torch.nn.Module) -> None:
        super().__init__(variables)
        transform = None
        with suppress(TypeError):  # a layer that wants an input
            transform = flow() if isinstance(flow, torch.nn.Module) else None
        if not isinstance(transform, torch.distributions.Transform):
            raise InputError(f"Expected a module whose call gives a torch Transform, not a {type(flow).__name__}.")
        ends = [getattr(end, "base_constraint", end) for end in (transform.domain, transform.codomain)]
        if not transform.bijective or any(type(end) is not type(constraints.real) for end in ends):
            raise InputError(f"{transform} must map all real vectors one to one onto all real vectors.")
        self.flow = flow
        try:
            self(torch.zeros(2, len(self.variables), device=next(flow.parameters(), torch.empty(0)).device))
        except (RuntimeError, ValueError) as error:
            raise InputError(f"The flow must take {self.extra_repr()} and no context, but it failed: {error}") from None

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        transform = self.flow()
        flow_input = x.to(next(self.flow.parameters(), x))  # in the flow's own precision
        z = transform(flow_input)
        log_dets = transform.log_abs_det_jacobian(flow_input, z).reshape(len(x), -1).sum(1, keepdim=True)
        return z.to(x), (log_dets.to(x) / x.shape[1]).expand_as(x)

    def inverse(self, z: Tensor) -> Tensor:
        return self.flow().inv(z.to(next(self.flow.parameters(), z))).to(z)


class Transform(Node):
    """The density child(g(x))·|det J_g(x)|, where g is some maps of separate variables. Errors call it by `name`."""

    def __init__(self, child: Node, *maps: Map, name: str | None = None) -> None:
        if not isinstance(child, Node) or not maps or not all(isinstance(part, Map) for part in maps):
            raise InputError("A Transform needs a node and then some maps, as in Transform(node, Affine([x, y])).")
        refuse_duplicates([variable.name for part in maps for variable in part.variables], "variables of a Transform")
        self.children = (child,)
        self.maps = maps
        self.name = name

    @property
    def parameters(self) -> NoReturn:  # type: ignore[override]
        raise StructureError("A Circuit cannot hold a Transform. Use sumprod.nn.TransformCircuit and its to_circuit().")


def pulled_back(chain: Iterable[tuple[Map, int]], family: Family, parameters: Floats) -> LeafSpec | None:
    """Return the one leaf that equals a leaf below some maps, innermost first, or None if no family can hold it."""
    for transform_map, place in chain:
        leaf = transform_map.pull_back(place, family, parameters) if type(family) in (Normal, Spline) else None
        if leaf is None:
            return None
        family, parameters = leaf
    return family, parameters


def _numbers(values: Any, shape: tuple[int, ...], what: str) -> Tensor:
    try:
        numbers = torch.as_tensor(values, dtype=torch.float64).detach().clone()
    except (TypeError, ValueError, RuntimeError):
        raise InputError(f"{what} must be numbers, not {values!r}.") from None
    if numbers.shape != shape or not numbers.isfinite().all():
        raise InputError(f"{what} must be finite numbers in the shape {shape}, not {values!r}.")
    return numbers
