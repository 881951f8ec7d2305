"""How the leaves of a graph are laid out as channels of atoms, and the plans that are cached with them."""

from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from sumprod.arrays import Floats, Integers, ranges, starts_of
from sumprod.engine.program.lowering import Wiring
from sumprod.engine.program.plan import Plan
from sumprod.graph.graph import INPUT, NONE, Graph
from sumprod.leaves import Categorical, Distribution, Family, Histogram, Indicator, Table
from sumprod.leaves.tables import Locator

Mode = tuple[bool, frozenset[int]]  # whether a plan looks tables up, and the variables for which it does not
Entry = TypeVar("Entry")


def with_entry(known: dict[Mode, Entry], mode: Mode, entry: Entry) -> dict[Mode, Entry]:
    """Return a cache with one more entry. Of those that expand some variables, only the last few stay."""
    stale = [own for own in known if own[1]][:-3]
    return {own: value for own, value in known.items() if own not in stale} | {mode: entry}


class Channel(NamedTuple):
    """A run of atoms of one variable: its states, the bins of one histogram family, or the leaves of one family."""

    number: int
    variable: int
    family: Family
    atoms: range
    parameter_index: Integers | None  # where the parameters of a Distribution's atoms are, as parameters by atoms


class Layout:
    """Everything that queries need to know about a graph and that does not depend on its parameters."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        a, schema = graph.arrays, graph.schema
        first_atom, is_table = np.full(len(graph), NONE), np.zeros(len(graph), bool)
        self.channels: list[Channel] = []
        self.channels_of: list[list[Channel]] = [[] for _ in schema.variables]
        for position, family, nodes in graph.leaf_groups:
            if position == NONE:
                continue
            own = self.channels_of[position]
            if isinstance(family, Distribution):
                self._add(position, family, int(a.width[nodes].sum()), graph.parameter_index(nodes))
                first_atom[nodes] = own[-1].atoms.start + starts_of(a.width[nodes])[:-1]
                continue
            if isinstance(family, Histogram) or not own:  # indicators and categoricals share their variable's states
                table = family if isinstance(family, Histogram) else Categorical()
                self._add(position, table, table.size(schema.variables[position]))
            first_atom[nodes] = own[-1].atoms.start + (family.first if isinstance(family, Indicator) else 0)
            is_table[nodes] = isinstance(family, Table)

        sizes = np.array([len(channel.atoms) for channel in self.channels], np.int64)
        self.channel_variable = np.array([channel.variable for channel in self.channels], np.int64)
        reads_states = np.array([self.reads_states(channel.variable) for channel in self.channels], bool)
        self.wiring = Wiring(first_atom, is_table, starts_of(sizes), reads_states)
        self.atom_start = starts_of(np.bincount(self.channel_variable, sizes, len(schema)))  # by variable
        self.numeric = np.flatnonzero(schema.state_counts == 0)
        self.has_tables = np.zeros(len(schema), bool)  # by variable: whether it has any that can be looked up
        self.has_tables[a.variable[is_table]] = True
        self.has_tables[self.channel_variable] &= reads_states
        self.has_lookups = bool(self.has_tables.any())
        self._plans: dict[Mode, Plan] = {}

    def _add(self, position: int, family: Family, size: int, parameter_index: Integers | None = None) -> None:
        start = self.channels[-1].atoms.stop if self.channels else 0
        self.channels.append(Channel(len(self.channels), position, family, range(start, start + size), parameter_index))
        self.channels_of[position].append(self.channels[-1])

    def reads_states(self, position: int) -> bool:
        """Return whether an observed cell of a variable picks out exactly one of its atoms."""
        channels = self.channels_of[position]
        return len(channels) == 1 and isinstance(channels[0].family, Table)

    def atoms_of(self, positions: list[int]) -> tuple[Integers, list[slice]]:
        """Return the atoms of some variables, and where those of each lie among them."""
        starts = self.atom_start[positions]
        sizes = self.atom_start[1:][positions] - starts
        bounds = starts_of(sizes).tolist()
        return ranges(starts, sizes), list(map(slice, bounds, bounds[1:]))

    def plan(self, weights: Floats, look_up: bool, expanded: frozenset[int] = frozenset()) -> Plan:
        """Return a plan that is right for some weights. It does not look up the tables of the `expanded` variables."""
        plan = self._plans.get((look_up, expanded))
        if plan is None or not plan.suits(weights):
            may_look_up = self.wiring.may_look_up & ~np.isin(self.channel_variable, list(expanded))
            plan = Plan(self.graph, self.wiring._replace(may_look_up=may_look_up), weights, look_up)
            self._plans = with_entry(self._plans, (look_up, expanded), plan)
        return plan

    @cached_property
    def locator(self) -> Locator:
        """What finds the bins of each numeric variable whose cell picks out one atom."""
        firsts = (self.channels_of[position][0] for position in self.numeric.tolist() if self.reads_states(position))
        return Locator({own.variable: own.family for own in firsts if isinstance(own.family, Histogram)})

    @cached_property
    def smooth_channels(self) -> list[Channel]:
        """The channels of all other numeric variables."""
        return [own for p in self.numeric.tolist() if not self.reads_states(p) for own in self.channels_of[p]]

    @cached_property
    def weight_rows(self) -> tuple[Integers, Integers]:
        """The start and length of each row of sum weights among the parameters."""
        a = self.graph.arrays
        return self.graph.rows_of(np.unique(a.block[(a.kind != INPUT) & (a.block != NONE)]))

    @cached_property
    def probability_rows(self) -> tuple[Integers, Integers]:
        """The start and length of each row of sum weights or of a table leaf's probabilities."""
        a = self.graph.arrays
        holds_probabilities = ((a.kind != INPUT) & (a.block != NONE)) | self.wiring.is_table
        return self.graph.rows_of(np.unique(a.block[holds_probabilities]))
