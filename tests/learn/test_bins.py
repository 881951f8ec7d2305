"""Numeric columns of awkward shapes."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import sumprod as sp

COUNT = 4000
SHAPES = {
    "normal": lambda rng: rng.normal(size=COUNT),
    "skewed": lambda rng: rng.lognormal(0, 1.5, COUNT),
    "zero-inflated": lambda rng: rng.exponential(50, COUNT) * (rng.random(COUNT) < 0.2),
    "zero-inflated counts": lambda rng: rng.integers(1000, 9000, COUNT) * (rng.random(COUNT) < 0.1),
    "capped": lambda rng: np.minimum(rng.normal(10, 2, COUNT), 13),
    "far apart": lambda rng: rng.normal(size=COUNT) + 1000 * rng.integers(2, size=COUNT),
    "long and far apart": lambda rng: rng.normal(size=5 * COUNT) + 1000 * rng.integers(2, size=5 * COUNT),
    "an outlier": lambda rng: np.append(rng.normal(size=COUNT), 1e6),
    "half stars": lambda rng: rng.integers(1, 6, COUNT) / 2,
    "rounding error": lambda rng: rng.integers(10, size=COUNT) / 10 + rng.integers(10, size=COUNT) / 10,
    "tiny": lambda rng: rng.normal(size=COUNT) * 1e-100,
    "far from zero": lambda rng: 1e9 + rng.normal(size=COUNT) * 1e-3,
}


def fitted(shape):
    x = SHAPES[shape](np.random.default_rng(0))
    return x, sp.learn.learnspn(pd.DataFrame({"x": x}))


@pytest.mark.parametrize("shape", SHAPES)
def test_the_model_is_like_the_column(shape):
    x, model = fitted(shape)
    drawn = model.sample(COUNT, seed=0)["x"]
    assert stats.ks_2samp(x, drawn).statistic < 0.07
    assert model.expectation("x") == pytest.approx(x.mean(), abs=0.03 * x.std())
    assert drawn.min() >= 0 or x.min() < 0
    unseen = np.abs(np.concatenate([x, x + x.std() / 7, [0, 100 * x.max()]]))
    assert np.isfinite(model.log_prob(unseen[:, None])).all()


@pytest.mark.parametrize(("shape", "value"), [("zero-inflated", 0), ("zero-inflated counts", 0), ("capped", 13)])
def test_a_heavy_value_keeps_its_share(shape, value):
    x, model = fitted(shape)
    assert model.prob({"x": sp.Interval(value, value)}) == pytest.approx(np.mean(x == value), abs=0.002)


@pytest.mark.parametrize("shape", ["far apart", "long and far apart"])
def test_a_gap_stays_empty(shape):
    assert fitted(shape)[1].prob({"x": sp.Interval(10, 990)}) < 5e-4


def test_smoothing_does_not_leak_into_a_spike():
    rng = np.random.default_rng(0)
    owns = rng.random(COUNT) < 0.3
    model = sp.fit(pd.DataFrame({"owns": owns, "gain": owns * rng.exponential(50, COUNT)}), effort="fast")
    zero = {"gain": sp.Interval(0, 0)}
    assert model.prob(zero, given={"owns": True}) < 0.01 and model.prob(zero, given={"owns": False}) > 0.99


@pytest.mark.parametrize("seed", range(40))
def test_any_few_values_make_a_valid_model(seed):
    rng = np.random.default_rng(seed)
    pool = np.round(rng.normal(size=rng.integers(1, 9)) * 10.0 ** rng.integers(0, 6), rng.integers(0, 3))
    x = rng.choice(np.abs(pool) if seed % 2 else pool, (rng.integers(1, 200), 1))
    model = sp.learn.learnspn(x, kinds={0: "real" if seed % 3 else "integer"})
    assert np.isfinite(model.log_prob(x)).all()
    assert model.prob({0: sp.Interval(high=x.max())}) + model.prob({0: sp.Not(sp.Interval(high=x.max()))}) == (
        pytest.approx(1)
    )
