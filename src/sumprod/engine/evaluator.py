"""A graph with parameters, ready to run on batches of any size."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.evidence import Evidence
from sumprod.engine.buffers import FULL_TILE, SMALL_TILE
from sumprod.engine.features import Features
from sumprod.engine.float32 import narrow
from sumprod.engine.impossible import zero_everywhere
from sumprod.engine.inputs import FORM, STATES, Inputs
from sumprod.engine.layout import Layout, PlanKey, with_entry
from sumprod.engine.machine import Machine, bind
from sumprod.engine.program.plan import Plan
from sumprod.engine.program.steps import WEIGHTS_TAIL
from sumprod.graph.properties import determinism
from sumprod.parallel import in_order

Result = TypeVar("Result")

# A chunk is long enough to hide the cost of a call, and short enough to stay in the cache and to let Ctrl-C through.
# All these sizes were chosen by hand.
_LEAST_OPERATIONS = 1 << 23
_MOST_OPERATIONS = 1 << 32
_MOST_NUMBERS = 1 << 20
# A column of text or dates is recoded by calls of its own, which a longer chunk repays.
_OPERATIONS_PER_RECODING = 1 << 19
_NUMBERS_PER_RECODING = 1 << 13
_MOST_NUMBERS_WITH_RECODING = 1 << 24
_CHUNKS = 8  # not the number of threads, so that results never depend on that
_ROWS_PER_PLAN = 4  # fewer do not repay a plan of their own
_TOTAL_TOLERANCE = 1e-13  # how far the weights of a normalised sum may miss 1


class Evaluator:
    """The parameters of a circuit, bound to the layout of its graph."""

    def __init__(self, layout: Layout, weights: Floats, float32: bool = False) -> None:
        """`weights` are the parameters followed by WEIGHTS_TAIL. They are not copied."""
        self.layout = layout
        self.graph = layout.graph
        self.schema = layout.graph.schema
        self.float32 = float32
        self.weights = _read_only(weights)
        self.parameters = self.weights[: -len(WEIGHTS_TAIL)]
        self.features = Features(layout, self.parameters)
        self.prepare = self.features.prepare
        self.atoms = self.features.atoms
        self.routed_log_partition: float | None = None  # once routing has found it, which may need no plan
        self._machines: dict[PlanKey, Machine] = {}
        self._released_plans: dict[PlanKey, Plan] = {}

    @property
    def log_partition(self) -> float:
        """The log of the total mass, which is the partition function."""
        return self._log_mass_and_gain[0]

    @cached_property
    def is_normalised(self) -> bool:
        """Whether every unit is a distribution, as it is in learned circuits."""
        if self.graph.is_unnormalisable.any():
            return False
        starts, lengths = self.layout.weight_rows
        bounds = np.column_stack([starts, starts + lengths]).ravel()
        totals = np.add.reduceat(self.weights, bounds)[::2]  # the others are of what lies between the rows
        return bool((np.abs(totals - 1) < _TOTAL_TOLERANCE).all())

    @cached_property
    def is_deterministic(self) -> bool:
        """Whether it is proved that no complete row makes two children of a sum positive."""
        return bool(determinism(self.graph, self.parameters))

    @cached_property
    def nonzero_share(self) -> float:
        """The share of the parameters that are not zero."""
        return np.count_nonzero(self.parameters) / len(self.parameters) if len(self.parameters) else 1.0

    def machine(self, *, look_up: bool, expanded: Iterable[int] = ()) -> Machine:
        """Return the engine. Lookups make tables fast, but take only cells that are observed or missing.

        The tables of the variables at the `expanded` positions are summed over their atoms, and take any evidence.
        """
        if look_up and self.layout.has_lookups:
            key = PlanKey(True, frozenset(filter(self.layout.has_tables.__getitem__, expanded)))
        else:
            key = PlanKey(False)
        machine = self._machines.get(key)
        if machine is None:
            log_gain = self._log_mass_and_gain[1] + self.features.log_peaks()
            machine = self._new_machine(key, self._fast_weights, log_gain)
            self._machines = with_entry(self._machines, key, machine)
        return machine

    def machine_of_rows(self, count: int, expanded: Iterable[int]) -> Machine:
        """Return the fastest engine for so many rows, in which some variables have regions or tilts."""
        expanded = [position for position in expanded if self.layout.has_tables[position]]
        return self.machine(look_up=not expanded or count >= _ROWS_PER_PLAN, expanded=expanded)

    def machine_for(self, inputs: Inputs) -> Machine:
        """Return the fastest engine that takes some inputs."""
        if inputs.channels is self.features.plain_channels or not self.layout.has_lookups:
            return self.machine(look_up=True)
        is_expanded = (inputs.channels[:, FORM] != STATES) & self.layout.wiring.may_look_up
        return self.machine_of_rows(inputs.row_count, self.layout.channel_variable[is_expanded].tolist())

    def in_float64(self) -> "Evaluator":
        """Return an evaluator of the same parameters that computes in full precision."""
        return Evaluator(self.layout, self.weights) if self.float32 else self

    def release(self) -> None:
        """Free the float32 copy of the weights. The next query makes it again."""
        # The shared plans may change in the meantime, and another plan would draw other samples from a seed.
        self._released_plans |= {key: machine.plan for key, machine in self._machines.items()}
        self._machines = {}
        self.__dict__.pop("_fast_weights", None)

    def vouch(self, narrowed: np.ndarray | None) -> None:
        """Take it on trust that the weights are normalised and that `narrow` gave these, which spares two passes.

        Only their tail is written here.
        """
        self.is_normalised = True
        if narrowed is not None:
            narrowed[-len(WEIGHTS_TAIL) :] = WEIGHTS_TAIL  # a lookup reads its 1 for a missing cell
            self._fast_weights = _read_only(narrowed)

    def log_mass(self, evidence: Evidence) -> Floats:
        """Return the log of the unnormalised probability of each row of some evidence."""
        inputs, log_scale = self.prepare(evidence)
        return self.machine_for(inputs).up(inputs) + log_scale

    def chunks(
        self, count: int, machine: Machine, numbers_per_row: int = 0, aim: int = _CHUNKS, passes: int = 1
    ) -> range:
        """Return the first row of each chunk of `count` rows, with `aim` chunks if their size allows.

        A row needs `numbers_per_row` in memory, beyond its evidence, and as long as so many upward `passes`.
        """
        cost = machine.plan.cost * passes
        recoded = len(self.schema.recoded)
        least_rows = (_LEAST_OPERATIONS + _OPERATIONS_PER_RECODING * recoded) // cost
        most_numbers = min(_MOST_NUMBERS + _NUMBERS_PER_RECODING * recoded, _MOST_NUMBERS_WITH_RECODING)
        most_rows = min(_MOST_OPERATIONS // cost, most_numbers // (self.features.per_row + numbers_per_row + 1))
        rows = min(max(math.ceil(count / aim), least_rows), most_rows)
        tile = FULL_TILE if machine.plan.cost * FULL_TILE <= _MOST_OPERATIONS else SMALL_TILE
        return range(0, count, max(math.ceil(rows / tile), 1) * tile)

    def in_chunks(
        self, count: int, function: Callable[[int, int], Result], machine: Machine, numbers_per_row: int = 0
    ) -> Iterator[Result]:
        """Yield `function(start, stop)` for consecutive chunks of `count` rows, computed on all cores."""
        starts = self.chunks(count, machine, numbers_per_row)
        return in_order(lambda start: function(start, min(start + starts.step, count)), starts)

    def _new_machine(self, key: PlanKey, fast_weights: np.ndarray, log_gain: float) -> Machine:
        largest = 1.0 if self.is_normalised else self.weights.max()
        plan = self._released_plans.get(key) or self.layout.plan(self.weights, key)
        return Machine(plan, bind(self.weights, fast_weights, largest, log_gain))

    @cached_property
    def _fast_weights(self) -> np.ndarray:
        """The weights in float32, if that was asked for and holds every table entry to full precision."""
        if not (self.float32 and self.is_normalised):
            return self.weights
        narrowed = np.empty(len(self.weights), np.float32)
        if narrow(self.weights, narrowed):
            arrays = self.graph.arrays
            lost = np.flatnonzero((narrowed == 0) & (self.weights > 0))
            lost_blocks = np.searchsorted(arrays.block_start, lost, "right") - 1
            if np.isin(lost_blocks, arrays.block[self.layout.wiring.is_table]).any():
                return self.weights
        return _read_only(narrowed)

    @cached_property
    def _log_mass_and_gain(self) -> tuple[float, float]:
        """What `Machine.measure` gives."""
        if self.is_normalised:
            return 0.0, 0.0
        no_evidence = self.prepare(Evidence(np.full((len(self.schema), 1), np.nan), {})).inputs
        machine = self._new_machine(PlanKey(self.layout.has_lookups), self.weights, log_gain=0.0)
        log_mass, log_gain = machine.measure(no_evidence)
        if log_mass == -np.inf:
            raise zero_everywhere()
        return log_mass, log_gain


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view
