"""The methods of `fit` that give models a person can read."""

from collections.abc import Sequence
from functools import partial, reduce
from numbers import Integral
from typing import Any

import numpy as np

from sumprod.arrays import Floats
from sumprod.circuit import Circuit
from sumprod.errors import require_count, require_known, require_number, require_type
from sumprod.learn.binned import Binned
from sumprod.learn.cutset import growing
from sumprod.learn.cutset.assembly import assemble
from sumprod.learn.cutset.growing import Context
from sumprod.learn.cutset.guidance import guided
from sumprod.learn.cutset.trees import Pairs, Tree
from sumprod.learn.job import Job
from sumprod.learn.parameters.expectation_maximization import em_with_prior
from sumprod.learn.ranges import Ranges
from sumprod.parallel import in_order

_PSEUDOCOUNTS = (10.0, 0.1, 0.3, 1.0, 3.0, 30.0, 100.0)  # the first serves unless held-out rows prefer another
_OUTCOMES = {"fast": 3e4, "normal": 1e5, "best": 5e5}  # summed over the leaves of one network, before pruning
_ENSEMBLE_OUTCOMES = {"fast": 3e5, "normal": 2e6, "best": 8e6}
_MOST_LEAVES = {"fast": 128, "normal": 512, "best": 4096}
_LEAST_COUNTS = {"ranges": 2, "max_leaves": 1, "members": 1}
_TASKS = 8  # among which the leaves are shared out


def independent(job: Job, **options: Any) -> Circuit:
    """Return the product of each column's own distribution."""
    _check(options, "pseudocount")
    data = job.data
    ranges = Ranges.of(data, 1)
    root = growing.whole(ranges.coarse(data))
    root.network = Tree.counted(root.data, root.rows, root.variables), np.zeros(0)
    return assemble(ranges, [root], lambda tree: tree.tables(options.get("pseudocount", 1.0)))


def tree_network(job: Job, **options: Any) -> Circuit:
    """Return a Chow-Liu tree."""
    _check(options, "pseudocount", "ranges")
    return _one_network(job, {**options, "max_leaves": 1, "prune": False}, is_random=False)


def cutset_network(job: Job, **options: Any) -> Circuit:
    """Return the network of LearnCNet (Rahman, Kothalkar and Gogate, 2014), pruned on held-out rows."""
    _check(options, "pseudocount", "ranges", "min_rows", "max_leaves", "prune")
    return _one_network(job, options, is_random=False)


def random_network(job: Job, **options: Any) -> Circuit:
    """Return an extremely randomised cutset network (Di Mauro and others, 2017), pruned on held-out rows."""
    _check(options, "pseudocount", "ranges", "min_rows", "max_leaves", "prune")
    return _one_network(job, options, is_random=True)


def ensemble(job: Job, **options: Any) -> Circuit:
    """Return an even mixture of random cutset networks, which grow while the mixture gains on held-out rows."""
    _check(options, "pseudocount", "ranges", "min_rows", "max_leaves", "members")
    members, pseudocounts = options.get("members", 40), _pseudocounts(options)
    ranges = Ranges.of(job.data, options.get("ranges"))
    train, held_out = _split(job, ranges, "max_leaves" not in options or len(pseudocounts) > 1)
    most = options.get("max_leaves") or _affordable(job, train, _ENSEMBLE_OUTCOMES[job.effort] / members)
    sizes = [most] if "max_leaves" in options else sorted({-(-most // 3**step) for step in range(6)} - {1} | {most})
    roots = [growing.whole(train, _stated_pairs(job)) for _ in range(members)]
    choosers = [growing.at_random(seed) for seed in job.rng.integers(2**31, size=members).tolist()]

    def score(leaves: int, member: int) -> Floats:
        root = growing.grow(roots[member], choosers[member], options.get("min_rows", 10), leaves)
        return np.zeros((0, 1)) if held_out is None else growing.log_likelihoods(root, held_out, pseudocounts)

    best, pseudocount, kept = -np.inf, pseudocounts[0], roots
    for done, leaves in enumerate(sizes if held_out is not None else sizes[:1]):
        job.report(0.8 * done / len(sizes))
        mixed = reduce(np.logaddexp, in_order(partial(score, leaves), range(members)))
        if held_out is not None:
            if (scores := growing.merits(mixed, held_out, pseudocounts)).max() <= best:
                break
            best, pseudocount, kept = scores.max(), pseudocounts[scores.argmax()], list(map(growing.copied, roots))
    return _finished(job, ranges, kept, pseudocount)


def _one_network(job: Job, options: dict[str, Any], is_random: bool) -> Circuit:
    ranges, pseudocounts = Ranges.of(job.data, options.get("ranges")), _pseudocounts(options)
    prunes = bool(options.get("prune", True))
    train, held_out = _split(job, ranges, prunes or len(pseudocounts) > 1)
    leaves = options.get("max_leaves") or _affordable(job, train, _OUTCOMES[job.effort])
    root = growing.whole(train, _stated_pairs(job), ranks=leaves > 1 and not is_random)
    choose = growing.at_random(int(job.rng.integers(2**31))) if is_random else guided(ranges, job.knowledge)
    if held_out is not None or not prunes:
        growing.grow(root, choose, options.get("min_rows", 10), leaves)
    job.report(0.6)
    if held_out is None:
        return _finished(job, ranges, [root], pseudocounts[0])
    scores = growing.merits(growing.log_likelihoods(root, held_out, pseudocounts, prunes), held_out, pseudocounts)
    return _finished(job, ranges, [root], pseudocounts[scores.argmax()])


def _check(options: dict[str, Any], *known: str) -> None:
    require_known(options, [*known, "bins"])
    for name, value in options.items():
        if name in _LEAST_COUNTS:
            require_count(name, value, _LEAST_COUNTS[name])
        elif name == "prune":
            require_type(name, value, Integral, "True or False")
        else:
            require_number(name, value)


def _pseudocounts(options: dict[str, Any]) -> Floats:
    return np.array([options["pseudocount"]] if "pseudocount" in options else _PSEUDOCOUNTS, float)


def _stated_pairs(job: Job) -> Pairs:
    find = job.data.schema.find
    return [(find(cause), find(own.effect)) for own in job.knowledge for cause in own.causes]


def _split(job: Job, ranges: Ranges, chooses: bool) -> tuple[Binned, Binned | None]:
    train, held_out = job.split(0.25) if chooses else (job.data, None)
    return ranges.coarse(train), None if held_out is None else ranges.coarse(held_out)


def _affordable(job: Job, data: Binned, outcomes: float) -> int:
    return int(np.clip(outcomes / data.sizes.sum(), 2, _MOST_LEAVES[job.effort]))


def _finished(job: Job, ranges: Ranges, roots: Sequence[Context], pseudocount: float) -> Circuit:
    """Return the circuit of some decision trees, with leaves that are learned from all the rows."""
    if roots[0].data.sample is not job.data.sample:
        roots = list(in_order(partial(growing.regrown, data=ranges.coarse(job.data)), roots))
    leaves = [context for root in roots for context in root.below() if context.split is None]
    list(in_order(lambda start: list(map(Context.learned, leaves[start::_TASKS])), range(_TASKS)))
    settings = {"pseudocount": float(pseudocount), "leaves": len(leaves), "members": len(roots)}
    model = assemble(ranges, roots, lambda tree: tree.tables(pseudocount), {"settings": settings})
    if not (job.data.codes == job.data.sizes.astype(np.int32)).any():
        return model
    own = np.concatenate(list(in_order(lambda root: _after_em(ranges, root, pseudocount), roots)))
    return model.with_parameters(np.concatenate([own, model.parameters[len(own) :]]))


def _after_em(ranges: Ranges, root: Context, pseudocount: float) -> Floats:
    """Return one network's parameters after EM, through which rows with gaps count in every table."""
    priors = assemble(ranges, [root], lambda tree: tree.priors).parameters
    model = assemble(ranges, [root], lambda tree: tree.tables(max(pseudocount, 0.1)))  # so that all rows are possible
    return em_with_prior(model, ranges.data.sample, lambda counts: counts + pseudocount * priors).parameters
