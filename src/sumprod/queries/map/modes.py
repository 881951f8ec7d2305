"""The most probable values of some variables, with all others summed out: MAP and marginal MAP.

One pass gives each row a bound and a candidate. Where the two meet, as determinism ensures, that is the answer; any
other row goes to an exact search.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from sumprod.arrays import Flags, Floats, Integers
from sumprod.data.conditions import EVERYWHERE
from sumprod.data.evidence import Evidence
from sumprod.data.rows import Rows
from sumprod.data.schema import Schema
from sumprod.data.variables import Discrete, Variable
from sumprod.engine import routing
from sumprod.engine.evaluator import Evaluator
from sumprod.engine.impossible import report_impossible, require_possible
from sumprod.engine.inputs import Inputs
from sumprod.engine.machine import Machine
from sumprod.engine.program.plan import Plan
from sumprod.engine.program.steps import CONSTANT
from sumprod.errors import InputError, NotProvedError, require_count
from sumprod.graph.properties import determinism
from sumprod.jit import clock
from sumprod.queries.map.deciding import deciding_steps
from sumprod.queries.map.options import peaks_within
from sumprod.queries.map.search import TIE, Found, Search

_ROWS_PER_SEARCH = 512

_is_deterministic: WeakKeyDictionary[Evaluator, bool] = WeakKeyDictionary()


@dataclass(frozen=True)
class Mode:
    """A most probable assignment. For a table of evidence, `assignment` is a DataFrame and the others are arrays."""

    assignment: Any
    log_prob: Any  # ln P(assignment | given), a log-density in real variables
    exact: Any  # whether it is proved that no assignment that was not returned is better
    upper_bound: Any  # on `log_prob` of the true answer


class _Candidates(NamedTuple):
    cells: Floats  # of the queried variables, by row
    logs: Floats  # unnormalised, like the bounds
    bounds: Floats
    log_masses: Floats  # of the evidence


class ModeFinder:
    """Finds the best values of the variables at some positions, within a time limit for all its work."""

    def __init__(self, evaluator: Evaluator, positions: list[int], time_limit: float, approximate: bool) -> None:
        if not (isinstance(time_limit, int | float | np.number) and time_limit >= 0):
            raise InputError(f"The time limit is a number of seconds from 0 up, not {time_limit!r}.")
        self._deadline, self._time_limit, self._approximate = clock() + time_limit, time_limit, approximate
        self._evaluator = evaluator.in_float64()
        self._original, self._positions, self._timed_out = evaluator, positions, False
        self._row_count, self._decisions = 1, dict[Plan, Flags]()

    def _bounding(self, given: Evidence, summing: Machine | None = None) -> Machine:
        """Return a machine that takes a maximum wherever the queried variables decide a sum.

        In rows where nothing is summed out, determinism lets every sum take one.
        """
        summing = summing or self._evaluator.machine_of_rows(self._row_count, {*self._positions, *given.regions})
        layout, program, evaluator = self._evaluator.layout, summing.plan.two_way.program, self._original
        if (decides := self._decisions.get(summing.plan)) is None:
            is_queried = np.isin(layout.channel_variable, self._positions) & layout.wiring.may_look_up
            decides = self._decisions[summing.plan] = deciding_steps(program, is_queried)
        machine = Machine(summing.plan, summing.weights._replace(takes_max=decides))
        if not self._is_complete(given) or _decides_all(machine):
            return machine
        if evaluator not in _is_deterministic:
            _is_deterministic[evaluator] = bool(determinism(evaluator.graph, evaluator.parameters))
        if _is_deterministic[evaluator]:
            return Machine(machine.plan, machine.weights._replace(takes_max=program.kind != CONSTANT))
        return machine

    def best(self, given: Evidence, count: int | None) -> Mode | list[Mode]:
        """Return the best assignment for one row of evidence, or a list of the `count` best that are possible."""
        schema = self._evaluator.schema
        require_count("k", 1 if count is None else count)
        if (count or 1) > 1 and (numeric := [p for p in self._open(given) if not schema.state_counts[p]]):
            raise InputError(f"The k best are defined for discrete variables, and {schema.names[numeric[0]]} is not.")
        best = cells, logs, bounds, (log_mass,) = self._candidates(given)
        require_possible(log_mass, given, schema)
        if (count or 1) > 1 and self._open(given):
            found, cells = self._search(given, count or 1, np.array([-np.inf]))
            logs, bounds, self._timed_out = found.logs, np.minimum(bounds, found.log_bounds), not found.is_finished[0]
        elif self._open(given) and logs[0] < bounds[0] - TIE:
            self._timed_out = bool(len(self._improve(best, np.array([0]), given)))
        variables = [schema.variables[position] for position in self._positions]
        columns = [_values(variable, row) for variable, row in zip(variables, cells, strict=True)]
        modes = []
        for rank, own in enumerate(logs.tolist()):
            assignment = {variable.name: column[rank] for variable, column in zip(variables, columns, strict=True)}
            is_exact = bool(own >= bounds[0] - TIE)
            bound = own if is_exact else bounds[0]
            modes.append(Mode(assignment, float(own - log_mass), is_exact, float(bound - log_mass)))
        is_short = self._timed_out and len(modes) < (count or 1)
        return self._checked(modes[0] if count is None else modes, modes[-1].exact and not is_short)

    def by_row(self, rows: Rows) -> Mode:
        """Return the best assignment for each row of a table."""
        evaluator, (logs, bounds, log_masses) = self._evaluator, np.empty((3, rows.count))
        cells, self._row_count = np.empty((len(self._positions), rows.count)), rows.count

        def chunk(start: int, stop: int) -> None:
            own, found = slice(start, stop), self._candidates(Evidence(rows.cells(start, stop), {}))
            cells[:, own], logs[own], bounds[own], log_masses[own] = found

        routing.in_batches(evaluator, rows.count, chunk, expanded=self._positions, numbers_per_row=3 * len(rows.schema))
        best, hard = _Candidates(cells, logs, bounds, log_masses), list[int]()
        for start in range(0, rows.count, _ROWS_PER_SEARCH):
            span = slice(start, min(start + _ROWS_PER_SEARCH, rows.count))
            (places,) = np.nonzero(logs[span] < bounds[span] - TIE)
            if len(places) and clock() < self._deadline:
                given = Evidence(rows.cells(span.start, span.stop).take(places, axis=1), {})
                hard += self._improve(best, start + places, given).tolist()
            else:
                hard += (start + places).tolist()
        for row in hard:
            is_late = clock() > self._deadline
            if is_late or len(self._improve(best, np.array([row]), Evidence(rows.cells(row, row + 1), {}))):
                self._timed_out = True
        report_impossible(log_masses, rows, "nothing is most probable there")
        is_exact, log_masses = logs >= bounds - TIE, np.where(log_masses > -np.inf, log_masses, np.nan)
        assignment = Schema(evaluator.schema.variables[p] for p in self._positions).to_frame(cells, rows.index)
        mode = Mode(assignment, logs - log_masses, is_exact, np.where(is_exact, logs, bounds) - log_masses)
        return self._checked(mode, is_exact.all())

    def _open(self, given: Evidence) -> list[int]:
        return np.compress(np.isnan(given.cells[self._positions]).any(axis=1), self._positions).tolist()

    def _is_complete(self, given: Evidence) -> bool:
        return not np.isnan(np.delete(given.cells, self._positions, axis=0)).any()

    def _candidates(self, evidence: Evidence) -> _Candidates:
        evaluator, positions = self._evaluator, self._positions
        layout, missing = evaluator.layout, np.isnan(evidence.cells)
        peak_cells, tilts = {}, {}
        for position in np.intersect1d(positions, layout.numeric).tolist():
            atoms, region = evaluator.atoms(position), evidence.regions.get(position, EVERYWHERE)
            peak_cells[position], peaks = peaks_within(atoms, region)
            masses = np.where(peaks > -np.inf, atoms.log_masses(region), 0.0)
            tilts[position] = np.where(missing[position], (peaks - masses)[:, None], 0.0)  # the peak, not the mass
        inputs, log_scale = evaluator.prepare(evidence, tilts)
        is_complete, select = self._is_complete(evidence), partial(self._select, evidence)
        bounds, chosen = routing.best_atoms(evaluator, inputs, select) if is_complete else select(inputs)
        bounds, places = bounds + log_scale, chosen - layout.atom_start[:-1, None]
        guesses = places.astype(float)
        for position, own in peak_cells.items():
            guesses[position] = own[np.maximum(places[position], 0)]
        cells = evidence.cells.copy()
        cells[positions] = np.where(missing & (bounds > -np.inf), guesses, cells)[positions]
        is_routed = routing.is_routed(evaluator)
        is_tight = is_complete and not tilts and (is_routed or _decides_all(self._bounding(evidence)))
        logs = bounds.copy() if is_tight else routing.log_mass(evaluator, Evidence(cells, evidence.regions))
        return _Candidates(cells[positions], logs, bounds, routing.log_mass(evaluator, evidence))

    def _select(self, given: Evidence, inputs: Inputs) -> tuple[Floats, Integers]:
        bounds, chosen = self._bounding(given).select(inputs, None, self._evaluator.layout.channel_variable)
        return bounds, chosen[:, 0]

    def _search(self, given: Evidence, count: int, known: Floats) -> tuple[Found, Floats]:
        """Return what a search finds, and the cells of all queried variables in each assignment."""
        searched = self._open(given)
        found = Search(self._evaluator, partial(self._bounding, given), searched, given, count, known).run(
            self._deadline
        )
        cells = given.cells[:, found.rows]
        cells[searched] = np.where(np.isnan(cells[searched]), found.cells, cells[searched])
        return found, cells[self._positions]

    def _improve(self, best: _Candidates, rows: Integers, given: Evidence) -> Integers:
        """Search for better candidates and bounds in some rows, and return those in which it did not finish."""
        found, cells = self._search(given, 1, best.logs[rows])
        best.cells[:, rows[found.rows]], best.logs[rows[found.rows]] = cells, found.logs
        best.bounds[rows] = np.minimum(best.bounds[rows], found.log_bounds)
        return rows[~found.is_finished]

    def _checked(self, result: Any, is_exact: bool | Flags | np.bool_) -> Any:
        if is_exact or self._approximate:
            return result
        cause = "The mode of a mixture of overlapping numeric leaves has no exact form."
        if self._timed_out:
            cause = f"The search did not prove its answer within the time limit of {self._time_limit:g} s."
        raise NotProvedError(f"{cause} Ask for an approximate answer to get the best that was found.", result)


def _decides_all(machine: Machine) -> bool:
    return bool(machine.weights.takes_max[np.diff(machine.plan.two_way.program.term_start) > 1].all())


def _values(variable: Variable, cells: Floats) -> list[Any]:
    """Return the values of some cells as plain Python objects."""
    if isinstance(variable, Discrete):
        return [variable.states[int(cell)] for cell in cells]
    return variable.decode(cells).tolist()
