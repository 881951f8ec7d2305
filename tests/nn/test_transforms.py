"""Transform nodes, against Gaussian algebra and a direct reading of their definition."""

import copy
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from oracles import assert_fits
from scipy import stats

import sumprod as sp
from sumprod.leaves import Spline
from sumprod.nn import Affine, Bijection, Transform, TransformCircuit, Warp

zuko = pytest.importorskip("zuko")
x, y, w, flag = sp.Real("x"), sp.Real("y"), sp.Real("w"), sp.Binary("flag")
A, B = np.array([[1.0, 0.8], [-0.5, 1.5]]), np.array([[0.3, -1.0], [1.2, 0.4]])


def build(root, variables=(x, y, w, flag)):
    return TransformCircuit(root, variables, dtype=torch.float64)


def bells():
    return sp.Normal(x, 0, 1) * sp.Normal(y, 0, 1)


def gaussians():
    """Return nested affine maps around a shared node, and the components of the mixture that they amount to."""
    shared, bins = bells(), [sp.Histogram(w, [0, 1, 3], masses) for masses in ([0.2, 0.8], [0.6, 0.4])]
    first = Transform(shared, Affine([x, y], A, [1, -1]), name="inner") * bins[0] * sp.Bernoulli(flag, 0.9)
    root = Transform(0.3 * first + 0.7 * shared * bins[1] * sp.Bernoulli(flag, 0.2), Affine([x, y], B), name="outer")
    inverses = np.linalg.inv([A @ B, B])
    parts = [stats.multivariate_normal(-m @ b, m @ m.T) for m, b in zip(inverses, ([1, -1], [0, 0]), strict=True)]
    return build(root), parts


def warp(variable, bins, seed):
    bent = Warp(variable, bins, location=0.5, scale=1.2)
    bent.shape.data.normal_(generator=torch.Generator().manual_seed(seed))
    return bent


def separable():
    """Return a root with maps of single variables at several levels, some of which reverse their variable."""
    spline = sp.Leaf(y, Spline(3), [0.2, 1.1, *np.random.default_rng(0).normal(size=8), 0.3, 0.9])
    shared = 0.4 * sp.Normal(x, 1, 2) * spline + 0.6 * sp.Normal(x, -1, 0.5) * sp.Normal(y, 0.4, 1)
    left = Transform(shared, warp(x, 4, 1), Affine(y, [[-0.7]], [0.2])) * sp.Gamma(w, 2, 1) * sp.Bernoulli(flag, 0.3)
    right = shared * Transform(sp.Normal(w, 1, 1), Affine(w, [[-2]], [3])) * sp.Indicator(flag, 1)
    return Transform(Transform(0.5 * left + 0.5 * right, warp(y, 5, 2)), Affine([x, y], np.diag([-1.5, 0.8]), [1, 2]))


def defined_density(node, row):
    """Return a node's value at a dictionary of values, with Jacobians by automatic differentiation."""
    if isinstance(node, sp.Leaf):
        return sp.Circuit(node).prob({node.variable.name: row[node.variable.name]})
    if isinstance(node, Transform):
        row, volume = dict(row), 1.0
        for part in node.maps:
            names = [variable.name for variable in part.variables]
            point = torch.tensor([row[name] for name in names], dtype=torch.float64)
            volume *= abs(torch.autograd.functional.jacobian(lambda p, g=part: g(p[None])[0][0], point).det().item())
            row.update(zip(names, part(point[None])[0][0].tolist(), strict=True))
        return volume * defined_density(node.children[0], row)
    values = [defined_density(child, row) for child in node.children]
    return np.prod(values) if isinstance(node, sp.Product) else node.parameters @ values


def autoregressive():
    torch.manual_seed(0)
    flow = Bijection([y, x], zuko.flows.MaskedAutoregressiveTransform(2, hidden_features=[8]))
    return Transform(separable(), flow)


ROWS = np.array([[0.3, -1.2, 0.5, 1], [1.5, 0.4, 2.0, 0], [-0.7, 2.0, 1.1, 1]])


def test_affine_maps_give_a_gaussian_mixture():
    model, parts = gaussians()
    rest = np.array(
        [[0.3 * 0.2 * 0.9, 0.3 * 0.4 * 0.1, 0.3 * 0.4 * 0.9], [0.7 * 0.6 * 0.2, 0.7 * 0.2 * 0.8, 0.7 * 0.2 * 0.2]]
    )
    densities = np.array([part.pdf(ROWS[:, :2]) for part in parts])
    joint, plane = (rest * densities).sum(axis=0), [0.3, 0.7] @ densities
    assert_allclose(model(ROWS).exp().detach(), joint)
    assert_allclose(model(ROWS * [1, 1, np.nan, np.nan]).exp().detach(), plane)
    assert_allclose(model(ROWS * [np.nan, np.nan, 1, 1]).exp().detach(), rest.sum(axis=0))
    assert_allclose(model(ROWS, given=["x", "y"]).exp().detach(), joint / plane)
    assert model(ROWS[:0]).shape == (0,)
    assert torch.equal(copy.deepcopy(model)(ROWS), model(ROWS))
    assert torch.equal(pickle.loads(pickle.dumps(model))(ROWS), model(ROWS))
    assert torch.equal(torch.compile(model, backend="eager")(ROWS), model(ROWS))


@pytest.mark.parametrize("root", [separable, autoregressive])
def test_density_follows_the_definition(root):
    model = build(node := root())
    expected = [defined_density(node, dict(zip(model.schema.names, row, strict=True))) for row in ROWS]
    assert_allclose(model(ROWS).exp().detach(), expected, rtol=1e-5 if root is autoregressive else 1e-10)


def test_weights_need_not_sum_to_one():
    model = build(Transform(sp.Sum([bells(), bells()], [2, 5], normalized=False), Affine([x, y], A)), [x, y])
    assert_allclose(model(torch.zeros(1, 2)).exp().item(), np.linalg.det(A) / (2 * np.pi))


def test_samples_follow_the_posterior():
    model, parts = gaussians()
    rows = model.sample(np.tile([np.nan, np.nan, 0.5, 1], (6000, 1)), seed=0).numpy()
    edges, direction = np.array([-np.inf, *np.linspace(-3, 3, 9), np.inf]), np.array([1.0, -0.6])
    lines = [stats.norm(part.mean @ direction, np.sqrt(direction @ part.cov @ direction)) for part in parts]
    masses = [0.3 * 0.2 * 0.9, 0.7 * 0.6 * 0.2] @ np.diff([line.cdf(edges) for line in lines])
    assert_fits(np.histogram(rows[:, :2] @ direction, edges)[0], masses / masses.sum())
    assert (rows[:, 2:] == [0.5, 1]).all()
    with pytest.raises(sp.ImpossibleEvidenceError, match="Row 1"):
        model.sample([[np.nan] * 4, [0, 0, 9, 1]])


def test_pushing_down_preserves_the_distribution(tmp_path):
    model = build(separable())
    assert model.tau_decomposability()
    model.to_circuit().save(tmp_path / "pushed.spc")
    circuit, rows = sp.load(tmp_path / "pushed.spc"), model.sample(4000, seed=0).numpy()
    holed = np.where(np.random.default_rng(0).random(rows.shape) < 0.3, np.nan, rows)[:200]
    assert_allclose(circuit.log_prob(holed), model(holed).detach(), atol=1e-9)
    for column, name in enumerate("xyw"):
        assert_fits(np.histogram(rows[:, column], circuit.quantile(name, np.linspace(0, 1, 11)))[0], [0.1] * 10)


def test_a_rotation_above_a_product_is_not_tau_decomposable():
    model = build(Transform(bells() * sp.Normal(w, 0, 1), Affine([x, w, y], [[0, 0, 1], [0, 2, 0], [-1, 0, 0]])), None)
    verdict = model.tau_decomposability()
    assert verdict.holds is False
    assert verdict.reason == (
        "The transform node 4 (over x, y, w) mixes x, y, which the product node 3 (over x, y, w) below it separates."
    )
    assert_allclose(model([[np.nan, np.nan, 0.5]]).exp().item(), 2 * stats.norm.pdf(1))
    with pytest.raises(sp.StructureError, match=r"cannot be pushed down.*transform node 4"):
        model.to_circuit()


def test_an_intractable_marginal_names_the_node():
    model, rows = gaussians()[0], np.array([[0, 0, 1, 1], [0.3, np.nan, 1, 1]])
    for attempt in (lambda: model(rows), lambda: model.sample(rows), lambda: model(rows[:1], given="x")):
        with pytest.raises(sp.StructureError, match=r"y cannot be summed out while x is known.*transform node 'inner'"):
            attempt()


@pytest.mark.parametrize("make", [lambda: gaussians()[0], lambda: build(separable())])
def test_gradients_with_missing_cells(make):
    model, rows = make(), torch.tensor(ROWS * [[np.nan, np.nan, 1, 1], [1, 1, np.nan, 1], [1, 1, 1, np.nan]])
    names, values = zip(*model.named_parameters(), strict=True)

    def logs(*values):
        return torch.func.functional_call(model, dict(zip(names, values, strict=True)), rows)

    assert torch.autograd.gradcheck(logs, values, fast_mode=True)


@pytest.mark.parametrize("unit", [1, 1e4])
def test_training_finds_a_correlation(unit):
    truth = stats.multivariate_normal([unit, -1], [[unit**2, 0.9 * unit], [0.9 * unit, 1]])
    rows, model = truth.rvs(1000, random_state=0), TransformCircuit(Transform(bells(), Affine([x, y], A / [unit, 1])))
    sp.nn.train(model, rows, epochs=40, learning_rate=0.1, validation=None)
    assert abs(model(rows).mean().item() - truth.logpdf(rows).mean()) < 0.02


def doubling(levels):
    node = sp.Normal(x, 0, 1)
    for _ in range(levels):
        node = 0.5 * Transform(node, Affine(x)) + 0.5 * node
    return node


def test_too_many_copies_are_refused(monkeypatch):
    monkeypatch.setattr("sumprod.nn.flows.unfolding.MAX_COPIES", 1000)
    with pytest.raises(sp.LimitError, match="fewer levels"):
        TransformCircuit(doubling(40))


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: sp.Circuit(Transform(bells(), Warp(x))), "TransformCircuit"),
        (lambda: Transform(bells()), "some maps"),
        (lambda: Transform(bells(), Warp(x), Affine([x, y])), "named 'x'"),
        (lambda: Affine([x, y], [[1, 2], [2, 4]]), "no inverse"),
        (lambda: Affine([x, y], [1, 2]), "shape"),
        (lambda: Warp(flag), "variables such as Real"),
        (lambda: Warp(x, scale=0), "above 0"),
        (lambda: Bijection(x, zuko.lazy.UnconditionalTransform(torch.distributions.ExpTransform)), "one to one"),
        (lambda: Bijection([x, y], torch.nn.Linear(2, 2)), "not a Linear"),
        (lambda: Bijection([x, y], zuko.flows.MaskedAutoregressiveTransform(3)), "must take x, y"),
        (lambda: Affine([x, y], np.eye(2)).load_state_dict(Affine([x, y], A).state_dict()), "other zeros"),
        (lambda: TransformCircuit(Transform(bells(), Warp(w))), "not below it"),
        (lambda: TransformCircuit(Transform(sp.Uniform(x, 0, 1), Warp(x))), "smooth leaf"),
        (lambda: TransformCircuit(Transform(sp.Gamma(x, 2, 1), Warp(x))).to_circuit(), "No leaf family"),
        (lambda: gaussians()[0](ROWS, given={"flag": 0}), "names columns"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(sp.InputError, match=message):
        attempt()
