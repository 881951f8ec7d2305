"""Posteriors, samples and max-product on a folded circuit. Cells are variables by rows."""

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Integers, starts_of
from sumprod.nn.backends import tiles
from sumprod.nn.backends.passes import Inputs, LayerPass, Run, leaf_values
from sumprod.nn.folded.folding import Folding
from sumprod.nn.folded.layers import MISSING, Choose, Units
from sumprod.nn.folded.leaves import Pieces, Tables, draw_or_mode
from sumprod.nn.folded.parameters import Parameters


def posteriors(
    folding: Folding, run: Run, cells: Tensor, parameters: Parameters, targets: Integers
) -> tuple[Tensor, Tensor]:
    """Return the log of the root, and the posterior of each state of some variables; NaN in impossible rows.

    For a missing variable, p(state | evidence) = Σ flow(leaf) · p_leaf(state) over its leaves.
    """
    device = cells.device
    state_counts = folding.graph.schema.state_counts[targets]
    first_states = np.full(len(cells) + 1, -1)  # by variable: its first row of the result. Constants read the last.
    first_states[targets] = starts_of(state_counts)[:-1]
    starts = torch.as_tensor(first_states, device=device)

    upward = run(Inputs.of(folding, cells, parameters), parameters.weights)
    flows = upward.down(torch.ones_like(upward.root), None, folding.leaf_count)
    result = flows.new_zeros(int(state_counts.sum()), cells.shape[1])
    for indicators in folding.indicators:
        is_target = starts[indicators.variables] >= 0
        places = starts[indicators.variables] + indicators.states
        result.index_add_(0, places[is_target], flows[indicators.units][is_target])
    for tables in folding.tables:
        nodes = (starts[tables.variables] >= 0).nonzero()[:, 0]
        mixtures = tables.mixtures(nodes, flows[tables.units], parameters.weights)
        places = starts[tables.variables[nodes], None] + torch.arange(mixtures.shape[1], device=device)
        result.index_add_(0, places.flatten(), mixtures.flatten(0, 1))
    result.clamp_(max=1.0)  # against rounding

    # An observed variable is certain to have its state.
    variables = torch.as_tensor(np.repeat(targets, state_counts), device=device)  # by row of the result
    states = torch.arange(len(result), device=device) - starts[variables]
    observed = cells[targets].nan_to_num(MISSING).int()
    observed = observed.repeat_interleave(torch.as_tensor(state_counts, device=device), 0)
    result = torch.where(observed == MISSING, result, observed == states[:, None])
    return upward.root, result.masked_fill_(upward.root == -torch.inf, torch.nan)


def sample(folding: Folding, cells: Tensor, parameters: Parameters, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
    """Return the log of the root, and the cells with the missing ones drawn from their posterior."""
    generator = torch.Generator(cells.device).manual_seed(int(rng.integers(2**63)))

    def at_random(logs: Tensor) -> Tensor:
        cumulative = logs.softmax(-2).double().cumsum(-2)
        totals = cumulative[..., -1:, :]
        uniform = 1 - torch.empty_like(totals).uniform_(generator=generator)  # above 0, so no zero is ever chosen
        return (cumulative < uniform * totals).sum(-2)

    inputs = Inputs.of(folding, cells, parameters)
    weights = parameters.weights
    if tiles.suits(folding, weights):
        root, chosen = tiles.Tiles(folding, leaf_values(folding, inputs, weights), weights).select(rng)
    else:
        root, chosen = _select(folding, LayerPass(folding, inputs, weights).values, weights, at_random)
    return root, _complete(folding, cells, parameters, chosen, at_random, rng)


def max_product(folding: Folding, cells: Tensor, parameters: Parameters) -> tuple[Tensor, Tensor]:
    """Return the log-value of the best single term of the circuit, and the cells completed from that term."""
    weights = parameters.weights
    is_missing = cells.isnan()
    is_tiled = tiles.suits(folding, weights)
    values = leaf_values(folding, Inputs.of(folding, cells, parameters), weights, with_room=not is_tiled)

    def put_peaks(leaves: Units, variables: Tensor, peaks: Tensor) -> None:
        """Give the leaves whose variable is missing their highest value, in the place of their total of 1."""
        by_node = values[leaves.units].unflatten(0, (len(variables), -1))
        by_node[:] = torch.where(_is_free(is_missing, variables), peaks.unflatten(0, by_node.shape[:2]), by_node)

    for densities in folding.densities:
        put_peaks(densities, densities.variables, densities.peaks(parameters.leaves[densities.family_number]))
    for pieces in _uniforms(folding):
        put_peaks(pieces, pieces.variables, pieces.peaks)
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


def _is_free(is_missing: Tensor, variables: Tensor) -> Tensor:
    """Return whether the cell of each node is missing, as nodes by 1 by rows. A constant has no cell."""
    return is_missing[variables, None] & (variables >= 0)[:, None, None]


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
    is_missing = cells.isnan()
    cells = cells.clone()

    def to_fill(leaves: Units, variables: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the node, the unit and the row of each chosen leaf whose cell is missing."""
        is_chosen = chosen[leaves.units].unflatten(0, (len(variables), -1)) > 0
        nodes, units_in_node, rows = (is_chosen & _is_free(is_missing, variables)).nonzero(as_tuple=True)
        return nodes, nodes * is_chosen.shape[1] + units_in_node, rows

    for indicators in folding.indicators:
        nodes, _, rows = to_fill(indicators, indicators.variables)
        cells[indicators.variables[nodes], rows] = indicators.states[nodes].double()
    for densities in folding.densities:
        nodes, units, rows = to_fill(densities, densities.variables)
        by_leaf = parameters.leaves[densities.family_number]
        sets = rows % by_leaf.shape[2]  # all 0 if the rows share their parameters
        by_cell = by_leaf[:, densities.leaves.flatten()[units], sets]
        cells[densities.variables[nodes], rows] = draw_or_mode(densities.family, by_cell, rng)
    for pieces in _uniforms(folding):
        nodes, _, rows = to_fill(pieces, pieces.variables)
        cells[pieces.variables[nodes], rows] = pieces.fill(nodes, torch.zeros_like(nodes), rng)
    for tables in folding.tables:
        nodes, units, rows = to_fill(tables, tables.variables)
        logs = _entry_peaks(folding, tables, parameters) if rng is None else tables.weights_in(parameters.weights)
        entries = tables.pick(units, rows, logs, choose)
        filled = entries.double() if tables.pieces is None else folding.pieces[tables.pieces].fill(nodes, entries, rng)
        cells[tables.variables[nodes], rows] = filled
    return cells


def _uniforms(folding: Folding) -> list[Pieces]:
    """Return the pieces that are leaves by themselves, and not the bins of a histogram."""
    of_histograms = {tables.pieces for tables in folding.tables}
    return [pieces for number, pieces in enumerate(folding.pieces) if number not in of_histograms]


def _entry_peaks(folding: Folding, tables: Tables, parameters: Parameters) -> Tensor:
    """Return the highest log-density that each entry of some tables gives to any value."""
    log_tables = tables.weights_in(parameters.weights)
    if tables.pieces is None:
        return log_tables
    return log_tables + folding.pieces[tables.pieces].peaks[:, None, :, None]
