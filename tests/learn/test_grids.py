"""Columns that are discrete on their values: every question agrees with the others, and with counting in the table."""

import numpy as np
import pandas as pd
import pytest

import sumprod as sp
from sumprod.data.grids import Listed, Steps

RNG = np.random.default_rng(0)
COUNT = 1200
COLUMNS = {
    "tenths": RNG.lognormal(0, 0.3, COUNT).round(1),
    "float32": RNG.normal(5, 0.5, COUNT).round(1).astype(np.float32),
    "grams": 25 * RNG.integers(100, 130, COUNT) + 5,
    "half stars": RNG.integers(2, 11, COUNT) / 2,
    "prices": RNG.choice([4.99, 9.99, 24.5, 99.0], COUNT),
    "codes": RNG.choice([1, 2, 3, 77, 99], COUNT, p=[0.3, 0.3, 0.3, 0.05, 0.05]),
}
CALENDARS = {
    "hours": pd.date_range("2022-01-01", periods=900, freq="h"),
    "Mondays": pd.date_range("2018-01-01", periods=100, freq="W-MON"),
    "month ends": pd.date_range("2010-01-31", periods=90, freq="ME"),
    "quarters": pd.date_range("2000-01-01", periods=60, freq="QS"),
    "working days": pd.date_range("2020-01-01", periods=400, freq="B"),
    "local midnights": pd.date_range("2020-01-01", periods=400, freq="D", tz="Europe/Paris"),
}


@pytest.fixture(scope="module", params=["auto", "learnspn"])
def model(request):
    return sp.fit(pd.DataFrame(COLUMNS), method=request.param, effort="fast")


@pytest.mark.parametrize("name", COLUMNS)
def test_all_questions_agree_on_a_grid(model, name):
    column = COLUMNS[name]
    value = np.sort(column)[COUNT // 2]
    above, from_value = (model.prob({name: sp.Interval(low=value, include_low=closed)}) for closed in (False, True))
    assert [above, from_value] == pytest.approx([np.mean(column > value), np.mean(column >= value)], abs=0.02)
    assert model.prob({name: value}) == pytest.approx(from_value - above)
    assert model.cdf(name, value) == pytest.approx(1 - above)
    assert model.quantile(name, 1 - (above + from_value) / 2) == pytest.approx(value)

    drawn = model.sample(20_000, seed=0)[name].to_numpy(column.dtype)
    assert np.mean(drawn == value) == pytest.approx(from_value - above, abs=0.01)
    assert np.isin(drawn, column).mean() > 0.99
    assert model.expectation(name) == pytest.approx(drawn.mean(), abs=0.03 * float(drawn.std()))
    assert model.variance(name) == pytest.approx(float(drawn.var()), rel=0.1)
    assert model.expectation(name, pd.DataFrame({name: [None, value]})) == pytest.approx(
        [model.expectation(name), value]
    )
    assert model.impute(pd.DataFrame({name: [np.nan]}))[name].to_numpy(column.dtype)[0] in column


def test_moments_on_a_list_equal_enumeration(model):
    prices = np.array([4.99, 9.99, 24.5, 99.0])
    codes = np.array([1, 2, 3, 77, 99])
    joint = np.array([[model.prob({"prices": price, "codes": code}) for code in codes] for price in prices])
    deviations = prices - prices @ joint.sum(axis=1)
    assert joint.sum() == pytest.approx(1)
    assert model.variance("prices") == pytest.approx(deviations**2 @ joint.sum(axis=1))
    assert model.covariance("prices", "codes") == pytest.approx(deviations @ joint @ codes)


def test_evidence_between_two_values_counts_as_the_nearer(model):
    assert model.prob({"tenths": 1.23}) == model.prob({"tenths": 1.2}) == model.prob({"tenths": 0.4 * 3})
    assert model.prob({"prices": 20}) == model.prob({"prices": 24.5})
    assert model.prob({"tenths": sp.Interval(1.21, 1.29)}) == 0
    assert model.prob({"prices": 5000}) == 0


def test_a_missing_code_is_not_dragged_along_by_77_and_99(model):
    assert model.impute(pd.DataFrame({"codes": [np.nan]})).codes[0] == 2


def test_a_grid_survives_saving(model, tmp_path):
    model.save(tmp_path / "model.spc")
    loaded = sp.load(tmp_path / "model.spc")
    assert loaded.schema.variable("grams").grid == Steps(25, 5)
    assert loaded.schema.variable("prices").grid == Listed((4.99, 9.99, 24.5, 99.0))


@pytest.mark.parametrize("name", CALENDARS)
def test_dates_stay_on_their_calendar(name):
    calendar = CALENDARS[name]
    dates = pd.Series(calendar[np.random.default_rng(0).integers(len(calendar), size=800)], name="when")
    model = sp.fit(dates, method="independent")
    drawn = model.sample(20_000, seed=0)["when"]
    assert drawn[drawn.between(calendar[0], calendar[-1])].isin(calendar).all()
    assert abs(model.expectation("when") - drawn.mean()) < 0.03 * drawn.std()


@pytest.mark.parametrize("values", [1e7 + RNG.normal(0, 0.05, 200), RNG.normal(size=200), RNG.random(200) * 1e-12])
def test_unrounded_numbers_get_no_grid(values):
    assert sp.fit(values[:, None], method="independent").variables[0].grid is None


def test_a_few_finer_values_or_printed_float32_do_not_hide_the_step():
    rng = np.random.default_rng(0)
    tenths = rng.normal(10, 1, 500).round(1)
    averaged = np.append(tenths[3:], [9.533333333333333, 10.05, 11.066666666666666])
    printed = np.nextafter(tenths.astype(np.float32).astype(float), np.inf)
    two_scales = np.append(rng.integers(1000, 9000, 490), rng.uniform(0.1, 0.4, 10).round(2))
    model = sp.fit(np.column_stack([averaged, printed, two_scales]), method="independent")
    assert [variable.grid for variable in model.variables] == [Steps(0.1), Steps(0.1), Steps(0.01)]


def test_kinds_set_or_remove_the_grid():
    table = pd.DataFrame(dict.fromkeys("abc", COLUMNS["tenths"]))
    model = sp.fit(table, method="independent", kinds={"a": "real", "b": sp.Real("b"), "c": sp.Real("c", step=0.05)})
    assert [variable.grid for variable in model.variables] == [None, None, Steps(0.05)]


def test_a_sentinel_does_not_round_tiny_values_to_zero():
    values = np.append(np.random.default_rng(0).uniform(1e-6, 2e-5, 100), [1e9] * 10)
    model = sp.fit(pd.DataFrame({"level": values}), method="independent")
    assert model.quantile("level", 0.45) == pytest.approx(np.quantile(values, 0.45), rel=0.3)
