"""What training maximises, as a module that `train` takes."""

import numpy as np
import torch
from torch import Tensor

from sumprod.arrays import generator
from sumprod.errors import InputError
from sumprod.nn.knowledge_graphs.embeddings import Embeddings, require_choice


class Objective(torch.nn.Module):
    """The penalised likelihood or pseudo-likelihood of triples, under a model that lacks a share of its components."""

    def __init__(self, embeddings: Embeddings, name: str, penalty: float, dropout: float, seed: int) -> None:
        super().__init__()
        require_choice("objective", name, ("pseudo-likelihood", "likelihood"))
        if not (isinstance(penalty, int | float | np.number) and 0 <= penalty < torch.inf):
            raise InputError(f"penalty must be a number from 0 up, not {penalty!r}.")
        if not (isinstance(dropout, int | float | np.number) and 0 <= dropout < 1):
            raise InputError(f"dropout must be a number from 0 to below 1, not {dropout!r}.")
        self.embeddings, self.is_pseudo, self.penalty = embeddings, name == "pseudo-likelihood", penalty
        self.dropped, self.rng = int(dropout * embeddings.rank), generator(seed)

    def encode(self, triples: Tensor) -> Tensor:
        """Return the triples, which are already numbers."""
        return triples

    def forward(self, triples: Tensor) -> Tensor:
        """Return the objective of each triple, or NaN where a weight overflows."""
        rank, dropout = self.embeddings.rank, None
        if self.dropped:
            dropout = torch.from_numpy((self.rng.permutation(rank) >= self.dropped) * rank / (rank - self.dropped))
        gains = self.embeddings.scores(dropout=dropout).objective(triples, self.is_pseudo, self.penalty)
        return gains.masked_fill(gains.isinf(), torch.nan)
