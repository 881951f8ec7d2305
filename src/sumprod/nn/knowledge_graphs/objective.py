"""What training maximises, as a module that `train` takes."""

import torch
from torch import Tensor

from sumprod.arrays import generator
from sumprod.errors import InputError, require_choice, require_number
from sumprod.nn.knowledge_graphs.embeddings import Embeddings


class Objective(torch.nn.Module):
    """The penalised likelihood or pseudo-likelihood of triples, under a model that lacks a share of its components."""

    def __init__(self, embeddings: Embeddings, name: str, penalty: float, dropout: float, seed: int) -> None:
        super().__init__()
        require_choice("objective", name, ("pseudo-likelihood", "likelihood"))
        require_number("penalty", penalty)
        require_number("dropout", dropout)
        if dropout >= 1:
            raise InputError(f"dropout must be a number from 0 to below 1, not {dropout!r}.")
        self.embeddings, self.is_pseudo, self.penalty = embeddings, name == "pseudo-likelihood", penalty
        self.dropped, self.rng = int(dropout * embeddings.pieces), generator(seed)

    def encode(self, triples: Tensor) -> Tensor:
        """Return the triples, which are already numbers."""
        return triples

    def forward(self, triples: Tensor) -> Tensor:
        """Return the objective of each triple, or NaN where a weight overflows."""
        count, dropout = self.embeddings.pieces, None
        if self.dropped:
            dropout = torch.from_numpy((self.rng.permutation(count) >= self.dropped) * count / (count - self.dropped))
        gains = self.embeddings.scores(dropout=dropout).objective(triples, self.is_pseudo, self.penalty)
        return gains.masked_fill(gains.isinf(), torch.nan)
