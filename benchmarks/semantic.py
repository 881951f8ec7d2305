"""The semantic layer against independent outputs and semantic loss, on structured labels.

python benchmarks/semantic.py [grid] [sushi] [cellcycle] [derisi] [eisen] [terrain] [sushi-folds] [--validation-only]

All methods get the same network, epochs and learning rates, and the same values of the given variables. Exact match on
the validation rows picks the epoch, the rate, the weight of the semantic loss, the baselines' threshold and the layer's
form. The test rows are then scored once for each method. Consistency is checked here without the library.
"""

import copy
import gzip
import itertools
import sys
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import networkx as nx
import numpy as np
import torch
from scipy import ndimage, sparse
from timing import DATA, print_row

import sumprod as sp

STRUCTURED, HIDDEN, BATCH = DATA / "structured", 128, 64
THRESHOLDS, LOSS_WEIGHTS = (0.5, 0.4, 0.3, 0.2), (0.1, 1.0, 3.0)
FORMS = ({}, {"form": "one-circuit"}, {"replicas": 4})


class Task(NamedTuple):
    constraint: sp.logic.Constraint
    x: np.ndarray
    y: np.ndarray
    splits: list  # the training, validation and test rows
    is_consistent: Callable  # of one row of labels
    given: np.ndarray | None = None  # NaN where a label is to be predicted
    network: Callable | None = None  # that gives a logit for each label; by default, a perceptron and a linear layer
    epochs: int = 30
    rates: tuple = (0.003, 0.01)


def random_splits(count, fold=0):
    rows = np.roll(np.random.default_rng(0).permutation(count), fold * count // 5)
    return np.split(rows, [count * 6 // 10, count * 8 // 10])


def is_path(edges, chosen, ends):
    graph = nx.Graph([edge for edge, is_chosen in zip(edges, chosen, strict=True) if is_chosen])
    return bool(graph) and nx.is_tree(graph) and {node for node, degree in graph.degree if degree != 2} == set(ends)


def grid():
    """Shortest paths in a 4 by 4 grid that lacks some edges. The ends and the lacking edges are given."""
    edges = [(4 * row + column, 4 * row + column + 1) for row in range(4) for column in range(3)]
    edges += [(4 * row + column, 4 * row + column + 4) for column in range(4) for row in range(3)]
    lines = (STRUCTURED / "grid" / "grid4x4.data").read_text().split()
    x, y = np.zeros((2, len(lines), 40))
    for row, line in enumerate(lines):
        removed, ends, path = (np.array(field.split("-"), int) for field in line.split(",")[:3])
        x[row, removed] = x[row, 24 + ends] = y[row, 24 + ends] = y[row, path] = 1
    given = np.where((x == 1) | (np.arange(40) >= 24), y, np.nan)
    files = (STRUCTURED / "grid" / name for name in ("4-grid-all-pairs-sd.sdd", "4-grid-out.vtree.sd"))
    constraint, splits = sp.logic.read_sdd(*files), random_splits(len(x))
    return Task(
        constraint, x, y, splits, lambda row: is_path(edges, row[:24], np.flatnonzero(row[24:])), given, epochs=100
    )


def sushi():
    """The order of four kinds of sushi, from a person's order of the other six."""
    table = np.loadtxt(STRUCTURED / "sushi" / "sushi.soc", int, delimiter=",", skiprows=12)
    rankings = table[:, 1:].repeat(table[:, 0], 0)
    x, y = (
        (rankings[np.isin(rankings, items)].reshape(len(rankings), -1, 1) == items).reshape(len(rankings), -1)
        for items in ([1, 2, 3, 5, 7, 8], [4, 6, 9, 10])
    )

    def is_permutation(row):
        return all((row.reshape(4, 4).sum(axis) == 1).all() for axis in (0, 1))

    constraint = sp.logic.read_sdd(STRUCTURED / "sushi" / "permutation-4.sdd")
    return Task(constraint, x, y, random_splits(len(x)), is_permutation)


def genes(name):
    """The functions of yeast genes, each of which implies its parent."""
    parts = []
    for split in ("train", "valid", "test"):
        text = gzip.decompress((STRUCTURED / "hmc" / f"{name}_FUN.{split}.arff.gz").read_bytes()).decode()
        header, body = text.split("@DATA")
        parts.append([line.replace("?", "nan").split(",") for line in body.split()])
    labels = sorted([*header.split()[-1].split(","), "root"], key=lambda label: (label.count("/"), label))
    parents = [labels.index(label.rpartition("/")[0] or "root") for label in labels]
    rows = list(itertools.chain(*parts))
    x, y = np.array([row[:-1] for row in rows], float), np.zeros((len(rows), len(labels)))
    for own, row in zip(y, rows, strict=True):
        for place in map(labels.index, row[-1].split("@")):
            while not own[place]:
                own[place], place = 1, parents[place]
    splits = np.split(np.arange(len(rows)), np.cumsum([len(part) for part in parts[:2]]))
    x = np.nan_to_num((x - np.nanmean(x[splits[0]], 0)) / np.nanstd(x[splits[0]], 0))
    constraint = sp.logic.read_sdd(STRUCTURED / "hmc" / f"{name}_FUN.sdd")
    return Task(constraint, x, y, splits, lambda row: (row <= row[parents]).all())


class TerrainNetwork(torch.nn.Module):
    """Dilated convolutions that see the whole map, and give a logit for the edges right of and below each cell."""

    def __init__(self, edges, channels=24):
        super().__init__()
        self.places = [144 * (b - a == 12) + a for a, b in edges]
        self.first, self.last = torch.nn.Conv2d(3, channels, 1), torch.nn.Conv2d(channels, 2, 3, padding=1)
        self.middle = torch.nn.ModuleList(torch.nn.Conv2d(channels, channels, 3, 1, d, d) for d in (1, 2, 4, 4, 2, 1))
        self.position = torch.nn.Parameter(torch.zeros(channels, 12, 12))

    def forward(self, maps):
        hidden = (self.first(maps) + self.position).contiguous(memory_format=torch.channels_last)
        for convolution in self.middle:
            hidden = hidden + convolution(hidden.relu())
        return self.last(hidden.relu()).flatten(1)[:, self.places]


def terrain(sizes=(4000, 500, 1000)):
    """The cheapest path between opposite corners of a coloured 12 by 12 map, found by Dijkstra's method.

    The constraint is that the edges form one simple path between those corners, of which at most three edges lead from
    the first m cells in reading order to the rest, for every m. The maps are not filtered: where the cheapest path is
    outside the constraint, the layer cannot learn from the map, and gets it wrong in validation and test.
    """
    rng, count, constraint = np.random.default_rng(0), sum(sizes), sp.logic.grid_paths(12, 12, max_crossings=3)
    heights = ndimage.gaussian_filter(rng.normal(size=(count, 12, 12)), (0, 1, 1), mode="wrap")
    kinds, shade = np.digitize(heights / heights.std(), [-0.8, -0.25, 0.25, 0.8]), rng.uniform(0.8, 1.2, heights.shape)
    costs = (np.array([7.7, 1.2, 0.8, 5.3, 9.2])[kinds] * shade).reshape(count, -1)
    colours = np.array([[0.1, 0.3, 0.9], [0.9, 0.8, 0.4], [0.4, 0.8, 0.2], [0.1, 0.4, 0.1], [0.5, 0.5, 0.5]])
    x = 4 * np.moveaxis(colours[kinds] * shade[..., None], 3, 1) - 2
    cells = [[map(int, cell.split(",")) for cell in name.split("-")] for name in constraint.schema.names]
    edges = [tuple(12 * row + column for row, column in pair) for pair in cells]
    (a, b), places, y = np.transpose(edges), {edge: n for n, edge in enumerate(edges)}, np.zeros((count, len(edges)))
    for own, cost in zip(y, costs, strict=True):
        graph = sparse.csr_matrix((cost[a] + cost[b], (a, b)), (144, 144))
        cell, before = 143, sparse.csgraph.dijkstra(graph, False, 0, return_predecessors=True)[1]
        while cell:
            own[places[min(cell, before[cell]), max(cell, before[cell])]], cell = 1, before[cell]
    splits = np.split(np.arange(count), np.cumsum(sizes[:2]))
    print(f"terrain: {constraint!r} admits {constraint.holds(y).mean():.1%} of the cheapest paths", file=sys.stderr)
    return Task(
        constraint,
        x,
        y,
        splits,
        lambda row: is_path(edges, row, (0, 143)),
        None,
        lambda: TerrainNetwork(edges),
        10,
        (0.005,),
    )


def perceptron(inputs):
    layers = [(torch.nn.Linear(width, HIDDEN), torch.nn.ReLU(), torch.nn.Dropout(0.2)) for width in (inputs, HIDDEN)]
    return torch.nn.Sequential(*itertools.chain(*layers))


class Independent(torch.nn.Module):
    """A sigmoid for each label, with cross-entropy plus some weight times the semantic loss."""

    def __init__(self, task, weight=0, semantic_loss=None):
        super().__init__()
        self.weight, self.semantic_loss = weight, semantic_loss
        head = None if task.network else torch.nn.Linear(HIDDEN, task.y.shape[1])
        self.network = task.network() if task.network else perceptron(task.x.shape[1]).append(head)

    def loss(self, x, y, given):
        logits, is_free = self.network(x), None if given is None else given.isnan().float()
        loss = torch.nn.functional.binary_cross_entropy_with_logits(logits, y, is_free, reduction="sum") / len(y)
        return loss + self.weight * self.semantic_loss(logits, given).mean() if self.weight else loss

    def predictions(self, x, given):
        chances = self.network(x).sigmoid()
        chances = chances if given is None else torch.where(given.isnan(), chances, given)
        return {f"threshold={threshold}": chances > threshold for threshold in THRESHOLDS}


class Layer(sp.nn.SemanticLayer):
    def __init__(self, task, **options):
        features, network = (None, task.network()) if task.network else (HIDDEN, perceptron(task.x.shape[1]))
        super().__init__(task.constraint, features, network, **options)

    def loss(self, x, y, given):
        return self(x, given).loss(y)

    def predictions(self, x, given):
        best = self(x, given).mode(approximate=True)
        self.proved = best.exact.float().mean().item()
        return {"": best.assignment}


def columns(task, rows):
    return [
        None if own is None else torch.tensor(own[rows], dtype=torch.float32) for own in (task.x, task.y, task.given)
    ]


def trained(task, model, rate, rows):
    """Return the best exact match on the validation rows, and the model and the way of predicting that had it."""
    data, (x, y, given), best = columns(task, rows), columns(task, task.splits[1]), (-1,)
    optimizer = torch.optim.Adam([own for own in model.parameters() if own.requires_grad], rate, fused=True)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, task.epochs)
    for _ in range(task.epochs):
        model.train()
        for batch in torch.randperm(len(rows)).split(BATCH):
            optimizer.zero_grad()
            model.loss(*(None if own is None else own[batch] for own in data)).backward()
            optimizer.step()
        schedule.step()
        with torch.no_grad():
            for way, predicted in model.eval().predictions(x, given).items():
                if (score := (predicted == y).all(1).float().mean().item()) > best[0]:
                    best = score, copy.deepcopy(model.state_dict()), way
    model.load_state_dict(best[1])
    return best[0], model, best[2]


def compare(name, task, scores_test):
    """Print a row for each method, and return whether each was right in each test row."""
    loss, rows, results = sp.nn.SemanticLoss(task.constraint), task.splits[0], {}
    methods = {
        "independent outputs": (Independent, [{}], rows),
        "semantic loss": (partial(Independent, semantic_loss=loss), [{"weight": w} for w in LOSS_WEIGHTS], rows),
        "semantic layer": (Layer, FORMS[: 1 if task.network else None], rows[task.constraint.holds(task.y[rows])]),
    }
    for method, (make, choices, own) in methods.items():
        runs = []
        for options, rate in itertools.product(choices, task.rates):
            torch.manual_seed(0)
            began = time.process_time()
            score, model, way = trained(task, make(task, **options), rate, own)
            setting = " ".join([*(f"{key}={value}" for key, value in options.items()), f"rate={rate}", way]).strip()
            runs.append((score, model, way, setting))
            print(f"{name}, {method}, {setting}: {score:.1%}, {time.process_time() - began:.0f} s", file=sys.stderr)
        if scores_test:
            (_, model, way, setting), (x, y, given) = max(runs, key=lambda run: run[0]), columns(task, task.splits[2])
            with torch.no_grad():
                predicted = model.predictions(x, given)[way].float()
            results[method] = (predicted == y).all(1).float().numpy()
            consistent = np.mean(list(map(task.is_consistent, predicted.numpy())))
            proved = f"{100 * model.proved:.0f}" if isinstance(model, Layer) else ""
            print_row(name, method, percent(results[method]), f"{100 * consistent:.1f}", proved, setting)
    return results


def percent(values):
    return f"{100 * values.mean():.1f} ± {100 * values.std() / len(values) ** 0.5:.1f}"


def sushi_folds():
    """Test every row once, since a fifth of them cannot tell the layer from semantic loss."""
    task = sushi()
    folds = [compare(f"sushi, fold {n}", task._replace(splits=random_splits(len(task.x), n)), True) for n in range(5)]
    pooled = {method: np.concatenate([fold[method] for fold in folds]) for method in folds[0]}
    pooled["layer minus loss, paired"] = pooled["semantic layer"] - pooled["semantic loss"]
    for method, values in pooled.items():
        print_row("sushi, all folds", method, percent(values), "", "", "")


if __name__ == "__main__":
    torch.set_num_threads(1)
    tasks = {"grid": grid, "sushi": sushi, "terrain": terrain}
    tasks |= {name: partial(genes, name) for name in ("cellcycle", "derisi", "eisen")}
    print_row("Task", "Method", "Exact match, %", "Consistent, %", "Proved modes, %", "Chosen", header=True)
    for name in [name for name in sys.argv[1:] if not name.startswith("-")] or tasks:
        if name == "sushi-folds":
            sushi_folds()
        else:
            compare(name, tasks[name](), "--validation-only" not in sys.argv)
