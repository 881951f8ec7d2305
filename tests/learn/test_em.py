"""EM against the enumeration of a circuit's induced trees, and the behaviour of its loop."""

import itertools
import math
import tracemalloc
import weakref
from collections import defaultdict

import numpy as np
import pytest
from oracles import discrete_leaf, random_root
from scipy import optimize, stats

import sumprod as sp
from sumprod.engine.counts import Counts
from sumprod.graph.from_nodes import children_first
from sumprod.learn import em
from sumprod.learn.parameters.loop import Schedule
from sumprod.learn.parameters.m_step import reestimated, updated_parameters
from sumprod.learn.training import Sample

X, Y = sp.Binary("x"), sp.Binary("y")
VARIABLES = [sp.Binary("a"), sp.Discrete("b", 3), sp.Discrete("c", 13)]


def induced_trees(node, row):
    """Return the value of each induced tree at a row, with the entries of parameter arrays that it uses."""
    if isinstance(node, sp.Leaf):
        state = row[node.variable]
        states = range(len(node.variable.states)) if np.isnan(state) else [int(state)]  # a gap is one more latent
        if isinstance(node, sp.Indicator):
            return [(1.0, [])] * (node.family.first in states)
        return [(node.parameters[state], [(id(node.parameters), state)]) for state in states]
    below = [induced_trees(child, row) for child in node.children]
    if isinstance(node, sp.Product):
        return [
            (math.prod(value for value, _ in trees), [entry for _, used in trees for entry in used])
            for trees in itertools.product(*below)
        ]
    weights = node.parameters
    return [(weights[c] * value, [*used, (id(weights), c)]) for c, trees in enumerate(below) for value, used in trees]


def enumerated_step(root, variables, rows, weights, pseudocount):
    counts = defaultdict(float)
    for row, weight in zip(rows, weights, strict=True):
        trees = induced_trees(root, dict(zip(variables, row, strict=True)))
        total = sum(value for value, _ in trees)
        for value, used in trees:
            for entry in used:
                counts[entry] += weight * value / total
    parts = []
    for key, old in {id(n.parameters): n.parameters for n in children_first(root) if n.parameters is not None}.items():
        seen = np.array([counts[key, entry] for entry in range(len(old))])
        smoothed = seen + pseudocount * (np.ravel(old) > 0)
        parts.append(smoothed / smoothed.sum() if seen.sum() else old)
    return np.concatenate(parts)


def rows_with_gaps(circuit, count, rng):
    rows = circuit.sample(count, seed=rng).to_numpy(float)
    return np.where(rng.random(rows.shape) < 0.25, np.nan, rows)


@pytest.mark.parametrize("seed", range(8))
def test_a_step_matches_enumeration_with_gaps_and_row_weights(seed):
    rng = np.random.default_rng(seed)
    root = random_root(rng, VARIABLES, discrete_leaf)
    circuit, weights, pseudocount = sp.Circuit(root, VARIABLES), rng.random(25) * (rng.random(25) > 0.2), seed % 2 * 0.3
    rows = rows_with_gaps(circuit, 25, rng)
    fitted = em(circuit, rows, epochs=1, pseudocount=pseudocount, weights=weights)
    expected = enumerated_step(root, VARIABLES, rows, weights, pseudocount)
    np.testing.assert_allclose(fitted.parameters, expected, atol=1e-12)


@pytest.mark.parametrize("step", [1.0, 0.3])
def test_the_compiled_and_the_numpy_m_step_keep_zeros_and_unreached_rows(step):
    old = np.array([[0.5, 0.5, 0.0], [0.1, 0.2, 0.7]])
    counts = np.array([[3.0, 0, 0], [0, 0, 0]])
    expected = (1 - step) * old + step * np.array([[0.8, 0.2, 0.0], [0.1, 0.2, 0.7]])
    circuit = sp.Circuit(sp.Product([sp.Categorical(sp.Discrete(f"v{k}", 3), row) for k, row in enumerate(old)]))
    compiled = updated_parameters(circuit.evaluator, Counts(counts.ravel(), []), 1.0, step)
    np.testing.assert_allclose(compiled, expected.ravel())
    np.testing.assert_allclose(reestimated(old, counts, 1.0, step), expected)


def test_the_repeats_of_a_row_fall_on_both_sides_of_a_validation_split():
    fitted = em(sp.Circuit(sp.Bernoulli(X, 0.5)), [[0], [1]], weights=[9000, 1000], validation=0.25)
    assert fitted.prob({"x": 1}) == pytest.approx(0.1, abs=0.01)


def test_tied_sums_and_tables_pool_their_counts():
    low, high = sp.Bernoulli(X, 0.2), sp.Bernoulli(X, 0.7)
    mixture = sp.Sum([low, high], [0.4, 0.6])
    root = sp.Product([mixture, mixture.tied([high.tied(Y), low.tied(Y)])])
    rows = [[0, 1], [1, 1], [1, np.nan], [0, 0], [1, 0]]
    fitted = em(sp.Circuit(root, [X, Y]), rows, epochs=1, pseudocount=0)
    np.testing.assert_allclose(fitted.parameters, enumerated_step(root, [X, Y], rows, np.ones(5), 0))


REAL, COUNT = sp.Real("v"), sp.Count("v")
FAMILIES = {  # a leaf, its log-density by SciPy, and the parameters of two components
    "normal": (lambda m, s: sp.Normal(REAL, m, s), lambda x, m, s: stats.norm.logpdf(x, m, s), [(1, 1), (4, 2)]),
    "log-normal": (
        lambda m, s: sp.LogNormal(REAL, m, s),
        lambda x, m, s: stats.lognorm.logpdf(x, s, scale=np.exp(m)),
        [(0.5, 0.5), (2, 1)],
    ),
    "exponential": (lambda r: sp.Exponential(REAL, r), lambda x, r: stats.expon.logpdf(x, scale=1 / r), [(1,), (0.2,)]),
    "gamma": (
        lambda a, r: sp.Gamma(REAL, a, r),
        lambda x, a, r: stats.gamma.logpdf(x, a, scale=1 / r),
        [(2, 1), (9, 2)],
    ),
    "poisson": (lambda r: sp.Poisson(COUNT, r), stats.poisson.logpmf, [(1,), (6,)]),
    "binomial": (lambda p: sp.Binomial(COUNT, 10, p), lambda x, p: stats.binom.logpmf(x, 10, p), [(0.2,), (0.7,)]),
    "histogram": (
        lambda p: sp.Histogram(REAL, [0, 1, 3], [p, 1 - p]),
        lambda x, p: np.log(np.where(x < 1, p, (1 - p) / 2)),
        [(0.2,), (0.7,)],
    ),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_each_family_maximises_the_expected_log_likelihood(name):
    leaf, log_density, starts = FAMILIES[name]
    circuit, rng = sp.Circuit(sp.Sum([leaf(*start) for start in starts], [0.4, 0.6])), np.random.default_rng(0)
    rows, weights = rows_with_gaps(circuit, 60, rng), rng.random(60)
    if name == "histogram":  # a table treats gaps as the enumeration above does
        weights[np.isnan(rows[:, 0])] = 0
    x = rows[~np.isnan(rows)]
    shares = np.exp([log_density(x, *start) for start in starts]) * [[0.4], [0.6]]
    shares *= weights[~np.isnan(rows[:, 0])] / shares.sum(axis=0)

    def best(start, own):
        def loss(values):
            with np.errstate(invalid="ignore"):
                return np.nan_to_num(-own @ log_density(x, *values), nan=np.inf)

        return optimize.minimize(loss, start, method="Nelder-Mead", options={"xatol": 1e-8, "fatol": 1e-12}).x

    mixing = (shares.sum(axis=1) + np.array([0.4, 0.6]) * weights[np.isnan(rows[:, 0])].sum()) / weights.sum()
    expected = sp.Circuit(sp.Sum([leaf(*best(*pair)) for pair in zip(starts, shares, strict=True)], mixing))
    fitted = em(circuit, rows, epochs=1, pseudocount=0, weights=weights)
    np.testing.assert_allclose(fitted.parameters, expected.parameters, rtol=1e-5)


def test_a_negative_binomial_climbs_to_the_maximum():
    x, scores = np.random.default_rng(0).negative_binomial(2, 0.3, size=200), []
    start = sp.Circuit(sp.NegativeBinomial(COUNT, 5, 0.5))
    em(start, x[:, None], epochs=200, on_epoch=lambda _, score: scores.append(score))
    bounds = [(0.1, 50), (0.01, 0.99)]
    best = optimize.minimize(lambda values: -stats.nbinom.logpmf(x, *values).mean(), [2, 0.3], bounds=bounds)
    assert (np.diff(scores) > -1e-12).all() and scores[-1] == pytest.approx(-best.fun)


def test_tied_normals_pool_their_statistics():
    leaf, rows = sp.Normal(sp.Real("p"), 0, 1), np.array([[1, 2], [4, np.nan], [8, 5]])
    fitted = em(sp.Circuit(leaf * leaf.tied(sp.Real("q"))), rows, epochs=1)
    np.testing.assert_allclose(fitted.parameters, [np.nanmean(rows), np.nanstd(rows)])


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("layer", ["cp", "cp-transposed", "tucker"])
def test_full_batches_never_lower_the_likelihood(layer, precision):
    variables, rng, scores = [*VARIABLES, sp.Real("r"), sp.Count("n")], np.random.default_rng(0), []
    rows = rows_with_gaps(sp.structures.einsum(variables, units=3, seed=1), 150, rng)
    start = sp.structures.einsum(variables, layer=layer, units=4, repetitions=2, precision=precision)
    fitted = em(start, rows, epochs=40, pseudocount=0, on_epoch=lambda _, score: scores.append(score))
    assert scores[0] == pytest.approx(start.log_prob(rows).mean())
    assert (np.diff([*scores, fitted.log_prob(rows).mean()]) > 0).all()


def test_a_constant_column_stops_at_the_floor():
    fitted = em(sp.Circuit(sp.Normal(REAL, 0, 1)), [[4.0]] * 4, min_std=0.01)
    np.testing.assert_allclose(fitted.log_prob([[4], [4.01]]), [3.68623, 3.18623], atol=1e-5)


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize("value", [1.0, np.nan])
def test_degenerate_columns_give_no_nan(name, value):
    leaf, _, starts = FAMILIES[name]
    fitted = em(sp.Circuit(sp.Sum([leaf(*start) for start in starts], [0.5, 0.5])), [[value]] * 5, 30, pseudocount=0)
    assert np.isfinite(fitted.log_prob([[value]])).all()


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_unit_with_no_flow_keeps_its_weights(batch_size):
    unused = 0.3 * sp.Normal(REAL, 1, 2) + 0.7 * sp.Normal(REAL, 5, 3)
    circuit = sp.Circuit(
        0.5 * sp.Indicator(X, 0) * sp.Normal(REAL, 0, 1) + 0.5 * sp.Indicator(X, 1) * unused, [X, REAL]
    )
    fitted = em(circuit, [[0, 0.1], [0, 0.7], [0, 2.0], [0, 3.0]], batch_size=batch_size)
    assert fitted.prob({"v": 2}, {"x": 1}) == pytest.approx(circuit.prob({"v": 2}, {"x": 1}))


def test_an_impossible_row_is_named_by_its_place_in_the_table():
    circuit, rows = sp.Circuit(sp.Indicator(X, 0) * sp.Bernoulli(Y, 0.5)), [[0, 1]] * 7 + [[1, 1]] * 5
    with pytest.raises(sp.ImpossibleEvidenceError, match="as 5 do; the first is at position 7"):
        em(circuit, rows, batch_size=3, validation=0.25)
    assert em(circuit, rows, pseudocount=0, weights=[1] * 7 + [0] * 5).prob({"y": 1}) == 1


@pytest.fixture
def overfitting():
    """A circuit, rows to train it on that are too few, and rows to judge it by."""
    rows = sp.structures.einsum(VARIABLES, units=2, seed=1).sample(260, seed=0).to_numpy()
    return sp.structures.einsum(VARIABLES, units=5), rows[:60], rows[60:]


def test_early_stopping_returns_the_best_epoch(overfitting):
    (circuit, rows, held_out), scores = overfitting, []
    fitted = em(circuit, rows, 200, validation=held_out, patience=4, on_epoch=lambda _, score: scores.append(score))
    assert len(scores) == np.argmax(scores) + 1 + 4 < 200
    assert fitted.log_prob(held_out).mean() == pytest.approx(max(scores))


def test_step_sizes_pass_through_their_schedule():
    schedule, rng = Schedule(epochs=3, batch_size=4, step_size=(0.8, 0.2, 0.2)), np.random.default_rng(0)
    batches = [batch for epoch in (1, 2, 3) for batch in schedule.batches(10, epoch, rng)]
    np.testing.assert_allclose([size for _, size in batches], [*np.geomspace(0.8, 0.2, 5), *[0.2] * 4])
    assert sorted(np.concatenate([rows for rows, _ in batches[:3]])) == list(range(10))


def test_each_batch_moves_by_its_step_size():
    fitted = em(sp.Circuit(sp.Bernoulli(X, 0.2)), [[1]] * 4, 1, batch_size=2, pseudocount=0, step_size=(0.5, 0.25))
    assert fitted.prob({"x": 0}) == pytest.approx(0.8 * 0.5 * 0.75)


@pytest.mark.parametrize("validation", [None, 0.5])
@pytest.mark.parametrize("stop", [1, 6])
def test_an_interrupted_run_resumes_with_the_same_result(overfitting, tmp_path, stop, validation):
    (circuit, rows, _), whole, resumed = overfitting, [], []
    options = {"epochs": 12, "batch_size": 8, "step_size": (0.6, 0.1), "validation": validation, "patience": 6}
    expected = em(circuit, rows, **options, on_epoch=lambda *report: whole.append(report))

    def interrupt(epoch, _):
        if epoch == stop:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        em(circuit, rows, **options, checkpoint=tmp_path / "run", on_epoch=interrupt)
    for _ in range(2):  # the second call finds the run finished
        fitted = em(circuit, rows, **options, checkpoint=tmp_path / "run", on_epoch=lambda *r: resumed.append(r))
        assert np.array_equal(fitted.parameters, expected.parameters) and resumed == whole[stop:]


def test_a_checkpoint_serves_only_its_own_run(overfitting, tmp_path):
    (circuit, rows, other_rows), path = overfitting, tmp_path / "run"
    em(circuit, rows, 2, checkpoint=path)
    assert np.array_equal(em(circuit, rows, 4, checkpoint=path).parameters, em(circuit, rows, 4).parameters)
    saved = path.read_bytes()
    for change in ({"rows": other_rows[:60]}, {"pseudocount": 1}, {"epochs": 3}, {"circuit": em(circuit, rows, 1)}):
        with pytest.raises(sp.InputError, match="another starting model"):
            em(**{"circuit": circuit, "rows": rows, "epochs": 4, **change}, checkpoint=path)
    assert path.read_bytes() == saved
    path.write_bytes(saved[:-9])
    circuit.save(tmp_path / "model.spc")
    for wrong in (path, tmp_path / "model.spc"):
        with pytest.raises(sp.FileFormatError, match="checkpoint"):
            em(circuit, rows, checkpoint=wrong)


def test_images_stay_bytes_and_learn_what_floats_do():
    pixels = [sp.Discrete(f"p{i}", 256) for i in range(200)]
    images = np.random.default_rng(0).integers(256, size=(100_000, 200), dtype=np.uint8)
    circuit = sp.Circuit(sp.Product([sp.Categorical(pixel, np.full(256, 1 / 256)) for pixel in pixels]))
    em(circuit, images[:9], epochs=1)
    tracemalloc.start()
    fitted = em(circuit, images, epochs=1, pseudocount=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.size * 8 * 0.75
    np.testing.assert_allclose(fitted.marginals()["p7"], np.bincount(images[:, 7]) / len(images))


@pytest.mark.parametrize("cell", [0.5, -1.0, 256.0, np.nan])
def test_a_cell_that_is_no_byte_is_kept_exactly(cell):
    cells = Sample.compact([[3.0], [cell]], sp.Circuit(sp.Normal(REAL, 0, 1)).schema).cells
    np.testing.assert_array_equal(cells, [[3.0, cell]])


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 1.5},
        {"batch_size": 0},
        {"step_size": (0.5, 0)},
        {"step_size": "fast"},
        {"pseudocount": np.nan},
        {"pseudocount": None},
        {"min_std": 0},
        {"min_std": "small"},
        {"validation": 1.0},
        {"seed": -1},
        {"checkpoint": "no/such/folder/run"},
        {"checkpoint": "run", "seed": None},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(sp.InputError):
        em(sp.Circuit(sp.Bernoulli(X, 0.5)), [[0], [1]], **options)


@pytest.mark.parametrize("scale", [1.0, 1e-15])
@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_heavy_row_keeps_its_share_in_batches(precision, scale):
    rows, weights = [[1]] + [[0]] * 1000, scale * np.r_[1000.0, np.ones(1000)]
    start = sp.structures.einsum([X], units=3, precision=precision)
    assert em(start, rows, 5, 100, pseudocount=0, weights=weights).prob({"x": 1}) == pytest.approx(0.5, abs=0.05)


def test_training_frees_the_float32_copy_of_the_start_and_leaves_its_answers_alone():
    start = sp.structures.einsum(VARIABLES, units=3)
    rows = start.sample(20, seed=0)
    before, copy = start.log_prob(rows), weakref.ref(start.evaluator.machine(look_up=True).weights.fast)
    em(start, rows, 2)
    assert copy() is None
    np.testing.assert_array_equal(start.log_prob(rows), before)


def test_each_learner_names_the_other_for_a_model_that_is_not_its_own():
    model = sp.structures.HMM.random(2, 2)
    with pytest.raises(sp.InputError, match="use baum_welch"):
        em(model, [[0, 1]])
    with pytest.raises(sp.InputError, match="use em"):
        sp.learn.baum_welch(model.to_circuit(2), [[0, 1]])
