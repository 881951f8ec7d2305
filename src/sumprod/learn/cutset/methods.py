"""The methods of `fit` that give models a person can read: independent columns, trees and cutset networks."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.errors import require_count, require_known, require_number, require_type
from sumprod.learn.binned import Binned
from sumprod.learn.cutset.assembly import assemble
from sumprod.learn.cutset.growing import Context, at_random, copied, grow, regrown
from sumprod.learn.cutset.guidance import guided
from sumprod.learn.cutset.pruning import log_likelihoods, pseudocount_scores
from sumprod.learn.cutset.trees import Tree
from sumprod.learn.job import Job
from sumprod.learn.parameters.expectation_maximization import em_with_prior, with_member_parameters
from sumprod.learn.ranges import Ranges
from sumprod.parallel import in_order
from sumprod.statistics.chow_liu import Pairs


class _Budget(NamedTuple):
    """What an effort may spend. A leaf's *outcomes* are those of all variables, and stand for its size."""

    network_outcomes: float  # over the leaves of a single network, before pruning
    ensemble_outcomes: float  # over the leaves of all members
    leaves: int  # of any one network


# The budgets and the constants below them were chosen by hand.
_BUDGETS = {
    "fast": _Budget(network_outcomes=3e4, ensemble_outcomes=3e5, leaves=128),
    "normal": _Budget(network_outcomes=1e5, ensemble_outcomes=2e6, leaves=512),
    "best": _Budget(network_outcomes=5e5, ensemble_outcomes=8e6, leaves=4096),
}
_PSEUDOCOUNTS = (10.0, 0.1, 0.3, 1.0, 3.0, 30.0, 100.0)  # the first serves unless held-out rows prefer another
_HELD_OUT_SHARE = 0.25
_GROWTH_STAGES = 6  # of an ensemble, each with three times the leaves of the one before
_LEAF_TASKS = 8  # among which the leaves are shared out


class _Options(NamedTuple):
    """What a user may set. None means that it is chosen from the rows."""

    pseudocount: float | None = None
    ranges: int | None = None
    min_rows: float = 10
    max_leaves: int | None = None
    prune: bool = True
    members: int = 40  # as in the published ensembles of XCNets

    @staticmethod
    def checked(given: dict[str, Any], *known: str) -> "_Options":
        """Return the options that a user gave to a method, which has only some of them."""
        require_known(given, [*known, "bins"])
        for name, value in given.items():
            if name in ("pseudocount", "min_rows"):
                require_number(name, value)
            elif name == "prune":
                require_type(name, value, Integral, "True or False")
            else:
                require_count(name, value, least=2 if name == "ranges" else 1)
        return _Options(**given)

    @property
    def pseudocounts(self) -> Floats:
        """The pseudocounts to choose from."""
        return np.array(_PSEUDOCOUNTS if self.pseudocount is None else [self.pseudocount], float)


def independent(job: Job, **options: Any) -> Circuit:
    """Return the fully factorised model: the product of each column's own distribution."""
    given = _Options.checked(options, "pseudocount").pseudocount
    pseudocount = 1.0 if given is None else given
    ranges = Ranges.of(job.data, count=1)
    root = Context.root(ranges.coarse(job.data))
    root.learned = Tree.counted(root.data, root.rows, root.variables), np.zeros(0)
    return assemble(ranges, [root], lambda tree: tree.tables(pseudocount))


def tree_network(job: Job, **options: Any) -> Circuit:
    """Return a Chow-Liu tree (Chow and Liu, 1968)."""
    checked = _Options.checked(options, "pseudocount", "ranges")
    return _one_network(job, checked._replace(max_leaves=1, prune=False), is_random=False)


def cutset_network(job: Job, **options: Any) -> Circuit:
    """Return the network of LearnCNet (Rahman, Kothalkar and Gogate, 2014), pruned on held-out rows."""
    checked = _Options.checked(options, "pseudocount", "ranges", "min_rows", "max_leaves", "prune")
    return _one_network(job, checked, is_random=False)


def random_network(job: Job, **options: Any) -> Circuit:
    """Return an extremely randomised cutset network, or XCNet (Di Mauro et al., 2017), pruned on held-out rows."""
    checked = _Options.checked(options, "pseudocount", "ranges", "min_rows", "max_leaves", "prune")
    return _one_network(job, checked, is_random=True)


def ensemble(job: Job, **options: Any) -> Circuit:
    """Return an even mixture of XCNets, which grow in stages for as long as the mixture gains on held-out rows."""
    checked = _Options.checked(options, "pseudocount", "ranges", "min_rows", "max_leaves", "members")
    pseudocounts = checked.pseudocounts
    ranges = Ranges.of(job.data, checked.ranges)
    train, held_out = _split(job, ranges, needs_held_out=checked.max_leaves is None or checked.pseudocount is None)
    stages = _growth_stages(job, train, checked)
    roots = [Context.root(train, _stated_pairs(job)) for _ in range(checked.members)]
    choosers = [at_random(seed) for seed in job.rng.integers(2**31, size=checked.members).tolist()]

    def grown(leaves: int, member: int) -> Context:
        return grow(roots[member], choosers[member], checked.min_rows, leaves)

    if held_out is None:
        list(in_order(partial(grown, stages[0]), range(checked.members)))
        return _finished(job, ranges, roots, pseudocounts[0])

    def held_out_logs(leaves: int, member: int) -> Floats:
        return log_likelihoods(grown(leaves, member), held_out, pseudocounts)

    best_score = -np.inf
    best_pseudocount = pseudocounts[0]
    best_roots = roots
    for done, leaves in enumerate(stages):
        job.report(0.8 * done / len(stages))
        mixture_logs = reduce(np.logaddexp, in_order(partial(held_out_logs, leaves), range(checked.members)))
        scores = pseudocount_scores(mixture_logs, held_out, pseudocounts)
        if scores.max() <= best_score:
            break
        best_score = scores.max()
        best_pseudocount = pseudocounts[scores.argmax()]
        best_roots = list(map(copied, roots))
    return _finished(job, ranges, best_roots, best_pseudocount)


def _growth_stages(job: Job, train: Binned, options: _Options) -> list[int]:
    """Return the rising numbers of leaves at which the members of an ensemble are judged."""
    if options.max_leaves is not None:
        return [options.max_leaves]
    most = _affordable_leaves(job, train, _BUDGETS[job.effort].ensemble_outcomes / options.members)
    stages = {math.ceil(most / 3**stage) for stage in range(_GROWTH_STAGES)}
    return sorted(stages - {1})


def _one_network(job: Job, options: _Options, is_random: bool) -> Circuit:
    """Grow one cutset network, and use any held-out rows to prune it and to choose the pseudocount."""
    pseudocounts = options.pseudocounts
    ranges = Ranges.of(job.data, options.ranges)
    train, held_out = _split(job, ranges, needs_held_out=options.prune or options.pseudocount is None)
    leaves = options.max_leaves or _affordable_leaves(job, train, _BUDGETS[job.effort].network_outcomes)
    root = Context.root(train, _stated_pairs(job), sums_dependence=leaves > 1 and not is_random)
    choose = at_random(int(job.rng.integers(2**31))) if is_random else guided(ranges, job.knowledge)
    if held_out is not None or not options.prune:  # with no rows to prune by, no split would be kept
        grow(root, choose, options.min_rows, leaves)
    job.report(0.6)
    if held_out is None:
        return _finished(job, ranges, [root], pseudocounts[0])
    logs = log_likelihoods(root, held_out, pseudocounts, prunes=options.prune)
    return _finished(job, ranges, [root], pseudocounts[pseudocount_scores(logs, held_out, pseudocounts).argmax()])


def _stated_pairs(job: Job) -> Pairs:
    find = job.data.schema.find
    return [(find(cause), find(influence.effect)) for influence in job.knowledge for cause in influence.causes]


def _split(job: Job, ranges: Ranges, needs_held_out: bool) -> tuple[Binned, Binned | None]:
    """Return the training and the held-out rows, with ranges as their outcomes."""
    train, held_out = job.split(_HELD_OUT_SHARE) if needs_held_out else (job.data, None)
    return ranges.coarse(train), None if held_out is None else ranges.coarse(held_out)


def _affordable_leaves(job: Job, data: Binned, outcomes: float) -> int:
    return int(np.clip(outcomes / data.sizes.sum(), 2, _BUDGETS[job.effort].leaves))


def _finished(job: Job, ranges: Ranges, roots: Sequence[Context], pseudocount: float) -> Circuit:
    """Return the circuit of some decision trees, with leaves that are learned from all the rows."""
    if roots[0].data.sample is not job.data.sample:
        roots = list(in_order(partial(regrown, data=ranges.coarse(job.data)), roots))
    leaves = [leaf for root in roots for leaf in root.leaves()]

    def learn_trees(task: int) -> None:
        for leaf in leaves[task::_LEAF_TASKS]:
            leaf.tree()

    list(in_order(learn_trees, range(_LEAF_TASKS)))
    settings = {"pseudocount": float(pseudocount), "leaves": len(leaves), "members": len(roots)}
    model = assemble(ranges, roots, lambda tree: tree.tables(pseudocount), {"settings": settings})
    has_gaps = (job.data.codes == job.data.sizes.astype(np.int32)).any()
    if not has_gaps:
        return model
    return with_member_parameters(model, in_order(partial(_after_em, ranges, pseudocount), roots))


def _after_em(ranges: Ranges, pseudocount: float, root: Context) -> Circuit:
    """Return one network after EM, through which rows with gaps count in every table."""
    priors = assemble(ranges, [root], lambda tree: tree.priors).parameters
    start = assemble(ranges, [root], lambda tree: tree.tables(max(pseudocount, 0.1)))  # so that all rows are possible
    return em_with_prior(start, ranges.data.sample, lambda counts: counts + pseudocount * priors)
