"""Scoring a cutset network on held-out rows, under several pseudocounts at once, and pruning it by them."""

import numpy as np

from sumprod.arrays import Flags, Floats, Integers, log
from sumprod.learn.binned import Binned
from sumprod.learn.cutset.growing import Context
from sumprod.learn.training import finite_logs

# What a split must gain, so that chance seldom keeps one that is all but flat. Both were chosen by hand.
_LEAST_GAIN = 1.5  # nats
_STANDARD_ERRORS = 0.5


def log_likelihoods(root: Context, data: Binned, pseudocounts: Floats, prunes: bool = False) -> Floats:
    """Return the log-probability of each row, as rows by pseudocounts.

    If it `prunes`, this is reduced-error pruning: from the bottom up, a split is undone unless it clearly gains on
    these rows. Each pseudocount is scored with its own pruning, and the tree is left as the best of them has it.
    """
    reaching = _reaching_rows(root, data)
    logs: dict[Context, Floats] = {}
    is_kept: dict[Context, Flags] = {}  # by pseudocount
    for context in reversed(root.subtree()):
        rows = reaching[context]
        if context.split is None:
            logs[context] = context.tree().log_likelihoods(data, rows, pseudocounts)
            continue
        with_split = np.full((len(rows), len(pseudocounts)), -np.inf)
        branch_weights = context.split.tables(pseudocounts[:, None]).T
        for child, weights in zip(context.children, branch_weights, strict=True):
            places = np.searchsorted(rows, reaching[child])
            with_split[places] = np.logaddexp(with_split[places], logs.pop(child) + log(weights))
        logs[context] = with_split
        if prunes:
            as_leaf = context.tree().log_likelihoods(data, rows, pseudocounts)
            is_kept[context] = _gains_clearly(with_split, as_leaf, data.sample.weights[rows])
            logs[context] = np.where(is_kept[context], with_split, as_leaf)

    best = pseudocount_scores(logs[root], data, pseudocounts).argmax()
    for context, by_pseudocount in is_kept.items():
        if not by_pseudocount[best]:
            context.split = None
            context.children = ()
    return logs[root]


def pseudocount_scores(logs: Floats, data: Binned, pseudocounts: Floats) -> Floats:
    """Return the log-likelihood of all rows for each pseudocount, plus a log-normal prior around the first.

    A few held-out rows may happen to hold no surprise, and must not make that a reason to smooth too little.
    """
    distances = np.log(pseudocounts / pseudocounts[0]) if len(pseudocounts) > 1 else 0.0
    return data.sample.weights @ finite_logs(logs) - distances**2 / 2


def _reaching_rows(root: Context, data: Binned) -> dict[Context, Integers]:
    """Return the rows that reach each context. One that lacks the variable of a split takes all its branches."""
    reaching: dict[Context, Integers] = {root: np.arange(len(data.codes))}
    for context in root.subtree():
        if context.split is not None:
            states = data.codes[reaching[context], context.split.variables[0]]
            is_missing = states == len(context.children)
            for state, child in enumerate(context.children):
                reaching[child] = reaching[context][(states == state) | is_missing]
    return reaching


def _gains_clearly(new_logs: Floats, old_logs: Floats, weights: Floats) -> Flags:
    gains = finite_logs(new_logs) - finite_logs(old_logs)
    return weights @ gains > _LEAST_GAIN + _STANDARD_ERRORS * np.sqrt(weights @ gains**2)
