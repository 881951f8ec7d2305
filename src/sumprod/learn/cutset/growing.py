"""The decision tree, or OR tree, of a cutset network, and how it is grown."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import count

import numpy as np

from sumprod.arrays import Floats, Integers
from sumprod.learn.binned import Binned
from sumprod.learn.cutset.trees import Tree, learn_tree
from sumprod.parallel import in_order
from sumprod.statistics.chow_liu import Pairs
from sumprod.statistics.tallies import tally

_LEAST_VARIABLES = 3  # to split; a tree over two is already their joint table
# These were chosen by hand.
_MOST_BRANCHES = 32  # of a split
_DRAWN_VARIABLES = 8  # that one random choice looks at
_THREADED_CELLS = 50_000  # the children of a smaller context are not worth handing to threads


@dataclass(eq=False)
class Context:
    """A node of the decision tree: the rows that reach it, and the variables that are not yet conditioned on."""

    data: Binned
    rows: Integers
    variables: Integers
    favoured: Pairs = ()  # stated causes with their effects
    sums_dependence: bool = False  # whether the choice of a split needs `total_dependence`
    split: Tree | None = None  # of the one variable that it branches on
    children: Sequence["Context"] = ()
    learned: tuple[Tree, Floats] | None = None  # the result of `learn_tree`, once it was needed

    @staticmethod
    def root(data: Binned, favoured: Pairs = (), sums_dependence: bool = False) -> "Context":
        """Return the context of all rows and variables."""
        return Context(data, np.arange(len(data.codes)), np.arange(len(data.sizes)), favoured, sums_dependence)

    def tree(self) -> Tree:
        """Return the tree network that stands here if the context is not split."""
        return self._learn()[0]

    def total_dependence(self) -> Floats:
        """Return for each of the variables the sum of its dependences on the others."""
        return self._learn()[1]

    def _learn(self) -> tuple[Tree, Floats]:
        if self.learned is None:
            self.learned = learn_tree(self.data, self.rows, self.variables, self.favoured, self.sums_dependence)
        return self.learned

    def branch(self, variable: int) -> "Context":
        """Split on a variable, with a branch for each state, seen or not. Rows that lack it go no further."""
        self.split = Tree.counted(self.data, self.rows, np.array([variable]))
        states = self.data.codes[self.rows, variable]
        others = self.variables[self.variables != variable]
        self.children = [
            Context(self.data, self.rows[states == state], others, self.favoured, self.sums_dependence)
            for state in range(self.data.sizes[variable])
        ]
        return self

    def subtree(self) -> list["Context"]:
        """Return this context and all below it, parents first."""
        contexts = [self]
        for context in contexts:  # which grows as it is read
            contexts.extend(context.children)
        return contexts

    def leaves(self) -> list["Context"]:
        """Return the contexts of the subtree that are not split."""
        return [context for context in self.subtree() if context.split is None]


Chooser = Callable[[Context], int | None]  # gives the variable to split on, if any


def by_dependence(context: Context) -> list[int]:
    """Return the variables that are worth a split, by falling Σ_j MI(X_i, X_j), which is LearnCNet's criterion."""
    scores = context.total_dependence() * (context.data.sizes[context.variables] <= _MOST_BRANCHES)
    best_first = np.argsort(-scores, kind="stable")
    return context.variables[best_first[: np.count_nonzero(scores)]].tolist()


def at_random(seed: int) -> Chooser:
    """Return the choice of XCNet, except that a variable is the likelier the more rows lack its commonest state."""
    rng = np.random.default_rng(seed)

    def choose(context: Context) -> int | None:
        data = context.data
        shuffled = rng.permutation(context.variables[data.sizes[context.variables] <= _MOST_BRANCHES])
        for first in range(0, len(shuffled), _DRAWN_VARIABLES):
            drawn = shuffled[first : first + _DRAWN_VARIABLES]
            counts, starts = tally(data.codes, data.sample.weights, context.rows, drawn, data.sizes)
            counts[starts[1:] - 1] = 0.0  # of missing cells
            minorities = np.add.reduceat(counts, starts[:-1]) - np.maximum.reduceat(counts, starts[:-1])
            if minorities.any():  # a race of exponential clocks draws one in proportion to its minority
                return int(drawn[np.argmax(minorities / rng.exponential(size=len(drawn)))])
        return None

    return choose


def grow(root: Context, choose: Chooser, min_rows: float, max_leaves: int) -> Context:
    """Split the leaf with the most rows until there are `max_leaves`. A tree that was grown before grows on."""
    weights = root.data.sample.weights
    tie_breakers = count()

    def heaviest_first(context: Context) -> tuple[float, int, Context]:
        return -weights[context.rows].sum(), next(tie_breakers), context

    queue = sorted(map(heaviest_first, root.leaves()))
    leaf_count = len(queue)
    while queue and leaf_count < max_leaves:
        negated_weight, _, context = heapq.heappop(queue)
        if -negated_weight < min_rows:
            break
        variable = choose(context) if len(context.variables) >= _LEAST_VARIABLES else None
        if variable is None or leaf_count + root.data.sizes[variable] - 1 > max_leaves:
            continue
        context.branch(variable)
        leaf_count += len(context.children) - 1
        if context.sums_dependence and len(context.rows) * len(context.variables) > _THREADED_CELLS:
            list(in_order(Context.tree, context.children))  # they will be needed, so learn them side by side
        for child in context.children:
            heapq.heappush(queue, heaviest_first(child))
    return root


def regrown(root: Context, data: Binned) -> Context:
    """Return the same decision tree on other rows."""
    twins = {root: Context.root(data, root.favoured)}
    for context in root.subtree():
        if context.split is not None:
            twin = twins[context].branch(context.split.variables[0])
            twins.update(zip(context.children, twin.children, strict=True))
    return twins[root]


def copied(root: Context) -> Context:
    """Return the decision tree as it is now, which further growth leaves alone."""
    twins = {context: replace(context) for context in root.subtree()}
    for twin in twins.values():
        twin.children = [twins[child] for child in twin.children]
    return twins[root]
