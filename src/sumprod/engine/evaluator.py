"""A graph with parameters, ready to run on batches of any size."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TypeVar

import numpy as np

from sumprod.arrays import Floats
from sumprod.data.evidence import Evidence
from sumprod.engine.buffers import FULL_TILE
from sumprod.engine.features import Features
from sumprod.engine.impossible import zero_everywhere
from sumprod.engine.inputs import FORM, STATES, Inputs
from sumprod.engine.layout import Layout, Mode, with_entry
from sumprod.engine.machine import Machine, bind
from sumprod.engine.program.plan import Plan
from sumprod.engine.program.steps import WEIGHTS_TAIL
from sumprod.jit import kernel
from sumprod.parallel import in_order

Result = TypeVar("Result")

# A chunk is long enough to hide the cost of a call, and short enough to stay in the cache and to let Ctrl-C through.
_LEAST_OPERATIONS, _MOST_OPERATIONS, _MOST_NUMBERS = 1 << 23, 1 << 32, 1 << 20
_OPERATIONS_PER_RECODING, _NUMBERS_PER_RECODING = 1 << 19, 1 << 13  # a column of text or dates takes calls of its own
_ROWS_PER_PLAN = 4
_CHUNKS = 8  # not the number of threads, so that results never depend on that


class Evaluator:
    """The parameters of a circuit, bound to the layout of its graph."""

    def __init__(self, layout: Layout, weights: Floats, float32: bool = False) -> None:
        """`weights` are the parameters followed by WEIGHTS_TAIL. They are not copied."""
        self.layout, self.graph, self.schema, self.float32 = layout, layout.graph, layout.graph.schema, float32
        self.weights = _read_only(weights)
        self.parameters = self.weights[: -len(WEIGHTS_TAIL)]
        self.features = Features(layout, self.parameters)
        self.prepare, self.atoms = self.features.prepare, self.features.atoms
        self._machines: dict[Mode, Machine] = {}
        self._released: dict[Mode, Plan] = {}

    @property
    def log_partition(self) -> float:
        """The log of the total mass."""
        return self._mass_and_gain[0]

    def machine(self, *, look_up: bool, expanded: Iterable[int] = ()) -> Machine:
        """Return the engine. Lookups make tables fast, but take only cells that are observed or missing.

        The tables of the variables at the `expanded` positions are summed over their atoms, and take any evidence.
        """
        look_up &= self.layout.has_lookups
        mode = look_up, frozenset(filter(self.layout.has_tables.__getitem__, expanded) if look_up else ())
        if (machine := self._machines.get(mode)) is None:
            machine = self._machine(mode, self._fast_weights, self._mass_and_gain[1] + self.features.log_peaks())
            self._machines = with_entry(self._machines, mode, machine)
        return machine

    def machine_of_rows(self, count: int, expanded: Iterable[int]) -> Machine:
        """Return the fastest engine for so many rows. A few do not repay a plan of their own."""
        expanded = [position for position in expanded if self.layout.has_tables[position]]
        return self.machine(look_up=not expanded or count >= _ROWS_PER_PLAN, expanded=expanded)

    def machine_for(self, inputs: Inputs) -> Machine:
        """Return the fastest engine that takes some inputs."""
        if inputs.channels is self.features.plain_channels or not self.layout.has_lookups:
            return self.machine(look_up=True)
        expanded = self.layout.channel_variable[(inputs.channels[:, FORM] != STATES) & self.layout.wiring.may_look_up]
        return self.machine_of_rows(inputs.features.shape[1], expanded.tolist())

    def in_float64(self) -> "Evaluator":
        """Return an evaluator of the same parameters that computes in full precision."""
        return Evaluator(self.layout, self.weights) if self.float32 else self

    def release(self) -> None:
        """Free the float32 copy of the weights. The next query makes it again."""
        # The shared plans may change in the meantime, and another plan would draw other samples from a seed.
        self._released |= {mode: machine.plan for mode, machine in self._machines.items()}
        self._machines = {}
        self.__dict__.pop("_fast_weights", None)

    def log_mass(self, evidence: Evidence) -> Floats:
        """Return the log of the unnormalised probability of each row of some evidence."""
        inputs, log_scale = self.prepare(evidence)
        return self.machine_for(inputs).up(inputs) + log_scale

    def chunks(
        self, count: int, machine: Machine, numbers_per_row: int = 0, aim: int = _CHUNKS, passes: int = 1
    ) -> range:
        """Return the first row of each chunk.

        A row needs `numbers_per_row` in memory, beyond its evidence, and as long as so many upward `passes`.
        """
        cost, recoded = machine.plan.cost * passes, len(self.schema.recoded)
        size = max(-(-count // aim), (_LEAST_OPERATIONS + _OPERATIONS_PER_RECODING * recoded) // cost)
        numbers = min(_MOST_NUMBERS + _NUMBERS_PER_RECODING * recoded, 16 * _MOST_NUMBERS)
        size = min(size, _MOST_OPERATIONS // cost, numbers // (self.features.per_row + numbers_per_row + 1))
        unit = FULL_TILE if machine.plan.cost * FULL_TILE <= _MOST_OPERATIONS else 8
        return range(0, count, max(-(-size // unit), 1) * unit)

    def in_chunks(
        self, count: int, function: Callable[[int, int], Result], machine: Machine, numbers_per_row: int = 0
    ) -> Iterator[Result]:
        """Yield `function(start, stop)` for consecutive chunks of `count` rows, computed on all cores."""
        starts = self.chunks(count, machine, numbers_per_row)
        return in_order(lambda start: function(start, min(start + starts.step, count)), starts)

    def vouch(self, narrowed: np.ndarray | None) -> None:
        """Take it on trust that the weights are normalised and that `narrow` gave these, which spares two passes.

        Only their tail is written here.
        """
        self.__dict__["is_normalised"] = True
        if narrowed is not None:
            narrowed[-len(WEIGHTS_TAIL) :] = WEIGHTS_TAIL  # a lookup reads its 1 for a missing cell
            self.__dict__["_fast_weights"] = _read_only(narrowed)

    def _machine(self, mode: Mode, fast: np.ndarray, log_gain: float) -> Machine:
        largest = 1.0 if self.is_normalised else self.weights.max()
        plan = self._released.get(mode) or self.layout.plan(self.weights, *mode)
        return Machine(plan, bind(self.weights, fast, largest, log_gain))

    @cached_property
    def _fast_weights(self) -> np.ndarray:
        """The weights in float32, if that was asked for and holds every table entry to full precision."""
        if not (self.float32 and self.is_normalised):
            return self.weights
        fast = np.empty(len(self.weights), np.float32)
        if narrow(self.weights, fast):
            tiny = np.flatnonzero((fast == 0) & (self.weights > 0))
            a = self.graph.arrays
            if np.isin(np.searchsorted(a.block_start, tiny, "right") - 1, a.block[self.layout.wiring.is_table]).any():
                return self.weights
        return _read_only(fast)

    @cached_property
    def _mass_and_gain(self) -> tuple[float, float]:
        if self.is_normalised:
            return 0.0, 0.0
        nothing = self.prepare(Evidence(np.full((len(self.schema), 1), np.nan), {})).inputs
        log_mass, log_gain = self._machine((self.layout.has_lookups, frozenset()), self.weights, 0.0).measure(nothing)
        if log_mass == -np.inf:
            raise zero_everywhere()
        return log_mass, log_gain

    @cached_property
    def is_normalised(self) -> bool:
        """Whether every unit is a distribution, as it is in learned circuits."""
        if self.graph.is_unnormalisable.any():
            return False
        starts, lengths = self.layout.weight_rows
        totals = np.add.reduceat(self.weights, np.column_stack([starts, starts + lengths]).ravel())[::2]
        return bool((np.abs(totals - 1) < 1e-13).all())


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


@kernel
def narrow(weights: Floats, narrowed: np.ndarray) -> bool:
    """Copy to float32, with zero for what would be subnormal. Return whether there was any such number."""
    lost = False
    for place in range(len(weights)):
        is_tiny = weights[place] < 2.0**-126
        narrowed[place] = 0.0 if is_tiny else weights[place]
        lost |= is_tiny & (weights[place] > 0)
    return lost
