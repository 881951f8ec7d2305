"""LearnSPN (Gens and Domingos, 2013): products where columns are independent, and sums over clusters of rows."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, Seed, generator, starts_of
from sumprod.circuit import Circuit
from sumprod.data.column_kinds import Kinds
from sumprod.data.rows import Table
from sumprod.errors import InputError, require_number, require_type, suggestion
from sumprod.graph.assembler import Assembler
from sumprod.learn.binned import Binned
from sumprod.learn.cutset.assembly import TreeAssembler
from sumprod.learn.cutset.trees import Tree, chow_liu
from sumprod.learn.job import read_training
from sumprod.learn.ranges import Ranges
from sumprod.learn.spn.splitters import Slice, Splitter, g_test, mixture_clusters, rdc
from sumprod.parallel import in_order
from sumprod.statistics.tallies import estimate, tally

_CELLS_PER_BATCH = 100_000  # less work than this is not worth handing to a thread
_LEAK = 1e-4  # what is left of an outcome's mass on the other side of a cut


@dataclass(frozen=True)
class Settings:
    """The choices that shape one run. `learnspn` explains them."""

    min_rows: float
    significance: float = 0.001
    pseudocount: float = 2.0
    smoothing: float = 0.5
    split_columns: str | Splitter = "g-test"
    split_rows: Splitter = mixture_clusters
    leaves: str = "product"

    def __post_init__(self) -> None:
        for name in ("min_rows", "significance", "pseudocount", "smoothing"):
            require_number(name, getattr(self, name))
        if not callable(self.split_columns) and self.split_columns not in (names := ("g-test", "rdc")):
            raise InputError(f"{self.split_columns!r} does not split columns. {suggestion(self.split_columns, names)}")
        if self.leaves not in (kinds := ("product", "tree")):
            raise InputError(f"There are no leaves {self.leaves!r}. {suggestion(self.leaves, kinds)}")

    def column_splitter(self) -> Splitter:
        """Return the function that `split_columns` is or names."""
        if callable(self.split_columns):
            return self.split_columns
        return g_test(self.significance) if self.split_columns == "g-test" else rdc()


class Cut(NamedTuple):
    """A split of rows by one variable. The leaves on each side all but rule out the outcomes of the other."""

    variable: int
    side: Flags  # by outcome
    labels: Flags  # by row


Cutter = Callable[[Slice], Cut | None]


class _Task(NamedTuple):
    """A slice that waits in the queue, with the masses of its parent, toward which its own are shrunk."""

    part: Slice
    parent: Floats
    parent_starts: Integers
    marginals: Floats  # of the whole table, within the cuts above
    cut: Cutter | None = None


class Branch(NamedTuple):
    """What a slice became: the product of some leaves and some sums. The sums' children are later branches."""

    variables: Integers  # of the leaves
    masses: Floats  # of the leaves, laid out as a tally
    sums: list[Floats]  # the weights of each
    tree: tuple[Tree, Floats] | None = None  # with its tables; it stands in place of the leaves


def learnspn(
    table: Table,
    *,
    min_rows: float | None = None,
    significance: float = 0.001,
    pseudocount: float = 2.0,
    smoothing: float = 0.5,
    split_columns: str | Splitter = "g-test",
    split_rows: Splitter = mixture_clusters,
    leaves: str = "product",
    bins: int | None = None,
    kinds: Kinds = None,
    weights: Any = None,
    survey_weights: Any = None,
    seed: Seed = 0,
) -> Circuit:
    """Return the circuit of one run of LearnSPN on a table with any kinds of column and any missing cells.

    The variables of a slice are split into independent groups by `split_columns`: "g-test" at the level `significance`,
    "rdc" or a function. The rows of each group are clustered by `split_rows`, and each cluster is a new slice. One with
    fewer than `min_rows` rows is a product of leaves. Each leaf is smoothed across neighbouring bins, the more the
    greater `smoothing` is, and gains `pseudocount` rows that are spread like those of the slice above it. With
    `leaves="tree"`, such a small slice is a Chow-Liu tree instead.

    >>> rows = [[0, 0], [1, 1]] * 50
    >>> round(learnspn(rows, pseudocount=0).prob({"0": 1}, given={"1": 1}), 6)
    1.0
    """
    require_type("split_rows", split_rows, Callable, "a function")
    data, notes = read_training(table, kinds, weights, bins, survey_weights=survey_weights)
    least = default_min_rows(data) if min_rows is None else min_rows
    settings = Settings(least, significance, pseudocount, smoothing, split_columns, split_rows, leaves)
    return assemble(data, [grow(data, settings, seed)], notes)


def default_min_rows(data: Binned, parameters: float = 2e6) -> float:
    """Return a smallest slice to split that keeps a run under about so many parameters, however long the table is."""
    slices = np.clip(parameters / data.sizes.sum(), 8, 4000)
    if len(data.codes) <= slices:  # however heavy its rows are, a table of counts has no more slices than rows
        return 10.0
    return max(10.0, 2 * float(data.sample.weights.sum() / slices))


def grow(data: Binned, settings: Settings, seed: Seed, cut: Cutter | None = None) -> list[Branch]:
    """Return the branches of one run, breadth first. The slices of one depth are split on all cores.

    A run begins as a decision tree for as long as `cut` finds splits.
    """
    rng = generator(seed)
    rows, variables = map(np.arange, data.codes.shape)
    queue = [_Task(Slice(data, rows, variables, 0), data.marginals, data.starts, data.marginals, cut)]
    coarse = Ranges.of(data).coarse(data) if settings.leaves == "tree" else None
    split = partial(_split, settings, settings.column_splitter(), coarse)
    branches = []
    while queue:
        seeds = rng.integers(2**31, size=len(queue)).tolist()
        work = np.cumsum([len(task.part.rows) * len(task.part.variables) for task in queue]) // _CELLS_PER_BATCH
        bounds = [0, *(np.flatnonzero(np.diff(work)) + 1).tolist(), len(queue)]
        batches = [(queue[start:stop], seeds[start:stop]) for start, stop in pairwise(bounds)]
        queue = []
        for branch, tasks in chain.from_iterable(in_order(lambda batch: list(map(split, *batch)), batches)):
            branches.append(branch)
            queue += tasks
    return branches


def _split(
    settings: Settings, split_columns: Splitter, coarse: Binned | None, task: _Task, seed: int
) -> tuple[Branch, list[_Task]]:
    data, rows, variables, _ = task.part
    counts, starts = tally(data.codes, data.sample.weights, rows, variables, data.sizes)
    priors = task.marginals, data.starts[variables], task.parent, task.parent_starts
    masses = estimate(counts, starts, data.lengths, *priors, float(settings.pseudocount), float(settings.smoothing))
    if task.cut is not None and (cut := task.cut(Slice(data, rows, variables, seed))) is not None:
        sides = [_side(task, masses, cut, is_second) for is_second in (False, True)]
        shares = np.array([_weight(data, side.part.rows) for side in sides]) / _weight(data, rows)
        return Branch(variables[:0], masses[:0], [shares]), sides
    if _weight(data, rows) < settings.min_rows or len(variables) == 1:
        tree = None if coarse is None or len(variables) == 1 else chow_liu(coarse, rows, variables)[0]
        return Branch(variables, masses, [], tree and (tree, tree.tables(settings.pseudocount))), []

    groups = _labels(split_columns(Slice(data, rows, variables, seed)), len(variables))
    is_leaf, sums, tasks = np.ones(len(variables), bool), [], []
    for group in (np.bincount(groups) > 1).nonzero()[0].tolist():
        places = (groups == group).nonzero()[0]
        own, own_starts = variables[places], starts[places]
        labels = _labels(settings.split_rows(Slice(data, rows, own, seed + group)), len(rows))
        members = (~labels, labels) if labels.dtype == bool else (labels == label for label in np.unique(labels))
        clusters = [cluster for cluster in (rows.compress(member) for member in members) if len(cluster)]
        if len(clusters) > 1:
            is_leaf[places] = False
            sums.append(np.array([_weight(data, cluster) for cluster in clusters]) / _weight(data, rows))
            tasks += [_Task(Slice(data, cluster, own, 0), masses, own_starts, task.marginals) for cluster in clusters]
    return Branch(variables[is_leaf], masses[is_leaf.repeat(starts[1:] - starts[:-1])], sums), tasks


def _side(task: _Task, masses: Floats, cut: Cut, is_second: bool) -> _Task:
    """Return the task on one side of a cut. It has all variables, so its masses are laid out like the marginals."""
    data, parent, marginals = task.part.data, masses.copy(), task.marginals.copy()
    for tallied in (parent, marginals):
        own = tallied[data.starts[cut.variable] :][: len(cut.side)]
        is_beyond = (cut.side != is_second) & (own > _LEAK**2)  # so that many cuts do not leave nothing
        own[is_beyond] *= _LEAK
        own /= own.sum()
    part = task.part._replace(rows=task.part.rows[cut.labels == is_second])
    return _Task(part, parent, data.starts, marginals, task.cut)


def _weight(data: Binned, rows: Integers) -> float:
    return data.sample.weights[rows].sum() if data.is_weighted else len(rows)


def _labels(given: Any, count: int) -> Integers:
    labels = np.asarray(given)
    if labels.shape != (count,) or labels.dtype.kind not in "biu" or (labels.dtype.kind == "i" and labels.min() < 0):
        raise InputError(f"A splitter must return {count} whole numbers from 0 up, not {given!r}.")
    return labels


def assemble(data: Binned, runs: Sequence[list[Branch]], notes: dict[str, Any] | None = None) -> Circuit:
    """Return the even mixture of some runs. Its parameters are those of each run in turn, and then its weights."""
    has_trees = any(branch.tree for run in runs for branch in run)
    assembler = TreeAssembler(Ranges.of(data)) if has_trees else Assembler(data.schema)
    roots = [_add_run(assembler, data, run) for run in runs]
    if len(roots) > 1:
        assembler.sum(roots, np.full(len(roots), 1 / len(roots)))
    return Circuit.from_graph(*assembler.finish(), notes)


def _add_run(assembler: Assembler, data: Binned, run: list[Branch]) -> int:
    run = [own._replace(variables=own.variables[:0], masses=own.masses[:0]) if own.tree else own for own in run]
    variables = np.concatenate([branch.variables for branch in run])
    masses, starts = np.concatenate([branch.masses for branch in run]), starts_of(data.sizes[variables] + 1)
    order, nodes = np.argsort(variables, kind="stable"), np.empty(len(variables), np.int64)
    for position, own in enumerate(np.split(order, np.cumsum(np.bincount(variables))[:-1])):
        table = masses[starts[own, None] + np.arange(data.sizes[position])]
        made = assembler.scalar_inputs(position, data.families[position], table)
        nodes[own] = np.arange(made.start, made.stop)

    # Read backward, the queue gives every branch before its parent, and in the order in which parents need them.
    leaves, built = iter(nodes[::-1].tolist()), deque[int]()
    for branch in reversed(run):
        factors = list(islice(leaves, len(branch.variables)))
        if branch.tree and isinstance(assembler, TreeAssembler):
            factors.append(assembler.tree(*branch.tree))
        for weights in reversed(branch.sums):
            factors.append(assembler.sum([built.popleft() for _ in weights][::-1], weights))
        built.append(assembler.product(factors[::-1]) if len(factors) > 1 else factors[0])
    return built[0]
