"""EM with the rows and the parameters held on a device, in one process or several."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Floats, Integers
from sumprod.circuit import Circuit
from sumprod.learn.parameters.loop import Learner
from sumprod.learn.parameters.m_step import BinPrior, require_free_weights
from sumprod.learn.parameters.steps import Steps
from sumprod.learn.training import Sample
from sumprod.leaves import Learnable
from sumprod.nn.backends.choice import chunk_rows, fused_plan, require_device
from sumprod.nn.backends.passes import Inputs, LayerPass
from sumprod.nn.devices.distributed import Shared, Team, require_possible
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.layers import Group
from sumprod.nn.folded.operand import Operand
from sumprod.nn.folded.parameters import Parameters

_LEAST_FLOW = {torch.float32: 1e-30, torch.float64: 1e-200}  # a unit with less keeps its parameters


def learner(
    start: Circuit,
    train: Sample,
    pseudocount: float,
    floors: Floats,
    bins: BinPrior,
    device: str = "cpu",
    distributed: bool = False,
) -> Learner[Circuit]:
    """Return the steps of EM on a device. `floors` is the narrowest that each variable's leaves may become.

    With `distributed`, every process of the default group holds the same rows and takes the same steps. Each counts its
    share of a batch, and the counts are added up across them.
    """
    found, team = require_device(device), Team([start.parameters, *train]) if distributed else None
    if found.type == "cpu" and team:
        return Steps(start, Shared(train, team), pseudocount, floors, bins)
    return DeviceEM(start, train, pseudocount, floors, bins, found, team)


class DeviceEM:
    """The steps of EM with the rows and the parameters on a device: in float32 on a GPU, and float64 on the CPU."""

    def __init__(
        self,
        circuit: Circuit,
        train: Sample,
        pseudocount: float,
        floors: Floats,
        bins: BinPrior,
        device: torch.device,
        team: Team | None = None,
    ) -> None:
        require_free_weights(circuit.graph)
        self.start, self.device, self.team = circuit, device, team
        # Row weights are scaled to a mean of 1, which float32 holds. Row -1 is padding, and has no weight.
        self._prior = pseudocount / train.weights.mean()
        self._shares = train.weights / train.weights.sum()
        self.folding = folding = Folding(circuit.evaluator).on(self.device)
        self.parameters = Parameters.of(folding, circuit.parameters, _dtype_on(self.device), self.device)
        self._matrix = torch.from_numpy(train.cells.T).to(self.device).contiguous()
        self._row_weights = torch.from_numpy(np.append(self._shares * len(self._shares), 0.0)).to(device)
        self._chunk = chunk_rows(folding, self.device)
        self._counts = torch.zeros_like(self.parameters.weights)
        self._totals: dict[int, Tensor] = {}  # by learnable family: the observed flow and each statistic, by leaf
        self._floors = [np.zeros(index.shape[1]) for index in folding.families.values()]
        for number, (family, index) in enumerate(folding.families.items()):
            if isinstance(family, Learnable):
                height = 1 + len(family.expected_statistics(circuit.parameters[index]))
                self._totals[number] = self._row_weights.new_zeros(height, index.shape[1])
        for densities in folding.on(torch.device("cpu")).densities:
            self._floors[densities.family_number][densities.leaves.numpy()] = floors[densities.variables.numpy(), None]
        self._shifts = self._folded_shifts(bins)
        self._plan = fused_plan(folding, self.parameters.weights)
        self._recorded: dict[tuple[int, bool], _Recording] = {}
        settings = self._counts.new_zeros(2)
        if self._plan:
            from sumprod.nn.backends.fused import launch

            self._launch, self._halves = launch, launch.halves_of(self._plan, self.parameters.weights)
        with torch.cuda.device_of(settings):
            self._update = _Recording(self._update_weights, settings)  # with no counts yet, this changes nothing

    def model(self) -> Circuit:
        """Return the circuit with the current parameters."""
        return self.start.with_parameters(self.parameters.unfold(self.folding, self.start.parameters))

    def step(self, rows: Integers | None, size: float) -> float:
        """Take a step on some rows, or on all, and return their share of the mean log-likelihood before it."""
        rows = np.arange(len(self._matrix)) if rows is None else rows
        with torch.cuda.device_of(self._counts):
            score = self._expect(self.team.share(rows) if self.team else rows)
            if self.team:
                score = self.team.add_up(score, [self._counts, *self._totals.values()])
            require_possible(score)
            self._update(np.array([self._prior * self._shares[rows].sum(), size]))  # one prior in an epoch
        for number, totals in self._totals.items():
            self._update_leaves(number, totals.numpy(force=True), size)
        return score / len(self._shares)

    def _folded_shifts(self, bins: BinPrior) -> dict[Group, Tensor]:
        if not bins.indices:
            return {}
        shifts = np.zeros(len(self.start.parameters))
        for index, own in zip(bins.indices, bins.shifts, strict=True):
            shifts[index] = own
        folded = torch.from_numpy(self.folding.fold(shifts, np.empty(self.folding.weight_count)))[:, None]
        return {group: group.of(folded).to(self._counts) for group in self.folding.groups if group.of(folded).any()}

    def _expect(self, rows: Integers) -> float:
        replace = self._plan is not None and 0 < len(rows) <= self._chunk
        for totals in [*self._totals.values(), *([] if replace else [self._counts])]:
            totals.zero_()
        log_likelihood = 0.0
        for start in range(0, len(rows), self._chunk):
            own = rows[start : start + self._chunk]
            if self._plan:
                score, own = self._count_fused(own, min(len(rows), self._chunk), replace)
                log_likelihood += score
            if len(own):
                log_likelihood += self._count(torch.from_numpy(own).to(self.device))[0].item()
        if not self.folding.is_normalized:
            nothing = self._row_weights.new_full((self._matrix.shape[1], 1), torch.nan)
            mass = LayerPass(self.folding, Inputs.of(self.folding, nothing, self.parameters), self.parameters.weights)
            log_likelihood -= (mass.root * self._row_weights[rows].sum()).item()
        return log_likelihood

    def _count_fused(self, rows: Integers, room: int, replace: bool) -> tuple[float, Integers]:
        """Count some rows with the kernels. Return their weighted log-likelihood, and those that are left to count."""
        room += -room % self._launch.ROW_TILE
        if (room, replace) not in self._recorded:
            index = torch.full((room,), -1, device=self.device)
            self._recorded[room, replace] = _Recording(partial(self._summary, replace=replace), index)
        summary, roots = self._recorded[room, replace](np.append(rows, np.full(room - len(rows), -1)))
        score, doubts = summary.tolist()
        return score, rows[roots[: len(rows)].isnan().numpy(force=True)] if doubts else rows[:0]

    def _summary(self, rows: Tensor, replace: bool) -> tuple[Tensor, Tensor]:
        """Count some rows with the kernels. Return their score beside the number in doubt, and their roots."""
        score, roots = self._count(rows, self._plan, replace)
        return torch.stack([score, roots.isnan().sum()]), roots

    def _count(self, rows: Tensor, plan: Any = None, replace: bool = False) -> tuple[Tensor, Tensor]:
        """Add the counts of some rows, by the kernels if there is a plan. Return their score and their roots."""
        cells, row_weights = self._matrix[rows].T.contiguous().double(), self._row_weights[rows]
        inputs, weights = Inputs.of(self.folding, cells, self.parameters), self.parameters.weights
        wanted = row_weights.to(weights.dtype), self._counts, self.folding.density_count
        if plan is None:
            done: Any = LayerPass(self.folding, inputs, weights)
            flows = done.down(*wanted)
        else:
            done = self._launch.FusedPass(plan, inputs, weights, self._halves)
            flows = done.down(*wanted, replace)
        for densities in self.folding.densities:
            if isinstance(densities.family, Learnable):
                x, own = (
                    cells[densities.variables, None],
                    self.parameters.leaves[densities.family_number][:, densities.leaves],
                )
                seen = flows[densities.units].unflatten(0, densities.leaves.shape).masked_fill(x.isnan(), 0).double()
                statistics: Any = densities.family.statistics(Operand(x.nan_to_num(1.0)), Operand(own))  # type: ignore[arg-type]
                sums = torch.stack([seen.sum(2), *((seen * statistic.tensor).sum(2) for statistic in statistics)])
                self._totals[densities.family_number].index_add_(1, densities.leaves.flatten(), sums.flatten(1))
        score = (done.root * row_weights).nansum()  # leaves out doubtful rows, and impossible ones of no weight
        return score, done.root

    def _update_weights(self, settings: Tensor) -> None:
        for group in self.folding.groups:
            self._update_group(group, settings)

    def _update_group(self, group: Group, settings: Tensor) -> None:
        weights, (prior, step) = self.parameters.weights, settings
        if group in self._shifts:
            group.of(self._counts).addcmul_(self._shifts[group], prior * group.of(self._counts).any(1, keepdim=True))
        if self._plan and group.columns <= self._launch.WIDEST_ROW:
            self._launch.update(group, weights, self._counts, self._halves, settings)
            return
        logs, seen = group.of(weights), group.of(self._counts)
        flow = seen.sum(1, keepdim=True)
        smoothed = seen + prior * (logs > -torch.inf)  # a zero stays zero
        new = smoothed.mul_(step / smoothed.sum(1, keepdim=True)).add_(logs.softmax(1).mul_(1 - step))
        torch.where(flow > _LEAST_FLOW[logs.dtype], new.log_(), logs, out=logs)
        if self._plan and group in self._halves:
            self._launch.split(weights[group.span, 0], self._halves[group])

    def _update_leaves(self, number: int, totals: Floats, step: float) -> None:
        family, leaves = list(self.folding.families)[number], self.parameters.leaves[number]
        assert isinstance(family, Learnable)
        values, reached = leaves[..., 0].numpy(force=True).copy(), totals[0] > _LEAST_FLOW[self._counts.dtype]
        old = values[:, reached]
        seen, expected = totals[1:, reached] / totals[0, reached], np.array(family.expected_statistics(old))
        averages = step * seen + (1 - step) * expected
        values[:, reached] = family.estimate(averages, old, self._floors[number][reached])
        leaves[..., 0] = torch.from_numpy(values)


class _Recording:
    """A function of a few numbers, replayed as one CUDA graph: launching each layer would take longer than it runs."""

    def __init__(self, function: Callable[[Tensor], Any], harmless: Tensor) -> None:
        self.argument = harmless
        if not harmless.is_cuda:
            self._run: Callable[[], Any] = partial(function, harmless)
            return
        function(harmless)  # compiles the kernels
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            results = function(harmless)

        def replay() -> Any:  # it must not hold `function`: a cycle would keep the GPU's memory until some collection
            graph.replay()
            return results

        self._run = replay

    def __call__(self, values: np.ndarray) -> Any:
        self.argument.copy_(torch.from_numpy(values).to(self.argument.dtype), non_blocking=True)
        return self._run()


def _dtype_on(device: torch.device) -> torch.dtype:
    return torch.float64 if device.type == "cpu" else torch.float32
