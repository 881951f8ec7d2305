"""Which entities each relation allows as its subject and as its object."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sumprod.arrays import Flags, Integers
from sumprod.data.variables import Discrete
from sumprod.errors import InputError
from sumprod.nn.knowledge_graphs.triples import OBJECT, RELATION, SUBJECT

Declared = Mapping[Any, tuple[Any, Any]] | Literal["observed"] | None


class Domains(torch.nn.Module):
    """The distinct sets of entities, as rows of `members`, and the `choice` of a set by each side of each relation."""

    members: Tensor  # sets by entities
    choice: Tensor  # the two sides by relations

    def __init__(self, members: Flags, choice: Integers, entities: int, relations: int) -> None:
        super().__init__()
        is_shaped = members.shape[1:] == (entities,) and choice.shape == (2, relations)
        if not (
            is_shaped and members.dtype == bool and members[0].all() and np.isin(choice, range(len(members))).all()
        ):
            raise InputError("The domains do not fit the entities and relations")
        self.register_buffer("members", torch.tensor(members))
        self.register_buffer("choice", torch.tensor(choice, dtype=torch.int64))

    @property
    def are_open(self) -> bool:
        """Whether every triple is well typed. The first set holds all entities, and the others are distinct."""
        return len(self.members) == 1

    def sets_of(self, slot: int, relations: Tensor) -> Tensor:
        """Return the number of the set that each relation allows as its subject, or as its object."""
        return self.choice[int(slot == OBJECT)][relations]

    def allow(self, subjects: Tensor, relations: Tensor, objects: Tensor) -> Tensor:
        """Return whether triples are well typed. The three arguments are broadcast together."""
        fits = self.members[self.sets_of(SUBJECT, relations), subjects]
        return fits & self.members[self.sets_of(OBJECT, relations), objects]

    def groups(self, relations: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield a mask for each slot, for each group of some relations that have the same domains."""
        count = len(self.members)
        pairs = self.choice[0] * count + self.choice[1]
        for pair in pairs[relations].unique().tolist():
            yield self.members[pair // count], relations & (pairs == pair), self.members[pair % count]


def declared_domains(domains: Declared, types: Any, entity: Discrete, relation: Discrete, seen: Integers) -> Domains:
    """Return the domains that a user declares, by entities or by their `types`, or those of the triples `seen`."""
    if types is not None and not isinstance(domains, Mapping):
        raise InputError("`types` needs `domains`, such as {'treats': ('drug', 'disease')}.")
    sets = {np.ones(len(entity.states), bool).tobytes(): 0}
    choice = np.zeros((2, len(relation.states)), np.int64)
    for number, sides in _listed(domains, types, entity, relation, seen):
        for side, places in enumerate(sides):
            if places is not None:
                members = np.bincount(places, minlength=len(entity.states)) > 0
                choice[side, number] = sets.setdefault(members.tobytes(), len(sets))
    members = np.array([np.frombuffer(own, bool) for own in sets])
    return Domains(members, choice, len(entity.states), len(relation.states))


def _listed(
    domains: Declared, types: Any, entity: Discrete, relation: Discrete, seen: Integers
) -> Iterator[tuple[int, list[Any]]]:
    """Yield the number of each constrained relation, with the numbers of its subjects and objects or None for all."""
    if isinstance(domains, str) and domains == "observed":
        for number, own in pd.DataFrame(seen).groupby(RELATION):
            yield number, [own[SUBJECT], own[OBJECT]]
        return
    if not isinstance(domains, Mapping | None):
        raise InputError(f"`domains` maps a relation to (subjects, objects), or is 'observed', not {domains!r}.")
    label, labels = (entity, np.arange(len(entity.states))) if types is None else _typed(types, entity)

    def entities(side: Any, name: Any) -> Integers:
        names = list(side) if isinstance(side, Iterable) and not isinstance(side, str) else [side]
        cells = label.encode(pd.Series(names, dtype=object).to_numpy())
        if not names or np.isnan(cells).any():
            raise InputError(f"A domain of {name!r} is empty or has a gap. None in its place stands for every entity.")
        return np.flatnonzero(np.isin(labels, cells))

    for name, sides in (domains or {}).items():
        if not isinstance(sides, tuple | list) or len(sides) != 2:
            raise InputError(f"The domains of {name!r} must be a pair (subjects, objects), not {sides!r}.")
        yield int(relation.encode_one(name)), [None if side is None else entities(side, name) for side in sides]


def _typed(types: Any, entity: Discrete) -> tuple[Discrete, np.ndarray]:
    """Return a variable whose states are the types, and each entity's cell of it."""
    if not isinstance(types, Mapping | pd.Series) or len(known := dict(types.items())) < len(types):
        raise InputError("`types` gives each entity one type, as a dictionary or a Series indexed by entity.")
    own = np.array([known.get(name) for name in entity.states], object)
    if (is_untyped := pd.isna(own)).any():
        raise InputError(f"`types` gives no type for {entity.states[is_untyped.argmax()]!r}.")
    if not all(map(pd.api.types.is_scalar, own)):
        raise InputError("`types` gives each entity one type. For sets that overlap, list entities in `domains`.")
    variable = Discrete("type", pd.unique(own))
    return variable, variable.encode(own)
