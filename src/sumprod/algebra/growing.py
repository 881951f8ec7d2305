"""Giving a trained circuit more parameters, so that more training can make it finer."""

import functools
from collections.abc import Hashable
from numbers import Real
from typing import NamedTuple

import numpy as np

from sumprod.algebra.operands import require_circuits
from sumprod.arrays import Floats, Integers, Seed, generator, ranges, starts_of
from sumprod.circuit import Circuit
from sumprod.errors import InputError, StructureError
from sumprod.graph.assembler import Block, View
from sumprod.graph.editing import Copier, Writer, kronecker, trimmed, with_blocks
from sumprod.graph.graph import DENSE, INPUT, NONE, PRODUCT, SUM
from sumprod.leaves import Family, Indicator, Learnable, Table
from sumprod.limits import require_room

# The copies of a leaf move toward the lowest and the highest of so many draws from it. Chosen by hand.
_DRAWS = 8
_LEAST_STD = 1e-100


def grow(circuit: Circuit, noise: float = 0.5, seed: Seed = 0) -> Circuit:
    """Return a circuit with two copies of each unit, in which sums read both copies (Dang et al. 2022).

    So that EM can tell the copies apart, each weight and each probability of a table leaf is multiplied by exp(noise ×
    a standard normal draw), and the copies of any other leaf that EM fits move apart. With no noise, the
    distribution is the same as before. Dense layers stay dense.

    >>> import sumprod as sp
    >>> grown = grow(sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 0.3)), noise=0)
    >>> len(grown.parameters), round(grown.prob({"coin": 1}), 6)
    (6, 0.3)
    """
    require_circuits(circuit)
    if not (isinstance(noise, Real) and 0 <= noise <= 10):
        raise InputError(f"The noise must be from 0 to 10, not {noise!r}.")
    return _Growth(circuit, noise, generator(seed)).grown()


def untie(circuit: Circuit) -> Circuit:
    """Return the same distribution, with each node given its own copy of the parameters that it shared.

    >>> import sumprod as sp
    >>> coin = sp.Bernoulli(sp.Binary("first"), 0.3)
    >>> untie(sp.Circuit(coin * coin.tied(sp.Binary("second")))).parameters.tolist()
    [0.7, 0.3, 0.7, 0.3]
    """
    require_circuits(circuit)
    old = circuit.graph.arrays
    nodes = np.flatnonzero(old.block != NONE)
    blocks = old.block[nodes]
    sizes = np.diff(old.block_start)[blocks]
    columns = old.block_columns[blocks]
    require_room(int(sizes.sum()))
    graph = with_blocks(circuit.graph, nodes, sizes // columns, columns)
    parameters = np.append(circuit.parameters, circuit.parameters[ranges(old.block_start[blocks], sizes)])
    return circuit.with_graph(*trimmed(graph, parameters, graph.root))


class _Copy(NamedTuple):
    node: int
    origins: Integers  # the old unit that each of its units is a copy of


@functools.lru_cache(256)
def _repeated_units(width: int, times: int) -> Integers:
    return np.tile(np.arange(width), times)


class _Growth:
    """Builds the larger circuit. A doubled node holds all first copies and then all second ones."""

    def __init__(self, circuit: Circuit, noise: float, rng: np.random.Generator) -> None:
        graph = circuit.graph
        arrays = graph.arrays
        if graph.is_unnormalisable.any():
            raise StructureError("The circuit has constants or sums without weights, so it cannot be grown.")
        require_room(4 * len(circuit.parameters))
        self.circuit = circuit
        self.graph = graph
        self.noise = noise
        self.rng = rng
        self.assembler = Writer(circuit.schema)
        self.copier = Copier(graph, circuit.parameters, self.assembler)
        self.widths = arrays.width.tolist()
        self.copies = [NONE] * len(graph)  # by old node, like the origins
        self.origins = [_repeated_units(width, 2) for width in self.widths]
        self.leaf_blocks = np.full(len(arrays.block_columns), NONE)  # by old block
        self.sum_blocks: dict[Hashable, Block] = {}
        self.sums_mix_copies = not (arrays.kind[:-1] == DENSE).any()  # where dense layers do, other sums need not
        is_sparse_edge = arrays.kind[graph.edge_parent] != DENSE
        self.feeds_only_dense = np.bincount(arrays.edge_child[is_sparse_edge], minlength=len(graph)) == 0

    def grown(self) -> Circuit:
        for group in self.graph.leaf_groups:
            self._add_leaves(*group)
        makers = {PRODUCT: self._product, SUM: self._sum, DENSE: self._dense}
        for node, kind in enumerate(self.graph.arrays.kind.tolist()):
            if kind != INPUT:
                self.copies[node], self.origins[node] = makers[kind](node)
        if len(self.origins[-1]) > 1:  # the root was doubled too
            root = self.copies[-1]
            self.assembler.sum([View(root, (), 0), View(root, (), 1)], [0.5, 0.5])
        return self.circuit.with_graph(*self.assembler.finish())

    def _origins(self, node: int, times: int = 2) -> Integers:
        return _repeated_units(self.widths[node], times)

    def _block(self, node: int, times: int, columns: Integers) -> Block:
        """Return a sum's block with its rows repeated and each weight shared out over the columns that copy it."""
        key = int(self.graph.arrays.block[node]), times, columns.tobytes()
        if key not in self.sum_blocks:
            old = np.concatenate([self.copier.matrix(node)] * times)
            shared_out = old[:, columns] / np.bincount(columns)[columns]
            self.sum_blocks[key] = self.assembler.block(self._shaken(shared_out))
        return self.sum_blocks[key]

    def _add_leaves(self, position: int, family: Family, nodes: Integers) -> None:
        """Copy the leaves of one variable and family with each unit doubled. Indicators stay single."""
        arrays = self.graph.arrays
        if isinstance(family, Indicator):
            for node in nodes.tolist():
                self.copies[node] = self.assembler.indicators(position, family.first, self.widths[node])
                self.origins[node] = self._origins(node, times=1)
            return
        _, firsts = np.unique(arrays.block[nodes], return_index=True)
        owners = nodes[np.sort(firsts)]  # one node for each block
        owners = owners[self.leaf_blocks[arrays.block[owners]] == NONE]  # which another variable's leaves may share
        if len(owners):
            self.leaf_blocks[arrays.block[owners]] = self._doubled_blocks(family, owners)
        copies = self.assembler.inputs(position, family, self.leaf_blocks[arrays.block[nodes]], 2 * arrays.width[nodes])
        for node, copy in zip(nodes.tolist(), copies, strict=True):
            self.copies[node] = copy

    def _doubled_blocks(self, family: Family, nodes: Integers) -> Integers:
        """Add a block for each of some like leaves, all at once."""
        rows = np.tile(self.circuit.parameters[self.graph.parameter_index(nodes).T], (2, 1))
        if isinstance(family, Learnable) and self.noise:
            rows = self._moved(family, rows.T).T
        elif isinstance(family, Table):
            rows = self._shaken(rows)
        widths = self.graph.arrays.width[nodes]
        halves = starts_of(widths)[:-1, None] + [0, widths.sum()]  # where each node's first and second copies are
        return self.assembler.blocks(rows[ranges(halves.ravel(), widths.repeat(2))], 2 * widths)

    def _shaken(self, rows: Floats) -> Floats:
        """Return rows with noise, and the same totals."""
        new = rows * np.exp(self.noise * self.rng.standard_normal(rows.shape))
        totals = new.sum(axis=1, keepdims=True)
        return new * (rows.sum(axis=1, keepdims=True) / np.where(totals > 0, totals, 1.0))

    def _moved(self, family: Learnable, parameters: Floats) -> Floats:
        """Return the parameters of some leaves, as columns, after a step of EM on a low or a high draw from each."""
        draws = np.array([family.draw(parameters, self.rng) for _ in range(_DRAWS)])
        goes_up = self.rng.random(draws.shape[1] // 2) < 0.5
        ends = np.where(np.r_[goes_up, ~goes_up], draws.max(axis=0), draws.min(axis=0))
        drawn = np.array(family.statistics(ends, parameters))
        expected = np.array(family.expected_statistics(parameters))
        step = self.noise / (self.noise + 2)
        averages = np.where(np.isfinite(drawn).all(axis=0), expected + step * (drawn - expected), expected)
        return np.array(family.estimate(averages, parameters, _LEAST_STD))

    def _stride(self, view: View) -> int:
        """Return how far a child's second copies are from its first; indicators have none."""
        return len(self.origins[view.node]) - self.widths[view.node]

    def _both(self, view: View) -> View:
        """Return the view in which each copy of a parent reads its own copy of the child."""
        return View(self.copies[view.node], ((2, self._stride(view)), *view.axes), view.offset)

    def _product(self, node: int) -> _Copy:
        if not (self.feeds_only_dense[node] and self._is_kronecker(node)):
            factors = list(map(self._both, self.copier.views(node)))
            return _Copy(self.assembler.product(factors), self._origins(node))
        first, second = self.graph.children(node)  # it stays a Kronecker product, of both copies of each
        origins = np.add.outer(self.origins[first] * self.widths[second], self.origins[second]).ravel()
        return _Copy(kronecker(self.assembler, self.copies[first], self.copies[second]), origins)

    def _is_kronecker(self, node: int) -> bool:
        widths = self.graph.arrays.width[self.graph.children(node)]
        if len(widths) != 2 or widths.min() == 1:
            return False
        units = [self.graph.child_units(edge) for edge in self.graph.edges(node)]
        return np.array_equal(units, np.divmod(np.arange(widths.prod()), widths[1]))

    def _dense(self, node: int) -> _Copy:
        (child,) = self.graph.children(node)
        times = 1 if node == self.graph.root else 2
        block = self._block(node, times, self.origins[child])
        return _Copy(self.assembler.dense(self.copies[child], block), self._origins(node, times))

    def _sum(self, node: int) -> _Copy:
        """Return the copy of a sum with each unit doubled, except at a root that itself mixes the copies below."""
        times = 1 if self.sums_mix_copies and node == self.graph.root else 2
        terms = []
        columns = []  # of the old weights, by term
        for column, view in enumerate(self.copier.views(node)):
            if self.sums_mix_copies:  # each copy of the sum reads both copies of the child
                axes = ((times, 0), *view.axes)
                shifts = sorted({0, self._stride(view)})
                views = [View(self.copies[view.node], axes, view.offset + shift) for shift in shifts]
            else:
                views = [self._both(view)]
            terms += views
            columns += [column] * len(views)
        block = self._block(node, times, np.array(columns))
        rows = ((times, block.rows // times), *self.copier.rows(node))
        return _Copy(self.assembler.sum(terms, block, rows), self._origins(node, times))
