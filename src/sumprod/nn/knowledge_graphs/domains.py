"""Domain constraints: which entities each relation allows as its subject and as its object."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from sumprod.arrays import Flags, Integers
from sumprod.data.variables import Discrete
from sumprod.errors import InputError
from sumprod.nn.constants import ModuleWithConstants
from sumprod.nn.knowledge_graphs.triples import OBJECT, RELATION, SUBJECT

Declared = Mapping[Any, tuple[Any, Any]] | Literal["observed"] | None
_Constrained = tuple[int, list[Integers | None]]  # a relation, and its subjects and its objects or None for all


class Domains(ModuleWithConstants):
    """The distinct sets of entities, as rows of `members`, and the `choice` of a set by each side of each relation.

    The first set holds all entities. A triple is *well typed* if its subject and its object are in their sets.
    """

    members: Tensor  # sets by entities
    choice: Tensor  # the two sides by relations

    def __init__(self, members: Flags, choice: Integers, entities: int, relations: int) -> None:
        super().__init__()
        is_shaped = members.shape[1:] == (entities,) and members.dtype == bool and choice.shape == (2, relations)
        if not (is_shaped and members[0].all() and np.isin(choice, range(len(members))).all()):
            raise InputError("The domains do not fit the entities and relations")
        self.register_constant("members", torch.tensor(members), saved=True)
        self.register_constant("choice", torch.tensor(choice, dtype=torch.int64), saved=True)

    @property
    def are_open(self) -> bool:
        """Whether every triple is well typed."""
        return len(self.members) == 1

    def sets_of(self, slot: int, relations: Tensor) -> Tensor:
        """Return the number of the set that each relation allows as its subject, or as its object."""
        return self.choice[int(slot == OBJECT)][relations]

    def allow(self, subjects: Tensor, relations: Tensor, objects: Tensor) -> Tensor:
        """Return whether triples are well typed. The three arguments are broadcast together."""
        subject_fits = self.members[self.sets_of(SUBJECT, relations), subjects]
        object_fits = self.members[self.sets_of(OBJECT, relations), objects]
        return subject_fits & object_fits

    def groups(self, relations: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Split a mask of relations into those with the same domains, and yield for each group a mask for each slot."""
        set_count = len(self.members)
        pairs = self.choice[0] * set_count + self.choice[1]
        for pair in pairs[relations].unique().tolist():
            subject_set, object_set = divmod(pair, set_count)
            yield self.members[subject_set], relations & (pairs == pair), self.members[object_set]


def declared_domains(domains: Declared, types: Any, entity: Discrete, relation: Discrete, seen: Integers) -> Domains:
    """Return the domains that a user declares, by entities or by their `types`, or those of the triples `seen`."""
    if types is not None and not isinstance(domains, Mapping):
        raise InputError("`types` needs `domains`, such as {'treats': ('drug', 'disease')}.")
    if isinstance(domains, str) and domains == "observed":
        constrained = _observed(seen)
    elif isinstance(domains, Mapping | None):
        constrained = _listed(domains or {}, types, entity, relation)
    else:
        raise InputError(f"`domains` maps a relation to (subjects, objects), or is 'observed', not {domains!r}.")

    entity_count = len(entity.states)
    set_numbers = {np.ones(entity_count, bool).tobytes(): 0}
    choice = np.zeros((2, len(relation.states)), np.int64)
    for relation_number, sides in constrained:
        for side, entities in enumerate(sides):
            if entities is not None:
                is_member = np.bincount(entities, minlength=entity_count) > 0
                choice[side, relation_number] = set_numbers.setdefault(is_member.tobytes(), len(set_numbers))
    members = np.array([np.frombuffer(mask, bool) for mask in set_numbers])
    return Domains(members, choice, entity_count, len(relation.states))


def _observed(seen: Integers) -> Iterator[_Constrained]:
    for relation, triples in pd.DataFrame(seen).groupby(RELATION):
        yield relation, [triples[SUBJECT].to_numpy(), triples[OBJECT].to_numpy()]


def _listed(domains: Mapping[Any, Any], types: Any, entity: Discrete, relation: Discrete) -> Iterator[_Constrained]:
    """Yield each relation with the entities that may be its subjects and its objects, where None is all."""
    # Without types, each entity is a type of its own.
    type_variable, entity_types = (entity, np.arange(len(entity.states))) if types is None else _typed(types, entity)

    def entities(side: Any, relation_name: Any) -> Integers:
        names = list(side) if isinstance(side, Iterable) and not isinstance(side, str) else [side]
        allowed_types = type_variable.encode(pd.Series(names, dtype=object).to_numpy())
        if not names or np.isnan(allowed_types).any():
            raise InputError(
                f"A domain of {relation_name!r} is empty or has a gap. None in its place stands for every entity."
            )
        return np.flatnonzero(np.isin(entity_types, allowed_types))

    for name, sides in domains.items():
        if not isinstance(sides, tuple | list) or len(sides) != 2:
            raise InputError(f"The domains of {name!r} must be a pair (subjects, objects), not {sides!r}.")
        yield int(relation.encode_one(name)), [None if side is None else entities(side, name) for side in sides]


def _typed(types: Any, entity: Discrete) -> tuple[Discrete, np.ndarray]:
    """Return a variable whose states are the types, and the position of each entity's type among them."""
    if not isinstance(types, Mapping | pd.Series) or len(set(types.keys())) < len(types):
        raise InputError("`types` gives each entity one type, as a dictionary or a Series indexed by entity.")
    type_of = dict(types.items())
    entity_types = np.array([type_of.get(name) for name in entity.states], object)
    is_untyped = pd.isna(entity_types)
    if is_untyped.any():
        raise InputError(f"`types` gives no type for {entity.states[is_untyped.argmax()]!r}.")
    if not all(map(pd.api.types.is_scalar, entity_types)):
        raise InputError("`types` gives each entity one type. For sets that overlap, list entities in `domains`.")
    variable = Discrete("type", pd.unique(entity_types))
    return variable, variable.encode(entity_types)
