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
from sumprod.nn.folded.leaves import Densities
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
    checked = require_device(device)
    team = Team([start.parameters, *train]) if distributed else None
    if checked.type == "cpu" and team:
        return Steps(start, Shared(train, team), pseudocount, floors, bins)
    return DeviceEM(start, train, pseudocount, floors, bins, checked, team)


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
        self.start = circuit
        self.device = device
        self.team = team
        self.folding = Folding(circuit.evaluator).on(device)
        self.parameters = Parameters.of(self.folding, circuit.parameters, _dtype_on(device), device)

        # Row weights are scaled to a mean of 1, which float32 holds. Row -1 is padding, and has no weight.
        self._pseudocount = pseudocount / train.weights.mean()
        self._row_shares = train.weights / train.weights.sum()
        self._rows = torch.from_numpy(train.cells.T).to(device).contiguous()
        self._row_weights = torch.from_numpy(np.append(self._row_shares * len(self._row_shares), 0.0)).to(device)
        self._chunk_size = chunk_rows(self.folding, device)

        self._counts = torch.zeros_like(self.parameters.weights)
        self._leaf_statistics = self._empty_leaf_statistics()
        self._floors = self._folded_floors(floors)
        self._prior_shifts = self._folded_shifts(bins)

        self._plan = fused_plan(self.folding, self.parameters.weights)
        if self._plan:
            from sumprod.nn.backends.fused import launch

            self._launch = launch
            self._halves = launch.halves_of(self._plan, self.parameters.weights)
        self._recorded_e_steps: dict[tuple[int, bool], _Recording] = {}
        settings = self._counts.new_zeros(2)
        with torch.cuda.device_of(settings):
            self._m_step = _Recording(self._update_weights, settings)  # with no counts yet, this changes nothing

    def model(self) -> Circuit:
        """Return the circuit with the current parameters."""
        return self.start.with_parameters(self.parameters.unfold(self.folding, self.start.parameters))

    def step(self, rows: Integers | None, size: float) -> float:
        """Take a step on some rows, or on all, and return their share of the mean log-likelihood before it."""
        if rows is None:
            rows = np.arange(len(self._rows))
        with torch.cuda.device_of(self._counts):
            score = self._e_step(self.team.share(rows) if self.team else rows)
            if self.team:
                score = self.team.add_up(score, [self._counts, *self._leaf_statistics.values()])
            require_possible(score)
            pseudocount = self._pseudocount * self._row_shares[rows].sum()  # so that an epoch has one whole prior
            self._m_step(np.array([pseudocount, size]))
        for number, statistics in self._leaf_statistics.items():
            self._update_leaves(number, statistics.numpy(force=True), size)
        return score / len(self._row_shares)

    def _empty_leaf_statistics(self) -> dict[int, Tensor]:
        """Return for each learnable family a matrix by leaves: their observed flow, then each sufficient statistic."""
        matrices = {}
        for number, (family, index) in enumerate(self.folding.families.items()):
            if isinstance(family, Learnable):
                height = 1 + len(family.expected_statistics(self.start.parameters[index]))
                matrices[number] = self._row_weights.new_zeros(height, index.shape[1])
        return matrices

    def _folded_floors(self, floors: Floats) -> list[Floats]:
        """Return for each family the floor of each leaf, given that of each variable."""
        by_family = [np.zeros(index.shape[1]) for index in self.folding.families.values()]
        for densities in self.folding.on(torch.device("cpu")).densities:
            by_family[densities.family_number][densities.leaves.numpy()] = floors[densities.variables.numpy(), None]
        return by_family

    def _folded_shifts(self, bins: BinPrior) -> dict[Group, Tensor]:
        """Return how the prior of each group of histograms differs from an even one."""
        if not bins.indices:
            return {}
        shifts = np.zeros(len(self.start.parameters))
        for index, shift in zip(bins.indices, bins.shifts, strict=True):
            shifts[index] = shift
        folded = torch.from_numpy(self.folding.fold(shifts, np.empty(self.folding.weight_count)))[:, None]
        return {group: group.of(folded).to(self._counts) for group in self.folding.groups if group.of(folded).any()}

    def _e_step(self, rows: Integers) -> float:
        """Find the expected counts and statistics of some rows, and return their weighted log-likelihood."""
        overwrites = self._plan is not None and 0 < len(rows) <= self._chunk_size  # one pass gives all the counts
        for statistics in self._leaf_statistics.values():
            statistics.zero_()
        if not overwrites:
            self._counts.zero_()
        log_likelihood = 0.0
        for start in range(0, len(rows), self._chunk_size):
            uncounted = rows[start : start + self._chunk_size]
            if self._plan:
                score, uncounted = self._count_fused(uncounted, min(len(rows), self._chunk_size), overwrites)
                log_likelihood += score
            if len(uncounted):
                exact_score, _ = self._count(torch.from_numpy(uncounted).to(self.device))
                log_likelihood += exact_score.item()
        if not self.folding.is_normalized:
            all_missing = self._row_weights.new_full((self._rows.shape[1], 1), torch.nan)
            inputs = Inputs.of(self.folding, all_missing, self.parameters)
            log_partition = LayerPass(self.folding, inputs, self.parameters.weights).root
            log_likelihood -= (log_partition * self._row_weights[rows].sum()).item()
        return log_likelihood

    def _count_fused(self, rows: Integers, room: int, overwrites: bool) -> tuple[float, Integers]:
        """Count some rows with the kernels. Return their weighted log-likelihood, and those that are left to count.

        The rows are padded to `room`, so that one recording serves all chunks of a batch.
        """
        room += -room % self._launch.ROW_TILE
        if (room, overwrites) not in self._recorded_e_steps:
            padding = torch.full((room,), -1, device=self.device)
            self._recorded_e_steps[room, overwrites] = _Recording(
                partial(self._summary, overwrites=overwrites), padding
            )
        summary, roots = self._recorded_e_steps[room, overwrites](np.append(rows, np.full(room - len(rows), -1)))
        score, doubtful_count = summary.tolist()
        if not doubtful_count:
            return score, rows[:0]
        return score, rows[roots[: len(rows)].isnan().numpy(force=True)]

    def _summary(self, rows: Tensor, overwrites: bool) -> tuple[Tensor, Tensor]:
        """Count some rows with the kernels. Return their score beside the number in doubt, and their roots."""
        score, roots = self._count(rows, self._plan, overwrites)
        return torch.stack([score, roots.isnan().sum()]), roots

    def _count(self, rows: Tensor, plan: Any = None, overwrites: bool = False) -> tuple[Tensor, Tensor]:
        """Add the counts of some rows, by the kernels if there is a plan. Return their score and their roots."""
        cells = self._rows[rows].T.contiguous().double()
        row_weights = self._row_weights[rows]
        inputs = Inputs.of(self.folding, cells, self.parameters)
        weights = self.parameters.weights
        row_flows = row_weights.to(weights.dtype)
        if plan is None:
            upward: Any = LayerPass(self.folding, inputs, weights)
            flows = upward.down(row_flows, self._counts, self.folding.density_count)
        else:
            upward = self._launch.FusedPass(plan, inputs, weights, self._halves)
            flows = upward.down(row_flows, self._counts, self.folding.density_count, overwrites)
        for densities in self.folding.densities:
            self._add_leaf_statistics(densities, cells, flows)
        score = (upward.root * row_weights).nansum()  # leaves out doubtful rows, and impossible ones of no weight
        return score, upward.root

    def _add_leaf_statistics(self, densities: Densities, cells: Tensor, flows: Tensor) -> None:
        if not isinstance(densities.family, Learnable):
            return
        x = cells[densities.variables, None]
        parameters = self.parameters.leaves[densities.family_number][:, densities.leaves]
        by_unit = flows[densities.units].unflatten(0, densities.leaves.shape)
        observed_flows = by_unit.masked_fill(x.isnan(), 0).double()
        statistics: Any = densities.family.statistics(Operand(x.nan_to_num(1.0)), Operand(parameters))  # type: ignore[arg-type]
        sums = [observed_flows.sum(2), *((observed_flows * statistic.tensor).sum(2) for statistic in statistics)]
        totals = self._leaf_statistics[densities.family_number]
        totals.index_add_(1, densities.leaves.flatten(), torch.stack(sums).flatten(1))

    def _update_weights(self, settings: Tensor) -> None:
        """Run the M-step of the weights. `settings` holds the pseudocount and the size of the step."""
        for group in self.folding.groups:
            self._update_group(group, settings)

    def _update_group(self, group: Group, settings: Tensor) -> None:
        """Set w to (1 - step)·w + step·(n + pseudocount) / Σ(n + pseudocount), in each row that any flow reached."""
        weights = self.parameters.weights
        pseudocount, step = settings
        counts = group.of(self._counts)
        if group in self._prior_shifts:
            counts.addcmul_(self._prior_shifts[group], pseudocount * counts.any(1, keepdim=True))
        if self._plan and group.columns <= self._launch.WIDEST_ROW:
            self._launch.update(group, weights, self._counts, self._halves, settings)
            return
        logs = group.of(weights)
        flow = counts.sum(1, keepdim=True)
        smoothed = counts + pseudocount * (logs > -torch.inf)  # a zero stays zero
        new = smoothed.mul_(step / smoothed.sum(1, keepdim=True)).add_(logs.softmax(1).mul_(1 - step))
        torch.where(flow > _LEAST_FLOW[logs.dtype], new.log_(), logs, out=logs)
        if self._plan and group in self._halves:
            self._launch.split(weights[group.span, 0], self._halves[group])

    def _update_leaves(self, number: int, totals: Floats, step: float) -> None:
        """Run the M-step of one family, on the CPU: move its expected statistics a step toward the observed ones."""
        family = list(self.folding.families)[number]
        assert isinstance(family, Learnable)
        leaves = self.parameters.leaves[number]
        parameters = leaves[..., 0].numpy(force=True).copy()
        flows = totals[0]
        is_reached = flows > _LEAST_FLOW[self._counts.dtype]
        old = parameters[:, is_reached]
        observed = totals[1:, is_reached] / flows[is_reached]
        expected = np.array(family.expected_statistics(old))
        averages = step * observed + (1 - step) * expected
        parameters[:, is_reached] = family.estimate(averages, old, self._floors[number][is_reached])
        leaves[..., 0] = torch.from_numpy(parameters)


class _Recording:
    """A function of a few numbers, replayed as one CUDA graph: launching each layer would take longer than it runs.

    Recording calls the function on `harmless`, which is then the tensor that each call's values are copied into.
    """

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
