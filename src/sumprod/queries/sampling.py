"""Exact samples: selection picks one atom per variable, and each atom then draws a cell."""

import math

import numpy as np

from sumprod.arrays import Floats, Seed, generator
from sumprod.data.conditions import EVERYWHERE, Region
from sumprod.data.evidence import Evidence
from sumprod.engine.atoms import NumberAtoms
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.impossible import require_possible
from sumprod.engine.routing import drawn_atoms, in_batches
from sumprod.errors import LimitError, require_count
from sumprod.limits import MAX_CELLS


class Seeds:
    """Independent generators for the chunks of one job, whichever threads run them."""

    def __init__(self, seed: Seed) -> None:
        self._entropy = generator(seed).integers(2**63, size=2).tolist()

    def for_chunk(self, start: int) -> np.random.Generator:
        """Return the generator of the chunk that starts at a row."""
        return np.random.default_rng([*self._entropy, start])


def complete(evaluator: Evaluator, evidence: Evidence, draws: int, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return the log-mass of each row, and the rows with their missing cells drawn, as variables by draws by rows.

    The cells of an impossible row stay missing.
    """
    layout = evaluator.layout
    logs, chosen = drawn_atoms(evaluator, evaluator.prepare(evidence).inputs, draws, rng)
    places = chosen - layout.atom_start[:-1, None, None]
    wanted = np.isnan(evidence.cells)[:, None] & (logs > -np.inf)
    cells = np.where(wanted, places, evidence.cells[:, None])
    for position in layout.numeric[wanted[layout.numeric].any(axis=(1, 2))].tolist():
        own = np.broadcast_to(wanted[position], chosen.shape[1:])
        region = evidence.regions.get(position, EVERYWHERE)
        atoms, picked = evaluator.atoms(position), places[position][own]
        drawn = atoms.draw(picked, region, rng)
        if isinstance(atoms, NumberAtoms) and (step := getattr(evaluator.schema.variables[position], "step", None)):
            lows, highs = atoms.ends(region)
            drawn = _on_grid(drawn, step, lows[picked], highs[picked], region)
        cells[position][own] = drawn
    return logs, cells


def _on_grid(cells: Floats, step: float, lows: Floats, highs: Floats, region: Region) -> Floats:
    """Return the nearest multiples of a step that each cell's own atom and the region allow, or else the cell."""
    nearest, per_unit = np.round(cells / step), 1 / step
    for steps in (nearest, nearest + np.sign(cells / step - nearest)):
        # Dividing gives 0.3, where multiplying gives 0.30000000000000004.
        moved = 0.0 + (
            steps / round(per_unit) if step < 1 and math.isclose(per_unit, round(per_unit)) else steps * step
        )
        fits = (moved >= lows) & (moved <= highs) & (region.weight_at(moved) > 0)
        cells, lows = np.where(fits, moved, cells), np.where(fits, np.inf, lows)
    return cells


def sample(evaluator: Evaluator, count: int, given: Evidence, seed: Seed) -> Floats:
    """Return independent samples given one row of evidence, as variables by samples."""
    require_count("The number of samples", count, 0)
    if int(count) * len(evaluator.schema) > MAX_CELLS:
        raise LimitError(
            f"{count:,} samples are past the limit of {MAX_CELLS:,} cells. large.sample writes any number."
        )
    seeds, cells = Seeds(seed), np.empty((len(evaluator.schema), count))

    def chunk(start: int, stop: int) -> None:
        logs, drawn = complete(evaluator, given, stop - start, seeds.for_chunk(start))
        require_possible(logs[0], given, evaluator.schema)
        cells[:, start:stop] = drawn[:, :, 0]

    in_batches(evaluator, count, chunk)
    return cells
