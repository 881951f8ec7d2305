"""Region graphs: the ways in which a deep circuit splits its variables, which are numbered from 0."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sumprod.arrays import Integers, Seed, generator
from sumprod.errors import InputError, require_counts
from sumprod.limits import require_few_parts
from sumprod.structures.trees import parents_first

Partition = tuple[int, ...]  # the numbers of regions that share no variable
Shape = Sequence[int]  # of an image: height, width and optionally channels, the last varying fastest


class Region(NamedTuple):
    """A set of variables: either a leaf that treats its `variables` as independent, or the union of each partition."""

    variables: tuple[int, ...] = ()
    partitions: tuple[Partition, ...] = ()


class RegionGraph:
    """Regions, children first, so that the last is the root. Each method adds one and returns its number.

    >>> graph = RegionGraph()
    >>> a, b, c = graph.leaf(0), graph.leaf(1), graph.leaf(2)
    >>> root = graph.split([graph.split([a, b]), c], [a, graph.split([b, c])])
    >>> graph
    <RegionGraph: 6 regions, 4 partitions>
    """

    def __init__(self) -> None:
        self.regions: list[Region] = []

    def __repr__(self) -> str:
        partitions = sum(len(region.partitions) for region in self.regions)
        return f"<RegionGraph: {len(self.regions):,} regions, {partitions:,} partitions>"

    def leaf(self, *variables: int) -> int:
        """Add a region that is not split further."""
        if not variables or not all(isinstance(v, int | np.integer) and v >= 0 for v in variables):
            raise InputError(f"A leaf region needs the numbers of its variables, not {variables!r}.")
        self.regions.append(Region(variables=tuple(map(int, variables))))
        return len(self.regions) - 1

    def split(self, *partitions: Iterable[int]) -> int:
        """Add a region with one or more partitions into earlier regions."""
        if not all(isinstance(parts, Iterable) for parts in partitions):
            raise InputError(f"Each partition is a list of regions, as in split([a, b]), not {partitions!r}.")
        listed = tuple(map(tuple, partitions))
        known = range(len(self.regions))
        if not listed or not all(parts and all(part in known for part in parts) for parts in listed):
            raise InputError(f"A region needs partitions that list earlier regions, not {listed!r}.")
        self.regions.append(Region(partitions=listed))
        return len(self.regions) - 1

    def joined(self, parts: Sequence[int]) -> int:
        """Return the region that some parts make up, which is new unless there is only one."""
        return parts[0] if len(parts) == 1 else self.split(parts)


def random_tree(count: int, repetitions: int = 1, depth: int | None = None, seed: Seed = 0) -> RegionGraph:
    """Halve the variables at random, to single ones or `depth` times. The root has a partition for each repetition."""
    require_counts(count=count, repetitions=repetitions, depth=1 if depth is None else depth)
    require_few_parts(2 * count * repetitions)
    rng = generator(seed)
    graph = RegionGraph()

    def halves(variables: Integers, levels: int) -> list[int]:  # the recursion is at most log2(count) deep
        parts = [part for part in np.array_split(variables, 2) if len(part)]
        return [
            graph.leaf(*sorted(part)) if levels == 1 or len(part) == 1 else graph.split(halves(part, levels - 1))
            for part in parts
        ]

    graph.split(*[halves(rng.permutation(count), depth or count) for _ in range(repetitions)])
    return graph


def chain(count: int) -> RegionGraph:
    """Split off one variable after another, as a hidden Markov model does."""
    require_counts(count=count)
    require_few_parts(2 * count)
    return latent_trees([range(-1, count - 1)])


def latent_trees(trees: Iterable[Sequence[int] | Integers]) -> RegionGraph:
    """Split each variable from the subtrees below it. A tree lists each variable's parent, with -1 for its root."""
    graph = RegionGraph()
    root_partitions = []
    for parents in trees:
        order, children = parents_first(parents)
        if len(children[-1]) != 1 or len(order) != len(parents):
            raise InputError("The parents do not form a tree: it needs one root, with parent -1, above all the others.")
        subtrees: dict[int, int] = {}  # the region of each variable with all below it
        for variable in reversed(order):
            parts = [graph.leaf(variable), *(subtrees[child] for child in children[variable])]
            if variable == order[0]:
                root_partitions.append(parts)
            else:
                subtrees[variable] = graph.split(parts)
    graph.split(*root_partitions)
    return graph


def quad_tree(shape: Shape) -> RegionGraph:
    """Join the pixels of an image in squares of two by two, and those squares likewise."""
    return _pyramid(shape, both_ways=False)


def quad_graph(shape: Shape) -> RegionGraph:
    """Like `quad_tree`, but each square has two partitions: into its two rows, and into its two columns."""
    return _pyramid(shape, both_ways=True)


def poon_domingos(shape: Shape, step: int | None = None) -> RegionGraph:
    """Cut each rectangle of an image in two at every multiple of `step` pixels, by default a quarter of the image.

    This is the architecture of Poon and Domingos (2011). It is not structured decomposable.
    """
    pixels = pixel_numbers(shape)
    if step is None:
        step = math.ceil(max(pixels.shape[:2]) / 4)
    require_counts(step=step)
    rows, columns = (math.ceil(side / step) for side in pixels.shape[:2])  # of patches
    require_few_parts(rows * (rows + 1) * columns * (columns + 1) * (rows + columns - 2) // 6)
    graph = RegionGraph()
    rectangles: dict[tuple[int, int, int, int], int] = {}  # the region at each top, left, height and width
    for height, width in itertools.product(range(1, rows + 1), range(1, columns + 1)):
        for top, left in itertools.product(range(rows - height + 1), range(columns - width + 1)):
            horizontal_cuts = [
                (rectangles[top, left, cut, width], rectangles[top + cut, left, height - cut, width])
                for cut in range(1, height)
            ]
            vertical_cuts = [
                (rectangles[top, left, height, cut], rectangles[top, left + cut, height, width - cut])
                for cut in range(1, width)
            ]
            if horizontal_cuts or vertical_cuts:
                region = graph.split(*horizontal_cuts, *vertical_cuts)
            else:
                patch = pixels[top * step : (top + 1) * step, left * step : (left + 1) * step]
                region = graph.leaf(*patch.ravel())
            rectangles[top, left, height, width] = region
    return graph


def pixel_numbers(shape: Shape) -> Integers:
    """Return the numbers of the variables of an image, as height by width by channels."""
    if np.ndim(shape) != 1 or len(shape) not in (2, 3):
        raise InputError(f"The shape of an image is (height, width) or (height, width, channels), not {shape!r}.")
    height, width = shape[:2]
    channels = shape[2] if len(shape) == 3 else 1
    require_counts(height=height, width=width, channels=channels)
    require_few_parts(2 * height * width * channels)
    return np.arange(height * width * channels).reshape(height, width, channels)


def _pyramid(shape: Shape, both_ways: bool) -> RegionGraph:
    """Join a grid of regions in squares of two by two, until one region is left."""
    graph = RegionGraph()

    def square(block: Integers) -> int:
        if both_ways and block.shape == (2, 2):
            by_rows = [graph.split(row) for row in block.tolist()]
            by_columns = [graph.split(column) for column in block.T.tolist()]
            return graph.split(by_rows, by_columns)
        return graph.joined(block.ravel().tolist())

    grid = np.array([[graph.leaf(*pixel) for pixel in row] for row in pixel_numbers(shape)])
    while grid.size > 1:
        tops = range(0, grid.shape[0], 2)
        lefts = range(0, grid.shape[1], 2)
        grid = np.array([[square(grid[top : top + 2, left : left + 2]) for left in lefts] for top in tops])
    return graph
