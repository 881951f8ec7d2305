"""Sum-product-transform networks (Pevný et al. 2020)."""

from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
import torch
from torch import Tensor

from sumprod import storage
from sumprod.arrays import Seed
from sumprod.circuit import Circuit
from sumprod.data.evidence import Conditions
from sumprod.data.rows import Rows, Table
from sumprod.data.schema import Names, Schema
from sumprod.data.variables import Unknown, Variable
from sumprod.errors import FileFormatError, InputError, StructureError
from sumprod.files import PathLike
from sumprod.graph.nodes import Node
from sumprod.graph.properties import Verdict
from sumprod.model import Model
from sumprod.nn import saving
from sumprod.nn.derivatives import log_ratio, untraced
from sumprod.nn.flows import files
from sumprod.nn.flows.inference import TransformInference
from sumprod.nn.flows.maps import Map
from sumprod.nn.flows.passes import TransformPasses
from sumprod.nn.flows.unfolding import Unfolding
from sumprod.nn.module import CircuitModule
from sumprod.nn.tensors import seeded
from sumprod.queries.inference import Inference

_KIND = "transform circuit"


class TransformCircuit(torch.nn.Module, Model):
    """A circuit with `Transform` nodes, as a module whose output is the log-density of each row.

    It also answers the questions of a `Model`, without gradients. Variables that a transform mixes can be given values,
    summed out or sampled, and only all together; any other question about them raises a `StructureError`.

    >>> import sumprod as sp
    >>> x, y = sp.Real("x"), sp.Real("y")
    >>> sheared = sp.nn.Transform(sp.Normal(x, 0, 1) * sp.Normal(y, 0, 1), sp.nn.Affine([x, y], [[2, 0], [1, 1]]))
    >>> model = TransformCircuit(sheared)
    >>> round(model(torch.zeros(1, 2)).exp().item(), 4), model.tau_decomposability().holds
    (0.3183, False)
    """

    def __init__(
        self, root: Node, variables: Iterable[Variable] | None = None, *, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self._unfolding = Unfolding(root, variables)
        self.base = CircuitModule(self._unfolding.circuit, dtype=dtype)
        self.maps = torch.nn.ModuleList(dict.fromkeys(step.map for step in self._unfolding.steps))

    @property
    def schema(self) -> Schema:
        return self.base.schema

    @property
    def inference(self) -> Inference:
        """The algorithms under the present parameters. They are set up for each question, since training goes on."""
        inference = TransformInference(self.base, self._unfolding)
        return inference if inference.opaque else inference.plain_circuit().inference

    def encode(self, rows: Table) -> Tensor:
        """Return a table as a float64 tensor."""
        return self.base.encode(rows)

    def tau_decomposability(self) -> Verdict:
        """Return whether each transform's Jacobian is block-diagonal along the products below it, and if not, why."""
        return self._unfolding.tau_decomposability()

    @untraced
    def forward(self, rows: Table, given: Names | None = None) -> Tensor:
        """Return the log-density of each row, or that of the rest of each row given the columns that are named."""
        cells = self.base.codec.cells(rows, self.base.raw.device)
        passes = TransformPasses(self.base, self._unfolding, self.base.raw)
        if given is None and self.base.folding.is_normalized:
            return passes.log_mass(cells)
        known = cells.masked_fill(~self.base.codec.is_given(given, cells.device), torch.nan)
        if given is None:
            known = known[:, :1]  # one empty row gives the total mass for all
        return log_ratio(passes.log_mass(cells), passes.log_mass(known))

    @torch.no_grad()
    def sample(  # type: ignore[override]  # a module gives tensors
        self, count: int | Table, given: Conditions = None, seed: Seed = None, *, unknown: Unknown = "error"
    ) -> Tensor:
        """Return samples as a tensor, given some conditions.

        With rows in place of a count, return those rows with their missing cells drawn from their posterior.
        """
        device = self.base.raw.device
        if given is None:
            cells = self.base.codec.cells_to_fill(count, device)
            passes = TransformPasses(self.base, self._unfolding, self.base.raw)
            return self.base.codec.rows(passes.fill(cells, seeded(seed)))
        evidence = self._evidence(given, unknown)
        if not isinstance(count, int | np.integer):
            raise InputError("Conditions go with a number of samples. With rows, put the values in the rows.")
        drawn = self.inference.sample(int(count), evidence, seeded(seed))
        return self.base.codec.rows(torch.from_numpy(drawn).to(device))

    def to_circuit(self) -> Circuit:
        """Return the same distribution as a plain circuit, by pushing every transform down into the leaves."""
        verdict = self.tau_decomposability()
        if not verdict:
            raise StructureError(f"The transforms cannot be pushed down to the leaves. {verdict.reason}")
        inference = TransformInference(self.base, self._unfolding)
        if inference.opaque:
            raise StructureError(next(iter(inference.opaque.values())))
        return inference.plain_circuit()

    def save(self, path: PathLike) -> None:
        """Write the model to an `.spc` file, which `sumprod.load` reads.

        The file holds no code. Of a `Bijection` it holds only the weights, and `TransformCircuit.load` then needs it.
        """
        maps = cast(list[Map], list(self.maps))
        settings = {
            "maps": [files.describe_map(transform_map) for transform_map in maps],
            "transforms": files.describe_transforms(self._unfolding, maps),
        }
        saving.write_module(path, _KIND, self, self.base, settings)

    @staticmethod
    def load(path: PathLike, bijections: Sequence[Map] = ()) -> "TransformCircuit":
        """Return the model in an `.spc` file, on the CPU.

        `bijections` are built as the saved model's were, in their order in its `maps`, and receive the saved weights.
        """
        with storage.reading(path, _KIND) as (arrays, description):
            needed = [record for record in description["maps"] if record["has_code"]]
            if len(needed) != len(bijections):
                listed = ", ".join(f"{record['type']}({', '.join(record['variables'])})" for record in needed)
                raise FileFormatError(
                    f"{path} holds the weights of {listed or 'no Bijection'}, but not the code. Build those as before, "
                    "and pass a list of them to sumprod.nn.TransformCircuit.load(path, bijections)."
                )
            circuit = Circuit.unpack(arrays, description)
            supplied = iter(bijections)
            maps = [
                files.rebuild_map(record, saving.read_state(arrays, f"maps.{number}."), circuit.schema, supplied)
                for number, record in enumerate(description["maps"])
            ]
            root = files.rebuild_nodes(circuit, description["transforms"], maps)
            state = saving.read_state(arrays)
            model = TransformCircuit(root, circuit.variables, dtype=state["base.raw"].dtype)
            model.maps = torch.nn.ModuleList(maps)  # in the order of the saved weights
            model.train(bool(description["training"]))
        saving.load_state(model, state)
        return model

    def _rows(self, table: Table, unknown: Unknown) -> Rows:
        if isinstance(table, Tensor):  # it holds text and dates as numbers
            table = self.schema.to_frame(self.base.codec.cells(table, torch.device("cpu")).numpy(force=True))
        return super()._rows(table, unknown)
