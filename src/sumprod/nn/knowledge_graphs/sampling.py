"""Exact samples by ancestral sampling: a relation, then a subject, then an object."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from sumprod.arrays import Integers, starts_of
from sumprod.nn.knowledge_graphs.scores import Scores
from sumprod.nn.knowledge_graphs.triples import OBJECT, RELATION, SUBJECT, SUMMED


def sample_triples(scores: Scores, count: int, given: Sequence[int], rng: np.random.Generator) -> Integers:
    """Return triples drawn given some slots. Samples that agree so far have one *prefix*, and share the work."""
    prefixes = np.array([given])
    prefix_of = np.zeros(count, np.int64)  # by sample
    open_slots = [slot for slot in (RELATION, SUBJECT, OBJECT) if given[slot] == SUMMED] if count else []
    for slot in open_slots:
        samples_by_prefix = np.argsort(prefix_of)
        starts = starts_of(np.bincount(prefix_of, minlength=len(prefixes)))
        uniform = 1 - rng.random(count)  # above 0, so that a name of weight 0 is never drawn
        drawn = np.empty(count, np.int64)
        for prefix, cumulative in enumerate(_cumulative_weights(scores, slot, prefixes, slot == open_slots[-1])):
            samples = samples_by_prefix[starts[prefix] : starts[prefix + 1]]
            drawn[samples] = cumulative.searchsorted(uniform[samples] * cumulative[-1])

        name_count = len(scores.tables[slot])
        extensions, prefix_of = np.unique(prefix_of * name_count + drawn, return_inverse=True)
        prefixes = prefixes[extensions // name_count]
        prefixes[:, slot] = extensions % name_count
    return prefixes[prefix_of]


def _cumulative_weights(scores: Scores, slot: int, prefixes: Integers, is_last: bool) -> Iterator[np.ndarray]:
    """Yield for each prefix the running total of the weights of the names in a slot."""
    for chunk in scores.chunks(torch.tensor(prefixes, device=scores.tables[slot].device)):
        if is_last:
            weights = scores.completions(slot, chunk, scores.rows(chunk))
        else:
            weights = torch.stack([scores.marginal(slot, prefix) for prefix in chunk.tolist()])
        yield from weights.cumsum(1).numpy(force=True)
