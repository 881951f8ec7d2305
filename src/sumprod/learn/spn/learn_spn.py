"""LearnSPN (Gens and Domingos, 2013): products where columns are independent, and sums over clusters of rows."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Floats, Integers, Seed, generator, starts_of
from sumprod.circuit import Circuit
from sumprod.data.column_kinds import Kinds
from sumprod.data.rows import Table
from sumprod.errors import InputError, require_number, require_type, suggestion
from sumprod.graph.assembler import Assembler
from sumprod.learn.binned import Binned
from sumprod.learn.cutset.assembly import TreeAssembler
from sumprod.learn.cutset.trees import Tree, learn_tree
from sumprod.learn.job import Reading, read_training
from sumprod.learn.ranges import Ranges
from sumprod.learn.spn.splitters import Slice, Splitter, g_test, mixture_clusters, rdc
from sumprod.learn.training import Weights
from sumprod.parallel import in_order
from sumprod.statistics.tallies import estimate, tally

_COLUMN_SPLITTERS = ("g-test", "rdc")
_LEAF_KINDS = ("product", "tree")
# Both chosen by hand.
_CELLS_PER_BATCH = 100_000  # less work than this is not worth handing to a thread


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
        if not callable(self.split_columns) and self.split_columns not in _COLUMN_SPLITTERS:
            hint = suggestion(self.split_columns, _COLUMN_SPLITTERS)
            raise InputError(f"{self.split_columns!r} does not split columns. {hint}")
        if self.leaves not in _LEAF_KINDS:
            raise InputError(f"There are no leaves {self.leaves!r}. {suggestion(self.leaves, _LEAF_KINDS)}")

    def column_splitter(self) -> Splitter:
        """Return the function that `split_columns` is or names."""
        if callable(self.split_columns):
            return self.split_columns
        return g_test(self.significance) if self.split_columns == "g-test" else rdc()


class Branch(NamedTuple):
    """What a slice became: the product of some leaves and some sums. The sums' children are later branches."""

    variables: Integers  # of the leaves
    masses: Floats  # of the leaves, laid out as a tally
    sums: list[Floats]  # the weights of each
    tree: tuple[Tree, Floats] | None = None  # a tree network with its tables, which is one more factor

    def size(self, data: Binned) -> int:
        """Return about how many parameters the leaves have. A tree counts as a product of leaves would."""
        return len(self.masses) if self.tree is None else int((data.sizes[self.tree[0].variables] + 1).sum())


Run = list[Branch]  # breadth first


class _Task(NamedTuple):
    """A slice that waits in the queue, with the masses toward which its own are shrunk."""

    rows: Integers
    variables: Integers
    parent_masses: Floats  # of the slice above, laid out as a tally
    parent_starts: Integers  # where each of `variables` begins in it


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
    weights: Weights = None,
    survey_weights: Weights = None,
    seed: Seed = 0,
) -> Circuit:
    """Return the sum-product network of one run of LearnSPN, on a table with any kinds of column and missing cells.

    The variables of a slice are split into independent groups by `split_columns`: "g-test" at the level `significance`,
    "rdc" or a function. The rows of each group are clustered by `split_rows`, and each cluster is a new slice. One with
    fewer than `min_rows` rows is a product of leaves, or with `leaves="tree"` a Chow-Liu tree.

    Each leaf is smoothed across neighbouring bins, the more the greater `smoothing` is, and gains `pseudocount` rows
    that are spread like those of the slice above it. The other arguments are those of `fit`.

    >>> rows = [[0, 0], [1, 1]] * 50
    >>> round(learnspn(rows, pseudocount=0).prob({"0": 1}, given={"1": 1}), 6)
    1.0
    """
    require_type("split_rows", split_rows, Callable, "a function")
    data, notes = read_training(table, Reading(kinds, weights, survey_weights, bins))
    settings = Settings(
        min_rows=default_min_rows(data) if min_rows is None else min_rows,
        significance=significance,
        pseudocount=pseudocount,
        smoothing=smoothing,
        split_columns=split_columns,
        split_rows=split_rows,
        leaves=leaves,
    )
    return assemble(data, [grow(data, settings, seed)], notes)


def default_min_rows(data: Binned, parameters: float = 2e6) -> float:
    """Return a smallest slice to split that keeps a run under about so many parameters, however long the table is."""
    affordable_slices = np.clip(parameters / data.sizes.sum(), 8, 4000)
    if len(data.codes) <= affordable_slices:  # however heavy its rows are, a table has no more slices than rows
        return 10.0
    return max(10.0, 2 * float(data.sample.weights.sum() / affordable_slices))


def grow(data: Binned, settings: Settings, seed: Seed) -> Run:
    """Return the branches of one run. The slices of one depth are split on all cores."""
    rng = generator(seed)
    grower = _Grower(data, settings)

    def split_all(batch: list[tuple[_Task, int]]) -> list[tuple[Branch, list[_Task]]]:
        return [grower.split(task, task_seed) for task, task_seed in batch]

    row_count, variable_count = data.codes.shape
    queue = [_Task(np.arange(row_count), np.arange(variable_count), data.marginals, data.starts)]
    run = []
    while queue:
        batches = _seeded_batches(queue, rng)
        queue = []
        for branch, tasks in chain.from_iterable(in_order(split_all, batches)):
            run.append(branch)
            queue += tasks
    return run


def _seeded_batches(tasks: list[_Task], rng: np.random.Generator) -> list[list[tuple[_Task, int]]]:
    """Return the tasks, each with a seed, in batches of about `_CELLS_PER_BATCH` cells."""
    seeded = list(zip(tasks, rng.integers(2**31, size=len(tasks)).tolist(), strict=True))
    batch_numbers = np.cumsum([len(task.rows) * len(task.variables) for task in tasks]) // _CELLS_PER_BATCH
    bounds = [0, *(np.flatnonzero(np.diff(batch_numbers)) + 1).tolist(), len(tasks)]
    return [seeded[start:stop] for start, stop in pairwise(bounds)]


class _Grower:
    """The step of LearnSPN, on the slices of one table."""

    def __init__(self, data: Binned, settings: Settings) -> None:
        self._data = data
        self._settings = settings
        self._split_columns = settings.column_splitter()
        self._coarse = Ranges.of(data).coarse(data) if settings.leaves == "tree" else None

    def split(self, task: _Task, seed: int) -> tuple[Branch, list[_Task]]:
        """Return what a slice becomes, and the slices below it."""
        data = self._data
        counts, starts = tally(data.codes, data.sample.weights, task.rows, task.variables, data.sizes)
        masses = estimate(
            counts,
            starts,
            data.lengths,
            data.marginals,
            data.starts[task.variables],
            task.parent_masses,
            task.parent_starts,
            float(self._settings.pseudocount),
            float(self._settings.smoothing),
        )
        if len(task.variables) == 1 or self._weight(task.rows) < self._settings.min_rows:
            return self._ending(task, masses), []
        return self._product_of_sums(task, masses, starts, seed)

    def _ending(self, task: _Task, masses: Floats) -> Branch:
        """Return a slice that is not split: a product of leaves, or a tree network."""
        if self._coarse is None or len(task.variables) == 1:
            return Branch(task.variables, masses, [])
        tree, _ = learn_tree(self._coarse, task.rows, task.variables)
        return Branch(task.variables[:0], masses[:0], [], (tree, tree.tables(self._settings.pseudocount)))

    def _product_of_sums(self, task: _Task, masses: Floats, starts: Integers, seed: int) -> tuple[Branch, list[_Task]]:
        """Split the variables into independent groups, and the rows of each group into clusters.

        A variable stays a leaf if it is alone in its group, or if the group's rows form only one cluster.
        """
        whole = Slice(self._data, task.rows, task.variables, seed)
        groups = _checked_labels(self._split_columns(whole), len(task.variables))
        is_leaf = np.ones(len(task.variables), bool)
        sums = []
        tasks = []
        for group in (np.bincount(groups) > 1).nonzero()[0].tolist():
            places = (groups == group).nonzero()[0]
            variables = task.variables[places]
            clusters = self._clusters(Slice(self._data, task.rows, variables, seed + group))
            if len(clusters) > 1:
                is_leaf[places] = False
                sums.append(self._shares(clusters, task.rows))
                group_starts = starts[places]
                tasks += [_Task(rows, variables, masses, group_starts) for rows in clusters]
        leaf_masses = masses[is_leaf.repeat(starts[1:] - starts[:-1])]
        return Branch(task.variables[is_leaf], leaf_masses, sums), tasks

    def _clusters(self, part: Slice) -> list[Integers]:
        """Return the rows of each cluster that has any."""
        labels = _checked_labels(self._settings.split_rows(part), len(part.rows))
        memberships = [~labels, labels] if labels.dtype == bool else [labels == label for label in np.unique(labels)]
        clusters = [part.rows.compress(is_member) for is_member in memberships]
        return [rows for rows in clusters if len(rows)]

    def _shares(self, parts: list[Integers], rows: Integers) -> Floats:
        return np.array([self._weight(part) for part in parts]) / self._weight(rows)

    def _weight(self, rows: Integers) -> float:
        return self._data.sample.weights[rows].sum() if self._data.is_weighted else len(rows)


def _checked_labels(given: ArrayLike, count: int) -> Integers:
    labels = np.asarray(given)
    if labels.shape != (count,) or labels.dtype.kind not in "biu" or (labels.dtype.kind == "i" and labels.min() < 0):
        raise InputError(f"A splitter must return {count} whole numbers from 0 up, not {given!r}.")
    return labels


def assemble(data: Binned, runs: Sequence[Run], notes: dict[str, Any] | None = None) -> Circuit:
    """Return the even mixture of some runs. Its parameters are those of each run in turn, and then its weights."""
    has_trees = any(branch.tree for run in runs for branch in run)
    assembler = TreeAssembler(Ranges.of(data)) if has_trees else Assembler(data.schema)
    roots = [_add_run(assembler, data, run) for run in runs]
    if len(roots) > 1:
        assembler.sum(roots, np.full(len(roots), 1 / len(roots)))
    return Circuit.from_graph(*assembler.finish(), notes)


def _add_run(assembler: Assembler, data: Binned, run: Run) -> int:
    """Add a run, and return its root.

    Read backward, the run gives every branch before its parent, and in the order in which the parents need them.
    """
    leaves = reversed(_add_leaves(assembler, data, run))
    finished: deque[int] = deque()  # the nodes of branches that still lack their parents
    for branch in reversed(run):
        factors = list(islice(leaves, len(branch.variables)))
        if branch.tree:
            assert isinstance(assembler, TreeAssembler)
            factors.append(assembler.tree(*branch.tree))
        for weights in reversed(branch.sums):
            children = [finished.popleft() for _ in weights]
            factors.append(assembler.sum(children[::-1], weights))
        finished.append(assembler.product(factors[::-1]) if len(factors) > 1 else factors[0])
    return finished[0]


def _add_leaves(assembler: Assembler, data: Binned, run: Run) -> list[int]:
    """Add the leaves of a run, a variable at a time, and return their nodes in the order of the branches."""
    variables = np.concatenate([branch.variables for branch in run])
    masses = np.concatenate([branch.masses for branch in run])
    mass_starts = starts_of(data.sizes[variables] + 1)
    leaves_by_variable = np.split(np.argsort(variables, kind="stable"), np.cumsum(np.bincount(variables))[:-1])
    nodes = np.empty(len(variables), np.int64)
    for position, leaves in enumerate(leaves_by_variable):
        table = masses[mass_starts[leaves, None] + np.arange(data.sizes[position])]
        added = assembler.scalar_inputs(position, data.families[position], table)
        nodes[leaves] = np.arange(added.start, added.stop)
    return nodes.tolist()
