"""Exact samples, drawn one slot at a time."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import Integers, starts_of
from sumprod.nn.knowledge_graphs.scores import Scores
from sumprod.nn.knowledge_graphs.triples import OBJECT, RELATION, SUBJECT, SUMMED


def sample_triples(scores: Scores, count: int, given: Sequence[int], rng: np.random.Generator) -> Integers:
    """Return triples drawn given some slots. Samples that agree so far share the work."""
    beginnings, places = np.array([given]), np.zeros(count, np.int64)
    open_slots = [slot for slot in (RELATION, SUBJECT, OBJECT) if given[slot] == SUMMED and count]
    for slot in open_slots:
        order, starts = np.argsort(places), starts_of(np.bincount(places, minlength=len(beginnings)))
        levels, drawn, done = 1 - rng.random(count), np.empty(count, np.int64), 0
        for chunk in scores.chunks(torch.tensor(beginnings, device=scores.tables[slot].device)):
            for totals in _weights(scores, slot, chunk, slot == open_slots[-1]).cumsum(1).numpy(force=True):
                own, done = order[starts[done] : starts[done + 1]], done + 1
                drawn[own] = totals.searchsorted(levels[own] * totals[-1])  # above 0, so never a name of weight 0
        names = len(scores.tables[slot])
        chosen, places = np.unique(places * names + drawn, return_inverse=True)
        beginnings = beginnings[chosen // names]
        beginnings[:, slot] = chosen % names
    return beginnings[places]


def _weights(scores: Scores, slot: int, beginnings: Tensor, is_last: bool) -> Tensor:
    if is_last:
        return scores.completions(slot, beginnings, scores.rows(beginnings))
    return torch.stack([scores.marginal(slot, given) for given in beginnings.tolist()])
