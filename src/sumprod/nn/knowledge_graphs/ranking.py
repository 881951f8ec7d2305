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
    most_names = max(map(len, scores.tables))

    def questions(rows: Tensor) -> np.ndarray:
        """Return a number for each triple that stands for its other two slots."""
        first, second = others(slot, list(rows.numpy(force=True).T))
        return first * most_names + second

    known = torch.cat([known, triples])
    known_questions = questions(known)
    order = np.argsort(known_questions)
    known_questions = known_questions[order]
    known_answers = known[:, slot].numpy(force=True)[order]

    ranks = []
    for chunk in scores.chunks(triples):
        weights = scores.completions(slot, chunk, scores.rows(chunk)).numpy(force=True)
        rows = np.arange(len(chunk))
        true_weights = weights[rows, chunk[:, slot].numpy(force=True)][:, None]
        # Filter out every true answer to the same question, the triple's own included.
        asked = questions(chunk)
        starts = np.searchsorted(known_questions, asked, "left")
        counts = np.searchsorted(known_questions, asked, "right") - starts
        weights[rows.repeat(counts), known_answers[ranges(starts, counts)]] = -np.inf
        better = np.count_nonzero(weights > true_weights, axis=1)
        no_worse = np.count_nonzero(weights >= true_weights, axis=1)
        ranks.append(1 + (better + no_worse) / 2)
    return np.concatenate(ranks)


def ranking_summary(scores: Scores, triples: Tensor, known: Tensor) -> pd.Series:
    """Return the mean reciprocal rank and the shares of hits, over both the subject and the object of each triple."""
    ranks = np.concatenate([filtered_ranks(scores, slot, triples, known) for slot in (SUBJECT, OBJECT)])
    return pd.Series({"mrr": np.mean(1 / ranks), **{f"hits@{most}": np.mean(ranks <= most) for most in (1, 3, 10)}})
