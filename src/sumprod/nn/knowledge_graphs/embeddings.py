"""The parameters of each kind of model, and the tables that they stand for."""

import numpy as np
import torch
from torch import Tensor

from sumprod.errors import require_choice, require_counts
from sumprod.limits import require_room
from sumprod.nn.knowledge_graphs import rings
from sumprod.nn.knowledge_graphs.domains import Domains
from sumprod.nn.knowledge_graphs.scores import NonNegative, Scores, Squared
from sumprod.nn.knowledge_graphs.triples import RELATION


class Embeddings(torch.nn.Module):
    """Parameters for subjects, relations and, in CP, objects. ComplEx reads an object from the table of subjects."""

    def __init__(self, score: str, form: str, rank: int, domains: Domains, rng: np.random.Generator) -> None:
        super().__init__()
        require_choice("score", score, ("complex", "cp"))
        require_choice("form", form, ("squared", "non-negative"))
        require_counts(rank=rank)
        self.score, self.form, self.rank, self.domains = score, form, int(rank), domains
        self.has_rings = (score, form) == ("complex", "non-negative")
        self.pieces = -(-self.rank // rings.COMPONENTS) if self.has_rings else self.rank  # which dropout takes whole
        parts = rings.PLACES if self.has_rings else 2 if score == "complex" else 1
        entities, relations = domains.members.shape[1], domains.choice.shape[1]
        sizes = [entities, relations] if score == "complex" else [entities, relations, entities]
        width = self.pieces * parts
        require_room(sum(sizes) * width + (10 * width**2 if form == "squared" else 0))
        self.tables = torch.nn.ParameterList()
        for slot, size in enumerate(sizes):
            values = rng.standard_normal((size, width), np.float32)
            if form == "squared":
                # ln score² is a barrier at zero, so a quarter of the components start all scores on one side of it.
                # The others tell the entities apart, and start with little say.
                shared = -(-self.rank // 4) * parts
                values *= np.where((np.arange(width) < shared) | (slot == RELATION), 0.1, 0.7)
                values[:, :shared:parts] += 1
            self.tables.append(torch.from_numpy(values))

    def scores(self, dtype: torch.dtype | None = None, dropout: Tensor | None = None) -> Scores:
        """Return the model that the parameters stand for, with each piece of the rank times `dropout`."""
        tables = [table.to(dtype) for table in self.tables]
        if self.form == "non-negative":
            tables = [rings.transformed(table.exp()) if self.has_rings else table.exp() for table in tables]
        if dropout is not None:
            own = tables[RELATION]
            tables[RELATION] = own * dropout.to(own).repeat_interleave(own.shape[1] // self.pieces)
        kind = Squared if self.form == "squared" else NonNegative
        return kind([*tables, tables[0]][:3], self.score == "complex", self.domains)
