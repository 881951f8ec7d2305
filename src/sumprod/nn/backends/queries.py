"""Posteriors, samples and max-product on a folded circuit. Cells are variables by rows."""

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Integers, starts_of
from sumprod.nn.backends import tiles
from sumprod.nn.backends.passes import Inputs, LayerPass, Run, leaf_values
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.layers import MISSING, Choose, Units
from sumprod.nn.folded.leaves import Pieces, Tables, drawn
from sumprod.nn.folded.parameters import Parameters


def posteriors(
    folding: Folding, run: Run, cells: Tensor, parameters: Parameters, targets: Integers
) -> tuple[Tensor, Tensor]:
    """Return the log of the root, and the posterior of each state of some variables; NaN in impossible rows."""
    sizes, device = folding.graph.schema.state_counts[targets], cells.device
    first_state = np.full(len(cells) + 1, -1)  # by variable; constants read the last
    first_state[targets] = starts_of(sizes)[:-1]
    starts = torch.as_tensor(first_state, device=device)
    done = run(Inputs.of(folding, cells, parameters), parameters.weights)
    flows = done.down(torch.ones_like(done.root), None, folding.leaf_count)
    table = flows.new_zeros(int(sizes.sum()), cells.shape[1])
    for indicators in folding.indicators:
        own = starts[indicators.variables] >= 0
        table.index_add_(0, (starts[indicators.variables] + indicators.states)[own], flows[indicators.units][own])
    for tables in folding.tables:
        nodes = (starts[tables.variables] >= 0).nonzero()[:, 0]
        mixtures = tables.mixtures(nodes, flows[tables.units], parameters.weights)
        places = starts[tables.variables[nodes], None] + torch.arange(mixtures.shape[1], device=device)
        table.index_add_(0, places.flatten(), mixtures.flatten(0, 1))

    owners = torch.as_tensor(np.repeat(targets, sizes), device=device)
    observed = cells[targets].nan_to_num(MISSING).int().repeat_interleave(torch.as_tensor(sizes, device=device), 0)
    is_state = observed == (torch.arange(len(table), device=device) - starts[owners])[:, None]
    table = torch.where(observed == MISSING, table.clamp_(max=1.0), is_state)  # rounding must not lift it above 1
    return done.root, table.masked_fill_(done.root == -torch.inf, torch.nan)


def sample(folding: Folding, cells: Tensor, parameters: Parameters, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return the log of the root, and the cells with the missing ones drawn from their posterior."""
    generator = torch.Generator(cells.device).manual_seed(int(rng.integers(2**63)))

    def choose(logs: Tensor) -> Tensor:
        reached = logs.softmax(-2).double().cumsum(-2)
        goal = (1 - torch.empty_like(reached[..., :1, :]).uniform_(generator=generator)) * reached[..., -1:, :]
        return (reached < goal).sum(-2)

    inputs, weights = Inputs.of(folding, cells, parameters), parameters.weights
    if tiles.suits(folding, weights):
        root, chosen = tiles.Tiles(folding, leaf_values(folding, inputs, weights, only=True), weights).select(rng)
    else:
        root, chosen = _select(folding, LayerPass(folding, inputs, weights).values, weights, choose)
    return root, _complete(folding, cells, parameters, chosen, choose, rng)


def max_product(folding: Folding, cells: Tensor, parameters: Parameters) -> tuple[Tensor, Tensor]:
    """Return the log-value of the best single term of the circuit, and the cells completed from that term."""
    weights, missing, is_tiled = parameters.weights, cells.isnan(), tiles.suits(folding, parameters.weights)
    values = leaf_values(folding, Inputs.of(folding, cells, parameters), weights, only=is_tiled)

    def put_peaks(leaves: Units, variables: Tensor, peaks: Tensor) -> None:
        own = values[leaves.units].unflatten(0, (len(variables), -1))
        unknown = missing[variables, None] & (variables >= 0)[:, None, None]
        own[:] = torch.where(unknown, peaks.unflatten(0, own.shape[:2]), own)

    for densities in folding.densities:
        put_peaks(densities, densities.variables, densities.peaks(parameters.leaves[densities.number]))
    for pieces in _uniforms(folding):
        put_peaks(pieces, pieces.variables, pieces.bins[4])
    for tables in folding.tables:
        put_peaks(tables, tables.variables, _entry_peaks(folding, tables, parameters).amax(2).flatten(0, 1))
    if is_tiled:
        root, chosen = tiles.Tiles(folding, values, weights).select(None)
    else:
        for layer in folding.layers:
            layer.maximize(values, weights)
        root, chosen = _select(folding, values, weights, _greatest)
    return root, _complete(folding, cells, parameters, chosen, _greatest, None)


def _greatest(logs: Tensor) -> Tensor:
    return logs.max(-2).indices


def _select(folding: Folding, values: Tensor, weights: Tensor, choose: Choose) -> tuple[Tensor, Tensor]:
    """Return the log of the root, and marks on the units that one child of each sum leads down to."""
    chosen = torch.zeros_like(values)
    chosen[-1] = values[-1] > -torch.inf
    for layer in folding.layers[::-1]:
        layer.select(chosen, values, weights, choose)
    return values[-1], chosen


def _complete(
    folding: Folding,
    cells: Tensor,
    parameters: Parameters,
    chosen: Tensor,
    choose: Choose,
    rng: np.random.Generator | None,
) -> Tensor:
    """Fill each missing cell from the chosen leaf of its variable, with a draw or, with no `rng`, its mode."""
    missing, cells = cells.isnan(), cells.clone()

    def reached(leaves: Units, variables: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        marks = chosen[leaves.units].unflatten(0, (len(variables), -1)) > 0
        node, unit, row = (marks & missing[variables, None] & (variables >= 0)[:, None, None]).nonzero(as_tuple=True)
        return node, node * marks.shape[1] + unit, row

    for indicators in folding.indicators:
        node, _, row = reached(indicators, indicators.variables)
        cells[indicators.variables[node], row] = indicators.states[node].double()
    for densities in folding.densities:
        (node, unit, row), own = reached(densities, densities.variables), parameters.leaves[densities.number]
        own = own[:, densities.leaves.flatten()[unit], row % own.shape[2]]
        cells[densities.variables[node], row] = drawn(densities.family, own, rng)
    for pieces in _uniforms(folding):
        node, _, row = reached(pieces, pieces.variables)
        cells[pieces.variables[node], row] = pieces.fill(node, torch.zeros_like(node), rng)
    for tables in folding.tables:
        node, unit, row = reached(tables, tables.variables)
        logs = _entry_peaks(folding, tables, parameters) if rng is None else tables.own(parameters.weights)
        found = tables.pick(unit, row, logs, choose)
        filled = found.double() if tables.pieces is None else folding.pieces[tables.pieces].fill(node, found, rng)
        cells[tables.variables[node], row] = filled
    return cells


def _uniforms(folding: Folding) -> list[Pieces]:
    binned = {tables.pieces for tables in folding.tables}
    return [pieces for number, pieces in enumerate(folding.pieces) if number not in binned]


def _entry_peaks(folding: Folding, tables: Tables, parameters: Parameters) -> Tensor:
    own = tables.own(parameters.weights)
    return own if tables.pieces is None else own + folding.pieces[tables.pieces].bins[4, :, None, :, None]
