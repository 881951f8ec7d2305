"""How high true triples rank among the others that differ from them in one slot."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sumprod.arrays import Floats, ranges
from sumprod.nn.knowledge_graphs.scores import Scores, others
from sumprod.nn.knowledge_graphs.triples import OBJECT, SUBJECT


def filtered_ranks(scores: Scores, slot: int, triples: Tensor, known: Tensor) -> Floats:
    """Return each triple's rank from 1, leaving out the others and those `known`. Ties share their mean rank."""
    most = max(map(len, scores.tables))

    def keys(rows: Tensor) -> np.ndarray:
        first, second = others(slot, list(rows.numpy(force=True).T))
        return first * most + second

    known = torch.cat([known, triples])
    order = np.argsort(known_keys := keys(known))
    known_keys, known_names = known_keys[order], known[:, slot].numpy(force=True)[order]
    ranks = []
    for chunk in scores.chunks(triples):
        weights = scores.completions(slot, chunk, scores.rows(chunk)).numpy(force=True)
        places, names = np.arange(len(chunk)), chunk[:, slot].numpy(force=True)
        own = weights[places, names][:, None]
        starts, stops = (np.searchsorted(known_keys, keys(chunk), side) for side in ("left", "right"))
        weights[places.repeat(stops - starts), known_names[ranges(starts, stops - starts)]] = -np.inf
        ranks.append(1 + (np.count_nonzero(weights > own, axis=1) + np.count_nonzero(weights >= own, axis=1)) / 2)
    return np.concatenate(ranks)


def ranking_summary(scores: Scores, triples: Tensor, known: Tensor) -> pd.Series:
    """Return the mean reciprocal rank and the shares of hits, over both the subject and the object of each triple."""
    ranks = np.concatenate([filtered_ranks(scores, slot, triples, known) for slot in (SUBJECT, OBJECT)])
    return pd.Series({"mrr": np.mean(1 / ranks), **{f"hits@{most}": np.mean(ranks <= most) for most in (1, 3, 10)}})
