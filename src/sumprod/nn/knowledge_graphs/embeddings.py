"""The parameters of each kind of model, and the tables that they stand for."""

import math

import numpy as np
import torch
from torch import Tensor

from sumprod.errors import require_choice, require_counts
from sumprod.limits import require_room
from sumprod.nn.knowledge_graphs import rings
from sumprod.nn.knowledge_graphs.domains import Domains
from sumprod.nn.knowledge_graphs.scores import NonNegative, Scores, Squared
from sumprod.nn.knowledge_graphs.triples import RELATION, SUBJECT

# The standard deviations of a squared model's starting values, chosen by hand.
_SHARED_SPREAD = 0.1
_DISTINCT_SPREAD = 0.7


class Embeddings(torch.nn.Module):
    """Parameters for subjects, relations and, in CP, objects. ComplEx reads an object from the table of subjects.

    A row is made of *pieces*, which dropout takes whole: a real number, a complex one, or a ring of positive numbers.
    """

    def __init__(self, score: str, form: str, rank: int, domains: Domains, rng: np.random.Generator) -> None:
        super().__init__()
        require_choice("score", score, ("complex", "cp"))
        require_choice("form", form, ("squared", "non-negative"))
        require_counts(rank=rank)
        self.score = score
        self.form = form
        self.rank = int(rank)
        self.domains = domains
        self.has_rings = score == "complex" and form == "non-negative"
        if self.has_rings:
            self.pieces = math.ceil(self.rank / rings.COMPONENTS)
            piece_width = rings.PLACES
        else:
            self.pieces = self.rank
            piece_width = 2 if score == "complex" else 1

        entities = domains.members.shape[1]
        relations = domains.choice.shape[1]
        heights = [entities, relations] if score == "complex" else [entities, relations, entities]
        width = self.pieces * piece_width
        room_for_gram_matrices = 10 * width**2 if form == "squared" else 0
        require_room(sum(heights) * width + room_for_gram_matrices)
        self.tables = torch.nn.ParameterList()
        for slot, height in enumerate(heights):
            values = rng.standard_normal((height, width), np.float32)
            if form == "squared":
                # ln score² is a barrier at zero, so a quarter of the components start all scores on one side of it.
                # The others tell the entities apart, and start with little say.
                shared_width = math.ceil(self.rank / 4) * piece_width
                is_shared = np.arange(width) < shared_width
                values *= np.where(is_shared | (slot == RELATION), _SHARED_SPREAD, _DISTINCT_SPREAD)
                values[:, :shared_width:piece_width] += 1  # their real parts
            self.tables.append(torch.from_numpy(values))

    def scores(self, dtype: torch.dtype | None = None, dropout: Tensor | None = None) -> Scores:
        """Return the model that the parameters stand for, with each piece multiplied by its entry of `dropout`."""
        tables = [table.to(dtype) for table in self.tables]
        if self.form == "non-negative":
            tables = [table.exp() for table in tables]
        if self.has_rings:
            tables = [rings.transformed(table) for table in tables]
        if dropout is not None:
            relations = tables[RELATION]
            tables[RELATION] = relations * dropout.to(relations).repeat_interleave(relations.shape[1] // self.pieces)
        is_complex = self.score == "complex"
        if is_complex:
            tables.append(tables[SUBJECT])
        kind = Squared if self.form == "squared" else NonNegative
        return kind(tables, is_complex, self.domains)
