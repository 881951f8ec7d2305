"""Einsum networks, and the two best-known members of that family."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

from sumprod.arrays import Floats, Seed, generator
from sumprod.circuit import Circuit
from sumprod.data.rows import Rows, Table
from sumprod.data.schema import Name, Schema
from sumprod.data.variables import Variable
from sumprod.errors import InputError, require_choice, require_counts
from sumprod.graph.assembler import Assembler, Block
from sumprod.leaves import Family
from sumprod.limits import require_few_parts, require_room
from sumprod.structures import regions as region_graphs
from sumprod.structures.layers import Layer, add_layers, weight_count
from sumprod.structures.regions import RegionGraph, Shape
from sumprod.structures.starting import default_family, random_leaves, typical_cells
from sumprod.structures.trees import chow_liu_tree

RegionsName = Literal["random-tree", "chow-liu", "chain", "quad-tree", "quad-graph", "poon-domingos"]
Precision = Literal["float32", "float64"]

_MOST_CELLS = 1 << 24  # that the tree and the starting leaves are estimated from


def einsum(
    variables: Iterable[Variable] | Schema,
    regions: RegionsName | RegionGraph = "random-tree",
    layer: Layer = "cp",
    units: int = 32,
    seed: Seed = 0,
    *,
    rows: Table = None,
    repetitions: int = 1,
    depth: int | None = None,
    shape: Shape | None = None,
    target: Name | None = None,
    leaves: Family | Mapping[Any, Family] | None = None,
    tie_leaves: bool = False,
    precision: Precision = "float32",
) -> Circuit:
    """Return an untrained deep circuit with `units` units in each region.

    Random and Chow-Liu trees can have `repetitions`, and random ones a `depth`; image regions need a `shape` unless
    the image is square. `rows` are needed for a Chow-Liu tree, and in any case start the leaves near the data. With a
    discrete `target`, the regions cover the other variables and have one root for each of its states. `leaves` is a
    family for every variable that it fits, or families by name. With `tie_leaves`, variables that differ only in
    name share one set of leaves, which suits pixels.

    >>> import sumprod as sp
    >>> einsum([sp.Discrete(f"pixel{i}", 256) for i in range(16)], "quad-tree", units=8)
    <Circuit: 16 variables, 42 nodes, 34,056 parameters>
    """
    require_choice("layer", layer, get_args(Layer))
    require_choice("precision", precision, get_args(Precision))
    require_counts(units=units, repetitions=repetitions)
    units, rng = int(units), generator(seed)
    schema = variables if isinstance(variables, Schema) else Schema(variables)
    label = None if target is None else schema.find(target)
    covered = [position for position in range(len(schema)) if position != label]
    if not covered:
        raise InputError("A deep circuit needs at least one variable, besides any target.")
    if not (outputs := 1 if label is None else int(schema.state_counts[label])):
        raise InputError(f"The target must be a discrete variable, and {schema.variables[label or 0]!r} is not.")

    cells = _some_cells(rows, schema, rng)
    inside = [schema.variables[position] for position in covered], cells if label is None else cells[covered]
    graph = _region_graph(regions, *inside, repetitions, depth, shape, rng)
    parts = {part for region in graph.regions for partition in region.partitions for part in partition}
    if stray := set(range(len(graph.regions) - 1)) - parts:
        raise InputError(f"Region {min(stray)} is part of no other, and only the last region can be the root.")
    used = [variable for region in graph.regions for variable in region.variables]
    if set(used) != set(range(len(covered))):
        raise InputError(f"The regions must cover the variables numbered 0 to {len(covered) - 1}, and no others.")
    typical = [typical_cells(variable, x) for variable, x in zip(schema.variables, cells, strict=True)]
    families = _families(schema, leaves, typical)
    owners = _leaf_owners(schema, families, covered) if tie_leaves else {}
    sets = set(owners.values()) or [covered[variable] for variable in used]
    sizes = (families[position].size(schema.variables[position]) for position in sets)
    assembler = _Reserved(schema, units * sum(sizes) + weight_count(graph, layer, units, outputs) + outputs)

    def new_leaves(positions: list[int]) -> Block:
        x = np.concatenate([typical[position] for position in positions])
        return assembler.block(random_leaves(rng, schema.variables[positions[0]], families[positions[0]], x, units))

    tied = {owner: new_leaves([v for v in covered if owners[v] == owner]) for owner in sorted(set(owners.values()))}

    def add_leaves(variable: int) -> int:
        position = covered[variable]
        return assembler.input(position, families[position], tied[owners[position]] if tied else new_leaves([position]))

    root = add_layers(assembler, graph, layer, add_leaves, outputs, rng)
    if label is not None:
        assembler.dense(assembler.product([assembler.indicators(label), root]), np.full(outputs, 1 / outputs))
    return Circuit.from_graph(*assembler.finish(), {"precision": precision})


def rat_spn(
    variables: Iterable[Variable] | Schema, depth: int = 2, repetitions: int = 10, units: int = 10, **options: Any
) -> Circuit:
    """Return a random tensorised SPN (Peharz et al. 2019): Tucker layers on several shallow random trees.

    The other options are those of `einsum`.
    """
    return einsum(variables, "random-tree", "tucker", units, depth=depth, repetitions=repetitions, **options)


def hclt(variables: Iterable[Variable] | Schema, rows: Table, units: int = 32, **options: Any) -> Circuit:
    """Return a hidden Chow-Liu tree (Liu and Van den Broeck 2021), which has a latent of `units` states per variable.

    The latents follow the Chow-Liu tree of the rows. The other options are those of `einsum`.
    """
    return einsum(variables, "chow-liu", "cp-transposed", units, rows=rows, **options)


class _Reserved(Assembler):
    """Keeps its blocks in one allocation, which goes back to the system afterwards as many small ones do not."""

    def __init__(self, schema: Schema, parameters: int) -> None:
        require_room(parameters)
        super().__init__(schema)
        self._unused = np.empty(parameters)

    def block(self, matrix: ArrayLike | Block) -> Block:
        if isinstance(matrix, Block):
            return matrix
        own, self._unused = np.split(self._unused, [np.size(matrix)])
        own[:] = np.ravel(matrix)
        return super().block(own.reshape(np.shape(matrix)))


def _some_cells(table: Table, schema: Schema, rng: np.random.Generator) -> Floats:
    """Return the cells of all rows or, from a large table, of a random share of them."""
    if table is None:
        return np.empty((len(schema), 0))
    rows, most = Rows(table, schema), max(_MOST_CELLS // len(schema), 1000)
    if not rows.count:
        raise InputError("The table has no rows to learn from.")
    kept, step = rng.permutation(rows.count) < most, most // 8
    parts = [rows.cells(start, start + step)[:, kept[start : start + step]] for start in range(0, rows.count, step)]
    return np.concatenate(parts, axis=1)


def _families(schema: Schema, leaves: Family | Mapping[Any, Family] | None, typical: list[Floats]) -> list[Family]:
    if isinstance(leaves, Family):
        chosen = {position: leaves for position, variable in enumerate(schema.variables) if leaves.fits(variable)}
        if not chosen:
            raise InputError(f"A {type(leaves).__name__} leaf cannot model any of the variables.")
    elif leaves is None or isinstance(leaves, Mapping):
        chosen = {schema.find(name): family for name, family in (leaves or {}).items()}
    else:
        raise InputError(f"leaves must be a family such as sumprod.leaves.Normal(), or a dictionary, not {leaves!r}.")
    for position, family in chosen.items():
        if not (isinstance(family, Family) and family.fits(schema.variables[position])):
            raise InputError(f"{family!r} is not a leaf family that can model {schema.variables[position]!r}.")
    return [chosen.get(v) or default_family(variable, typical[v]) for v, variable in enumerate(schema.variables)]


def _leaf_owners(schema: Schema, families: list[Family], positions: list[int]) -> dict[int, int]:
    """Return, for each of some variables, the first of them that has the same values and the same leaf family."""
    firsts: dict[tuple[Any, ...], int] = {}
    kinds = ((type(v), *(getattr(v, f.name) for f in dataclasses.fields(v)[1:])) for v in schema.variables)
    keys = list(zip(kinds, families, strict=True))
    return {position: firsts.setdefault(keys[position], position) for position in positions}


def _region_graph(
    regions: RegionsName | RegionGraph,
    variables: Sequence[Variable],
    cells: Floats,
    repetitions: int,
    depth: int | None,
    shape: Shape | None,
    rng: np.random.Generator,
) -> RegionGraph:
    count, rows = cells.shape
    images = {
        "quad-tree": region_graphs.quad_tree,
        "quad-graph": region_graphs.quad_graph,
        "poon-domingos": region_graphs.poon_domingos,
    }
    if not isinstance(regions, RegionGraph):
        require_choice("regions", regions, get_args(RegionsName))
    for option, is_given, users in (
        ("repetitions", repetitions > 1, ["random-tree", "chow-liu"]),
        ("depth", depth is not None, ["random-tree"]),
        ("shape", shape is not None, list(images)),
    ):
        if is_given and regions not in users:
            raise InputError(f"{option} applies only to these regions: {', '.join(users)}.")
    if isinstance(regions, RegionGraph):
        return regions
    if regions == "random-tree":
        return region_graphs.random_tree(count, repetitions, depth, rng)
    if regions == "chain":
        return region_graphs.chain(count)
    if regions == "chow-liu":
        if not rows:
            raise InputError("A Chow-Liu tree needs rows to learn from.")
        require_few_parts(2 * count * repetitions)
        resamples = (cells[:, rng.integers(rows, size=rows)] if again else cells for again in range(repetitions))
        return region_graphs.latent_trees(chow_liu_tree(variables, resample) for resample in resamples)
    shape = (math.isqrt(count),) * 2 if shape is None else shape
    if region_graphs.pixel_numbers(shape).size != count:
        raise InputError(
            f"{count} variables are not an image of shape {shape}; give shape=(height, width[, channels])."
        )
    return images[regions](shape)
