"""Spline leaves under every query, against zuko's transform and quadrature."""

import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from oracles import assert_fits
from scipy import integrate, stats

import sumprod as sp
from sumprod.leaves import Spline

zuko = pytest.importorskip("zuko")
x, y, flag = sp.Real("x"), sp.Real("y"), sp.Binary("flag")


class Oracle:
    """A random spline leaf, whose density comes from automatic differentiation of zuko's map."""

    def __init__(self, bins, roughness, seed=0):
        rng, self.layers, parameters = np.random.default_rng(seed), [], [2.0, 1.5]
        for count in bins:
            shapes = [roughness * rng.standard_normal(size) for size in (count, count, count - 1)]
            location, scale = rng.normal(0, 0.5), rng.uniform(0.7, 1.6)
            spline = zuko.transforms.MonotonicRQSTransform(*map(torch.tensor, shapes), bound=4.0)
            self.layers.append((spline, location, scale))
            parameters += [*np.concatenate(shapes), location, scale]
        self.leaf = sp.Leaf(x, Spline(bins), parameters)
        knots = torch.linspace(-40, 40, 81, dtype=torch.float64)
        for spline, location, scale in reversed(self.layers):
            knots = torch.cat([spline.inv(location + scale * knots), spline.horizontal])
        self.knots = np.sort(2 + 1.5 * knots.numpy())

    def z(self, points):
        z = (points - 2) / 1.5
        for spline, location, scale in self.layers:
            z = (spline(z) - location) / scale
        return z

    def pdf(self, points):
        points = torch.tensor(points, dtype=torch.float64, requires_grad=True)
        (slope,) = torch.autograd.grad((z := self.z(points)).sum(), points)
        return stats.norm.pdf(z.detach()) * slope.numpy()

    def cdf(self, points):
        return stats.norm.cdf(self.z(torch.tensor(points, dtype=torch.float64).clamp(-1e3, 1e3)))

    def integral(self, function, ranges):
        cuts = [np.unique(np.clip(self.knots, low, high)) for low, high in ranges]
        lows, highs = np.concatenate([own[:-1] for own in cuts]), np.concatenate([own[1:] for own in cuts])
        pieces = integrate.tanhsinh(
            lambda t: function(t) * self.pdf(t), lows, highs, atol=1e-14, minlevel=6, maxlevel=6
        )
        return pieces.integral.sum()


SHAPES = {"gentle": ([8], 0.5), "rough": ([5], 3.0), "extreme": ([4], 300.0), "chained": ([3, 6], 1.5)}
CONDITIONS = {
    "none": (sp.Interval(), [(-np.inf, np.inf)]),
    "between": (sp.Interval(1, 4), [(1, 4)]),
    "outside": (sp.Not(sp.Interval(1.5, 3.5)), [(-np.inf, 1.5), (3.5, np.inf)]),
    "tail": (sp.Interval(low=7.5), [(7.5, np.inf)]),
}
every_shape = pytest.mark.parametrize("shape", SHAPES)


@every_shape
def test_density_in_the_engine_in_numpy_and_in_torch(shape):
    oracle, points = Oracle(*SHAPES[shape]), np.linspace(-9.01, 12, 90)
    circuit, expected = sp.Circuit(oracle.leaf), np.log(oracle.pdf(points))
    assert_allclose(circuit.log_prob(points[:, None]), expected, atol=1e-8)
    assert_allclose(circuit.log_prob(points[:, None], {"x": sp.Interval()}), expected, atol=1e-8)
    assert_allclose(sp.nn.CircuitModule(circuit, dtype=torch.float64)(points[:, None]).detach(), expected, atol=1e-8)
    assert circuit.log_prob([[np.nan], [1e300]]).tolist() == [0, -np.inf]


@every_shape
@pytest.mark.parametrize("condition", CONDITIONS)
def test_mass_moments_and_quantiles_within_a_region(shape, condition):
    oracle, (region, ranges) = Oracle(*SHAPES[shape]), CONDITIONS[condition]
    circuit, given = sp.Circuit(oracle.leaf), {"x": region}
    mass = oracle.integral(np.ones_like, ranges)
    mean = oracle.integral(lambda t: t, ranges) / mass
    assert_allclose(circuit.prob(given), mass, rtol=1e-8)
    assert_allclose(circuit.expectation("x", given), mean, rtol=1e-8)
    assert_allclose(circuit.variance("x", given), oracle.integral(lambda t: (t - mean) ** 2, ranges) / mass, rtol=1e-7)
    point = circuit.quantile("x", 0.3, given)
    assert_allclose(oracle.integral(np.ones_like, [(a, min(b, point)) for a, b in ranges]) / mass, 0.3, rtol=1e-7)
    assert_allclose(circuit.cdf("x", point, given), 0.3, rtol=1e-7)


@every_shape
@pytest.mark.parametrize("condition", ["none", "outside"])
def test_samples_follow_the_density(shape, condition):
    oracle, (region, ranges) = Oracle(*SHAPES[shape]), CONDITIONS[condition]
    drawn = sp.Circuit(oracle.leaf).sample(4000, None if condition == "none" else {"x": region}, seed=0)["x"]
    edges = np.array([-np.inf, *np.arange(-4, 8.5, 0.5), np.inf])
    masses = np.diff(oracle.cdf(edges)) * [any(low <= edge < high for low, high in ranges) for edge in edges[:-1]]
    assert_fits(np.histogram(drawn, edges)[0], masses / masses.sum())


@every_shape
@pytest.mark.parametrize(("low", "high"), [(-np.inf, np.inf), (1.0, 4.0), (30.0, np.inf), (-np.inf, -3.0), (2.5, 2.5)])
def test_no_point_is_denser_than_the_mode(shape, low, high):
    oracles = [Oracle(*SHAPES[shape], seed) for seed in range(8)]
    family, parameters = oracles[0].leaf.family, np.array([oracle.leaf.parameters for oracle in oracles]).T
    modes = (
        family.mode(parameters) if high - low == np.inf and low == -high else family.mode_within(low, high, parameters)
    )
    assert (family.log_density(modes, parameters) <= family.log_peak(parameters) + 1e-12).all()
    for oracle, mode in zip(oracles, modes, strict=True):
        grid = np.concatenate([np.linspace(-8, 12, 4001), oracle.knots, mode + np.linspace(-1e-4, 1e-4, 21)])
        assert low <= mode <= high
        assert oracle.pdf([mode])[0] >= oracle.pdf(np.clip(grid, low, high)).max() * (1 - 1e-8)


def mixture():
    first, second = Oracle([4], 1.0, seed=1), Oracle([3, 3], 1.0, seed=2)
    root = 0.3 * first.leaf * sp.Bernoulli(flag, 0.9) * first.leaf.tied(y)
    return sp.Circuit(root + 0.7 * second.leaf * sp.Bernoulli(flag, 0.2) * sp.Normal(y, 1, 2)), first, second


def test_a_mixture_conditions_on_a_spline():
    (circuit, first, second), points = mixture(), np.array([-1.0, 2, 4])
    weights = np.array([0.3 * first.pdf(points), 0.7 * second.pdf(points)])
    weights /= weights.sum(axis=0)
    rows, means = pd.DataFrame({"x": points}), [first.integral(lambda t: t, [(-np.inf, np.inf)]), 1]
    assert_allclose(circuit.posteriors(rows)["flag"][1], [0.9, 0.2] @ weights, rtol=1e-9)
    assert_allclose(circuit.impute(rows)["y"], means @ weights, rtol=1e-8)


def test_the_most_probable_value_within_an_interval_may_be_a_lesser_peak():
    oracle = Oracle([8], 1.5, seed=3)
    circuit, grid = sp.Circuit(oracle.leaf), np.linspace(-6, 10, 16_001)
    top = circuit.most_probable().assignment["x"]
    assert abs(top - grid[oracle.pdf(grid).argmax()]) < 1e-3
    away = grid[np.abs(grid - top) > 1]
    lesser = circuit.most_probable(given={"x": sp.Not(sp.Interval(top - 1, top + 1))}).assignment["x"]
    assert abs(lesser - away[oracle.pdf(away).argmax()]) < 1e-3 < abs(lesser - top) - 1


def test_a_saved_flow_answers_without_torch(tmp_path):
    circuit = mixture()[0]
    circuit.save(tmp_path / "flow.spc")
    questions = "[m.prob({'x': 1.0}), m.cdf('y', 2, {'x': 3.0}), m.variance('x'), float(m.sample(3, seed=0)['x'][2])]"
    program = f"import sys, sumprod; m = sumprod.load(sys.argv[1]); print({questions}, 'torch' in sys.modules)"
    answer = subprocess.check_output([sys.executable, "-c", program, tmp_path / "flow.spc"], text=True)
    assert answer.strip() == f"{eval(questions, {'m': circuit})} False"


def test_gradients_with_missing_cells():
    module = sp.nn.CircuitModule(mixture()[0], dtype=torch.float64)
    rows = torch.tensor([[1.3, 1, np.nan], [np.nan, 0, 2.2], [np.nan] * 3, [40.0, np.nan, -30]], dtype=torch.float64)
    raw = module.raw.detach() + 0.1 * torch.randn(len(module.raw), generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(lambda raw: module(rows, raw=raw), raw.requires_grad_())


def test_straight_splines_change_nothing_and_keep_ties():
    variables = [x, y, flag, sp.Real("z")]
    normal = sp.structures.einsum(variables, units=3, tie_leaves=True, precision="float64")
    rows = normal.sample(20, seed=0)
    for bent, added in ((None, 3 * 13), (["y"], 3 * 15)):
        flow = sp.nn.with_spline_leaves(normal, 4, bent)
        assert len(flow.parameters) == len(normal.parameters) + added
        assert_allclose(flow.log_prob(rows), normal.log_prob(rows), rtol=1e-12)
        assert_allclose(flow.variance("y", {"x": 1.0}), normal.variance("y", {"x": 1.0}), rtol=1e-10)


def test_trained_splines_beat_normal_leaves_and_integrate_to_their_marginals():
    rng = np.random.default_rng(0)
    angles = rng.uniform(0, np.pi, 2000)
    train, test = np.split(np.column_stack([np.cos(angles), np.sin(angles)]) + rng.normal(0, 0.05, (2000, 2)), 2)
    normal = sp.learn.em(sp.structures.einsum([x, y], units=2, rows=train, precision="float64"), train, 50)
    module = sp.nn.CircuitModule(sp.nn.with_spline_leaves(normal))
    sp.nn.train(module, train, epochs=15, learning_rate=0.05)
    flow = module.to_circuit()
    assert flow.log_prob(test).mean() > normal.log_prob(test).mean() + 0.1
    assert_allclose(flow.log_prob(test), module(test).detach(), atol=1e-4)
    grid = np.linspace(-3, 3, 6001)
    joint = np.exp(flow.log_prob(np.array(list(itertools.product([0.3], grid)))))
    assert_allclose(flow.prob({"x": 0.3}), integrate.simpson(joint, x=grid), rtol=1e-4)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: Spline(1), "from 2 to 1,024 bins"),
        (lambda: Spline([4, 2.5]), "from 2 to 1,024 bins"),
        (lambda: sp.Leaf(x, Spline(2), Spline(2).like_normal(0.0, -1.0)), "scales above 0"),
        (lambda: sp.Leaf(sp.Count("n"), Spline(2), Spline(2).like_normal(0.0, 1.0)), "cannot model"),
        (lambda: sp.nn.with_spline_leaves(sp.Circuit(sp.Uniform(x, 0, 1))), "The circuit has no normal leaves"),
        (lambda: sp.nn.with_spline_leaves(mixture()[0], variables="flag"), "flag has no normal leaves"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(sp.InputError, match=message):
        attempt()
