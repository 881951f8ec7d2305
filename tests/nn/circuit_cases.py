"""Circuits of every shape and leaf family, with rows to try them on."""

import numpy as np
import oracles

import sumprod as sp
from sumprod import leaves
from sumprod.data.rows import Rows
from sumprod.engine import reference
from sumprod.graph.assembler import Assembler, View

MIXED = [sp.Real("r"), sp.Real("positive"), sp.Count("n"), sp.Discrete("d", ["x", "y", "z"]), sp.Real("binned")]


def any_leaf(rng, variable):
    u = rng.uniform(0.2, 0.8)
    tailed = leaves.Histogram((-np.inf, 0, 1, 3, np.inf), (1.0, 0, 0.5, -2.0))
    if variable.name == "r":
        choices = [sp.Normal(variable, 3 * u, u), sp.Uniform(variable, -u, 4 * u)]
    elif variable.name == "positive":
        choices = [sp.LogNormal(variable, u, u), sp.Gamma(variable, 4 * u, u), sp.Exponential(variable, u)]
    elif variable.name == "n":
        choices = [sp.Poisson(variable, 5 * u), sp.Binomial(variable, 6, u), sp.Binomial(variable, 2, round(u))]
        choices += [sp.NegativeBinomial(variable, 3 * u, u), sp.Uniform(variable, 1, 4)]
        choices += [sp.Histogram(variable, [0, 2, 5], [u, 1 - u])]
    elif variable.name == "binned":
        choices = [sp.Leaf(variable, tailed, oracles.random_weights(rng, 4))]
        choices += [sp.Histogram(variable, [0, 1, 3], [u, 1 - u])]
    else:
        choices = [oracles.discrete_leaf(rng, variable)]
    return choices[rng.integers(len(choices))]


def mixed(seed):
    rng = np.random.default_rng(seed)
    return sp.Circuit(sp.Sum([oracles.random_root(rng, MIXED, any_leaf) for _ in range(2)], [0.4, 0.6]), MIXED)


def tied(normalized=True):
    """Return a circuit with tied blocks and strided views, and if not normalised, constants and a plain sum."""
    rng = np.random.default_rng(0)

    def rows(*shape):
        return np.array([oracles.random_weights(rng, shape[1]) for _ in range(shape[0])]) * (1 if normalized else 7)

    build = Assembler([sp.Discrete("a", 3), sp.Discrete("b", 3), sp.Real("x"), sp.Real("y"), sp.Binary("c")])
    table, bell, matrix = map(build.block, [rng.dirichlet([1] * 3, 4), [[0, 1], [2, 0.5]], rows(4, 4)])
    a, b = (build.dense(build.input(v, leaves.Categorical(), table), matrix) for v in (0, 1))
    x, y = (build.input(v, leaves.Normal(), bell) for v in (2, 3))
    pairs = build.product([View(x, ((2, 1), (2, 0))), View(y, ((2, 0), (2, 1)))])
    left = build.product([a, View(b, ((2, 1), (2, 2))), pairs])
    right = build.product([build.dense(build.product([a, b]), rows(4, 4)), View(pairs, ((4, 0),), 3)])
    both = build.sum([left, right], rows(2, 2), ((2, 0), (2, 1)))
    if not normalized:
        both = build.sum([build.product([both, build.constants([2, 0, 1e-3, 5])]), left], None)
    build.dense(build.product([both, View(build.indicators(4), ((2, 0), (2, 1)))]), rows(1, 4))
    return sp.Circuit.from_graph(*build.finish())


def deep(regions, layer, units=3, states=4, count=6, precision="float64", **options):
    variables = [sp.Discrete(f"v{v}", states) if v != 4 else sp.Real("v4") for v in range(count)]
    return sp.structures.einsum(variables, regions, layer, units, seed=0, precision=precision, **options)


def spliced_mixture(count):
    """Return two far-apart components that meet only at the root, through dense layers with exact zeros."""
    build = Assembler([sp.Real(str(v)) for v in range(2 * count)])
    bells = [build.input(v, leaves.Normal(), [[0, 0.02], [1, 0.02]]) for v in range(2 * count)]
    halves = [build.dense(build.product(part), np.eye(2)) for part in (bells[:count], bells[count:])]
    build.dense(build.product(halves), [[0.5, 0.5]])
    return sp.Circuit.from_graph(*build.finish())


CASES = {
    "sparse": lambda: oracles.random_discrete_case(1)[0],
    "unnormalised": lambda: oracles.random_discrete_case(3)[0],
    **{f"families {seed}": lambda seed=seed: mixed(seed) for seed in range(3)},
    "tied": tied,
    "constants": lambda: tied(normalized=False),
    "cp": lambda: deep("random-tree", "cp", repetitions=2),
    "tucker": lambda: deep("random-tree", "tucker"),
    "poon-domingos": lambda: deep("poon-domingos", "cp-transposed", shape=(2, 3)),
    "one leaf": lambda: sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 0.3)),
}


def some_rows(circuit, count=40, seed=0, spliced=True):
    """Return samples with missing cells. Spliced ones have their columns shuffled, so some may be impossible."""
    rng = np.random.default_rng(seed)
    rows = circuit.sample(count, seed=seed)
    if spliced:
        rows = rows.apply(lambda column: column.iloc[rng.permutation(count)].reset_index(drop=True))
    return rows.mask(rng.random(rows.shape) < 0.25)


def exact_logs(circuit, rows):
    return reference.log_prob(circuit.graph, circuit.parameters, Rows(rows, circuit.schema).cells())
