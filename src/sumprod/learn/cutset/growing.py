"""The decision tree of a cutset network: growing it, scoring it and pruning it."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from sumprod.arrays import Floats, Integers, log
from sumprod.learn.binned import Binned
from sumprod.learn.cutset.trees import Pairs, Tree, chow_liu
from sumprod.parallel import in_order
from sumprod.statistics.tallies import tally

MOST_BRANCHES = 32  # of a split
_LEAST_VARIABLES = 3  # to split; a tree over two is already their joint table
_DRAWN = 8  # the variables that one random choice looks at
_LEAST_GAIN = 1.5  # nats, so that chance seldom keeps a split that is all but flat
_THREADED_CELLS = 50_000


@dataclass(eq=False)
class Context:
    """A node of the decision tree: the rows that reach it, and the variables that are still open."""

    data: Binned
    rows: Integers
    variables: Integers
    stated: Pairs = ()  # causes with their effects
    ranks: bool = False  # whether the choice of a split needs each variable's dependence
    split: Tree | None = None  # of the one variable that it branches on
    children: Sequence["Context"] = ()
    network: tuple[Tree, Floats] | None = None  # once it is learned

    def learned(self) -> tuple[Tree, Floats]:
        """Return the tree network that stands here if the context is not split, and each variable's dependence."""
        self.network = self.network or chow_liu(self.data, self.rows, self.variables, self.stated, self.ranks)
        return self.network

    def branch(self, variable: int) -> "Context":
        """Split on a variable, with a branch for each state, seen or not. Rows that lack it go no further."""
        self.split = Tree.counted(self.data, self.rows, np.array([variable]))
        states, rest = self.data.codes[self.rows, variable], self.variables[self.variables != variable]
        parts = (self.rows[states == state] for state in range(len(self.split.counts)))
        self.children = [Context(self.data, rows, rest, self.stated, self.ranks) for rows in parts]
        return self

    def below(self) -> list["Context"]:
        """Return this context and all below it, parents first."""
        contexts = [self]
        for context in contexts:
            contexts.extend(context.children)
        return contexts


Chooser = Callable[[Context], int | None]


def whole(data: Binned, stated: Pairs = (), ranks: bool = False) -> Context:
    """Return the context of all rows and variables."""
    return Context(data, np.arange(len(data.codes)), np.arange(len(data.sizes)), stated, ranks)


def by_dependence(context: Context) -> list[int]:
    """Return the variables that are worth a split, from the one that shares most information with the others."""
    shared = context.learned()[1] * (context.data.sizes[context.variables] <= MOST_BRANCHES)
    return context.variables[np.argsort(-shared, kind="stable")[: np.count_nonzero(shared)]].tolist()


def at_random(seed: int) -> Chooser:
    """Return the choice of XCNet, except that a variable is the likelier the more rows it parts from the rest."""
    rng = np.random.default_rng(seed)

    def choose(context: Context) -> int | None:
        data = context.data
        shuffled = rng.permutation(context.variables[data.sizes[context.variables] <= MOST_BRANCHES])
        for first in range(0, len(shuffled), _DRAWN):
            drawn = shuffled[first : first + _DRAWN]
            counts, starts = tally(data.codes, data.sample.weights, context.rows, drawn, data.sizes)
            counts[starts[1:] - 1] = 0.0
            parted = np.add.reduceat(counts, starts[:-1]) - np.maximum.reduceat(counts, starts[:-1])
            if parted.any():
                return int(drawn[np.argmax(parted / rng.exponential(size=len(drawn)))])
        return None

    return choose


def grow(root: Context, choose: Chooser, min_rows: float, max_leaves: int) -> Context:
    """Split the leaf with the most rows until there are `max_leaves`. A tree that was grown before grows on."""
    weights, numbers = root.data.sample.weights, count()

    def queued(context: Context) -> tuple[float, int, Context]:
        return -weights[context.rows].sum(), next(numbers), context

    queue = sorted(queued(context) for context in root.below() if not context.children)
    leaves = len(queue)
    while queue and leaves < max_leaves and -queue[0][0] >= min_rows:
        context = heapq.heappop(queue)[2]
        variable = choose(context) if len(context.variables) >= _LEAST_VARIABLES else None
        if variable is not None and leaves + root.data.sizes[variable] - 1 <= max_leaves:
            leaves += len(context.branch(variable).children) - 1
            if context.ranks and len(context.rows) * len(context.variables) > _THREADED_CELLS:
                list(in_order(Context.learned, context.children))
            for child in context.children:
                heapq.heappush(queue, queued(child))
    return root


def log_likelihoods(root: Context, data: Binned, pseudocounts: Floats, prunes: bool = False) -> Floats:
    """Return the log-probability of each row, as rows by pseudocounts.

    If it `prunes`, a split is undone, from the bottom up, unless it gains half a standard error and a little more on
    these rows. Each pseudocount is scored with its own pruning, and the tree is left as the best of them has it.
    """
    contexts, reaching, logs = root.below(), {root: np.arange(len(data.codes))}, {}
    clear = {}
    for context in contexts:
        if context.split is not None:
            states = data.codes[reaching[context], context.split.variables[0]]
            for state, child in enumerate(context.children):
                reaching[child] = reaching[context][(states == state) | (states == len(context.children))]
    for context in reversed(contexts):
        rows = reaching[context]
        if context.split is None or prunes:
            logs[context] = context.learned()[0].log_likelihoods(data, rows, pseudocounts)
        if context.split is not None:
            mixed = np.full((len(rows), len(pseudocounts)), -np.inf)
            for child, shares in zip(context.children, context.split.tables(pseudocounts[:, None]).T, strict=True):
                own = np.searchsorted(rows, reaching[child])
                mixed[own] = np.logaddexp(mixed[own], logs.pop(child) + log(shares))
            if prunes:
                gains, weights = _finite(mixed) - _finite(logs[context]), data.sample.weights[rows]
                clear[context] = weights @ gains > _LEAST_GAIN + 0.5 * np.sqrt(weights @ gains**2)
                mixed = np.where(clear[context], mixed, logs[context])
            logs[context] = mixed
    best = merits(logs[root], data, pseudocounts).argmax()
    for context, is_clear in clear.items():
        if not is_clear[best]:
            context.split, context.children = None, ()
    return logs[root]


def merits(logs: Floats, data: Binned, pseudocounts: Floats) -> Floats:
    """Return the log-likelihood of all rows for each pseudocount, plus a log-prior around the first.

    A few held-out rows may happen to hold no surprise, and must not make that a reason to smooth too little.
    """
    distances = np.log(pseudocounts / pseudocounts[0]) if len(pseudocounts) > 1 else 0.0
    return data.sample.weights @ _finite(logs) - distances**2 / 2


def _finite(logs: Floats) -> Floats:
    return np.maximum(logs, -1e9)  # with no pseudocount, a held-out row may be impossible


def regrown(root: Context, data: Binned) -> Context:
    """Return the same decision tree on other rows."""
    twins = {root: whole(data, root.stated)}
    for context in root.below():
        if context.split is not None:
            twins.update(zip(context.children, twins[context].branch(context.split.variables[0]).children, strict=True))
    return twins[root]


def copied(root: Context) -> Context:
    """Return the decision tree as it is now, which further growth leaves alone."""
    twins = {context: replace(context) for context in root.below()}
    for twin in twins.values():
        twin.children = [twins[child] for child in twin.children]
    return twins[root]
