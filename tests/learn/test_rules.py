"""Rules that `fit` finds or is told, checked on samples and imputations with pandas."""

import numpy as np
import pandas as pd
import pytest

import sumprod as sp


def fit(table, **options):
    return sp.fit(table, effort="fast", **options)


def texts(model):
    return [note["rule"] for note in model.notes["rules"]]


def with_gaps(table, share=0.25):
    return table.mask(np.random.default_rng(1).random(table.shape) < share)


@pytest.fixture(scope="module")
def stays():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"admitted": pd.Timestamp("2019-01-01") + pd.to_timedelta(rng.integers(0, 1500, 800), "D")})
    table["discharged"] = table.admitted + pd.to_timedelta(rng.integers(0, 10, 800), "D")
    table["sex"] = rng.choice(["female", "male"], 800)
    table["births"] = np.where(table.sex == "female", rng.poisson(1.5, 800), np.nan)
    table["died"] = rng.random(800) < 0.3
    table["cause"] = np.where(table.died, rng.choice(["heart", "cancer"], 800), None)
    table["room"] = rng.uniform(100, 900, 800).round(2)
    table["drugs"] = rng.exponential(200, 800).round(2)
    table["total"] = (table.room + table.drugs).round(2)
    return table


@pytest.fixture(scope="module")
def model(stays):
    return fit(stays)


def test_found_rules_are_reported(model):
    expected = [
        "births applies only if sex == 'female'",
        "cause applies only if died == True",
        "admitted <= discharged",
        "total == room + drugs",
    ]
    assert set(expected) <= set(texts(model))
    assert {note["source"] for note in model.notes["rules"]} == {"found"}


def test_samples_and_imputations_obey_found_rules(model, stays):
    holes = with_gaps(stays)
    for rows in (model.sample(3000, seed=0), model.impute(holes), *model.impute(holes, draws=2, seed=0)):
        assert (rows.discharged >= rows.admitted).all()
        assert np.allclose(rows.total, rows.room + rows.drugs, rtol=0, atol=1e-9) and (rows.drugs >= 0).all()
        assert (rows.births.isna() == (rows.sex == "male")).all()
        assert (rows.cause.notna() == rows.died).all()


def test_a_narrow_band_keeps_its_width(model):
    made = model.sample(3000, seed=0)
    days = (made.discharged - made.admitted).dt.days
    assert days.max() <= 9 and days.mean() == pytest.approx(4.5, abs=0.5)


def test_a_narrow_band_keeps_its_ties_to_other_columns():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"admitted": rng.integers(0, 2000, 600), "severe": rng.random(600) < 0.3})
    table["age"] = rng.integers(20, 90, 600)
    table["discharged"] = table.admitted + rng.poisson(np.where(table.severe, 10, 1) + table.age / 20)
    model = fit(table)

    def mean_stays(rows):
        stays = rows.discharged - rows.admitted
        return [*stays.groupby(rows.severe).mean(), *stays.groupby(rows.age > 55).mean()]

    for rows in (model.sample(5000, seed=0), model.impute(table.assign(discharged=np.nan), draws=1, seed=0)[0]):
        assert mean_stays(rows) == pytest.approx(mean_stays(table), abs=0.7)


def test_a_missing_part_is_the_total_less_the_rest(model, stays):
    assert model.impute(stays.assign(drugs=np.nan)).drugs.to_numpy() == pytest.approx(stays.drugs.to_numpy())
    made = model.sample(200, given={"total": 700.0}, seed=0)
    assert (made.room + made.drugs).to_numpy() == pytest.approx(700)


def test_questions_about_a_column_that_applies_to_some_rows(model, stays):
    assert model.prob({"died": True}, given={"cause": "heart"}) > 0.999
    assert model.prob({"births": sp.Interval(high=1)}) == pytest.approx((stays.births <= 1).mean(), abs=0.01)
    assert model.prob({"cause": sp.Not("heart")}) == pytest.approx((stays.cause == "cancer").mean(), abs=0.01)
    assert model.marginals()["cause"]["(not applicable)"] == pytest.approx(1 - stays.died.mean(), abs=0.01)
    assert model.expectation("births") == pytest.approx(stays.births.mean(), abs=0.02)
    assert model.variance("births") == pytest.approx(stays.births.var(), rel=0.1)
    assert model.covariance("births", "room") == pytest.approx(stays.births.cov(stays.room), abs=15)
    assert model.quantile("births", [0, 0.5]).tolist() == [0, 1]
    by_row = model.expectation("births", pd.DataFrame({"sex": ["female", "male"]}))
    assert by_row[0] == pytest.approx(stays.births.mean(), abs=0.02) and np.isnan(by_row[1])
    with pytest.raises(sp.ImpossibleEvidenceError, match="births does not apply"):
        model.expectation("births", given={"sex": "male"})


def test_a_row_that_breaks_a_found_rule_is_unlikely_but_possible(model, stays):
    row = stays[stays.sex == "male"].head(1)
    usual = model.log_prob(row)[0]
    for broken in (row.assign(births=2), row.assign(discharged=row.admitted - pd.Timedelta(days=400))):
        assert -np.inf < model.log_prob(broken)[0] < usual - 8


def test_rules_survive_saving(model, tmp_path):
    model.save(tmp_path / "model.spc")
    loaded = sp.load(tmp_path / "model.spc")
    assert loaded.schema.rules == model.schema.rules
    assert loaded.sample(50, seed=0).equals(model.sample(50, seed=0))


def test_chance_makes_no_rules():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(np.arange(12) ** 2, 1, (60, 12)).round(1)).add_prefix("x")
    table = table.join(pd.DataFrame(rng.random((60, 20)) < 0.05))
    assert texts(fit(with_gaps(table, 0.4))) == []


@pytest.mark.parametrize("drop_first", [False, True])
def test_dummies_stay_one_hot(drop_first):
    rng = np.random.default_rng(0)
    group = rng.integers(0, 8, 800)
    dummies = pd.get_dummies(group, prefix="g", drop_first=drop_first, dtype=float)
    table = dummies.assign(x=group + rng.normal(0, 0.3, 800))
    model = fit(with_gaps(table, 0.1))
    for rows in (model.sample(2000, seed=0), model.impute(with_gaps(table, 0.5))):
        assert set(rows[dummies.columns].sum(axis=1)) == ({0, 1} if drop_first else {1})
    assert model.expectation("x", given={"g_5": 1}) == pytest.approx(5, abs=0.2)
    assert 0 < model.prob({"g_1": 1, "g_2": 1}) < 1e-6


def test_an_identity_is_found_through_rounding_and_gaps():
    celsius = np.random.default_rng(0).uniform(-10, 35, 200).round(1)
    table = pd.DataFrame({"celsius": celsius, "deg F": (1.8 * celsius + 32).round(1)})
    model = fit(with_gaps(table))
    assert "`deg F` == 1.8 * celsius + 32" in texts(model)
    assert model.impute(pd.DataFrame({"celsius": [21.3]}))["deg F"][0] == 70.3


@pytest.fixture(scope="module")
def people():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"age": rng.integers(0, 90, 300), "share done": rng.beta(2, 1, 300), "a": rng.normal(size=300)}
    )
    table["job"] = np.where(table.age < 16, "none", rng.choice(["none", "clerk", "nurse"], 300))
    table["b"] = table.a + rng.exponential(size=300)
    table["pay"] = np.where(table.job == "none", np.nan, rng.normal(30, 5, 300))
    return table


def test_declared_rules_are_hard(people):
    rules = ["0 <= `share done` <= 1", "if age < 16 then job == 'none'", "a < b", "pay applies only if job != 'none'"]
    model = fit(people, rules=rules, find_rules=False)
    assert model.notes["rules"] == [{"rule": rule, "source": "declared"} for rule in rules]
    assert model.prob({"share done": sp.Interval(low=1, include_low=False)}) == 0
    assert model.prob({"age": sp.Interval(high=15), "job": {"clerk", "nurse"}}) == 0
    assert model.prob({"job": "none", "pay": sp.Interval(low=0)}) == 0
    assert model.prob({"age": 16, "job": "clerk"}) > 0
    for rows in (model.sample(3000, seed=0), model.impute(with_gaps(people, 0.5))):
        assert rows["share done"].between(0, 1).all() and (rows.a < rows.b).all()
        assert (rows.job[rows.age < 16] == "none").all() and (rows.pay.isna() == (rows.job == "none")).all()
    with pytest.raises(sp.ImpossibleEvidenceError):
        model.sample(5, given={"a": sp.Interval(low=1), "b": sp.Interval(high=0.99)})


def test_a_rule_that_the_table_breaks_names_the_rows(people):
    table = people.set_axis([f"p{number}" for number in range(300)])
    first, second = table.index[table.age > 87][:2]
    with pytest.raises(sp.InputError, match=f"'age <= 87' is broken by .* rows, with the index {first}, {second}"):
        fit(table, rules="age <= 87")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("age <= ", "character 7"),
        ("age = 3", "character 5.*equality is written =="),
        ("a <= agee", "character 6.*no column 'agee'.*Did you mean 'age'"),
        ("job == clerk", "a state needs 'quotes'"),
        ("job == 'clerc'", "no state 'clerc'"),
        ("job < age", "job is not numeric"),
        ("if age > 3 then a * b > 0", "character 17.*only sums"),
        ("if age > 3 then a < b", "a rule of its own"),
        ("__import__('os').getcwd() > 0", "character 1.*only sums"),
        ("age >= 0 # and a > 5", "character 10"),
        ("(" * 500 + "a", "cannot be read"),
        ("a" + " + a" * 490 + " < 1e999", "cannot be read"),
    ],
    ids=lambda text: text[:20],
)
def test_a_rule_that_cannot_be_read_says_where(people, rule, message):
    with pytest.raises(sp.InputError, match=message):
        fit(people, rules=[rule])


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"ever": rng.choice(["yes", "no"], 300, p=[0.7, 0.3])})
    table["now"] = np.where(table.ever == "yes", rng.choice(["yes", "no"], 300), None)
    table["daily"] = np.where(table.now == "yes", rng.poisson(12, 300), np.nan)
    return table


@pytest.mark.parametrize(
    "rules",
    [
        [],
        ["daily applies only if now == 'yes'", "now applies only if ever == 'yes'"],
        ["daily applies only if now != 'no'", "daily applies only if ever == 'yes'"],
    ],
)
def test_a_skipped_question_skips_its_follow_up(survey, rules):
    made = fit(survey, rules=rules).sample(1000, seed=0)
    assert (made.daily.notna() == (made.now == "yes")).all()


def test_a_column_keeps_its_values_where_another_does_not_apply(survey):
    table = survey.assign(daily=survey.daily.mask(survey.ever == "no", 0))
    made = fit(table).sample(1000, seed=0)
    assert made.daily[made.ever == "no"].notna().all()


@pytest.mark.parametrize("rule", ["discharged - admitted <= 30", "0 <= discharged - admitted <= 9"])
def test_a_longest_stay_leaves_the_order_and_its_band(stays, rule):
    made = fit(stays[["admitted", "discharged"]], rules=rule).sample(3000, seed=0)
    days = (made.discharged - made.admitted).dt.days
    assert days.between(0, 9).all() and days.mean() == pytest.approx(4.5, abs=0.5)
    assert days.std() == pytest.approx(2.87, abs=0.4)


def test_a_length_of_stay_ties_its_dates_to_its_causes(stays):
    days = (stays.discharged - stays.admitted).dt.days + 10 * stays.died
    table = stays[["admitted", "died"]].assign(discharged=stays.admitted + pd.to_timedelta(days, "D"), days=days)
    model = fit(table)
    assert "discharged == admitted + days" in texts(model)
    made = model.sample(2000, seed=0)
    assert ((made.discharged - made.admitted).dt.days == made.days).all()
    assert made.days[made.died].mean() == pytest.approx(14.5, abs=0.5)


def test_a_chain_of_bands_keeps_its_widths_given_its_end(stays):
    wait = pd.to_timedelta(np.random.default_rng(1).integers(0, 20, len(stays)), "D")
    model = fit(stays[["admitted", "discharged"]].assign(billed=stays.discharged + wait))
    made = model.sample(500, given={"billed": "2021-01-01"}, seed=0)
    assert (made.discharged - made.admitted).dt.days.between(0, 9).all()
    assert (made.billed - made.discharged).dt.days.between(0, 19).all()


def test_months_are_not_compared_with_days():
    table = pd.DataFrame({"month": pd.date_range("2000-01-01", periods=60, freq="MS")})
    table["paid"] = table.month + pd.Timedelta(days=1)
    with pytest.raises(sp.InputError, match="month counts in months"):
        fit(table, rules="month <= paid")
    made = fit(table, rules="month <= paid", kinds={"month": sp.Date("month")}).sample(100, seed=0)
    assert (made.month <= made.paid).all()


def test_an_order_between_columns_that_no_row_has_together(people):
    table = pd.DataFrame({"a": people.a[:150], "b": people.b[150:]})
    made = fit(table, rules="a <= b").sample(200, seed=0)
    assert (made.a <= made.b).all()


def test_rules_survive_conditioning_and_summing_out(model):
    made = sp.algebra.marginalize(model, "sex", given={"total": 700.0}).sample(500, seed=0)
    assert (made.discharged >= made.admitted).all()
    assert (made.room + made.drugs).to_numpy() == pytest.approx(700)
    made = sp.algebra.condition(model, {"total": sp.Interval(600, 620)}).sample(500, seed=0)
    assert made.total.between(600, 620).all() and np.allclose(made.total, made.room + made.drugs)


def test_an_estimate_draws_from_the_circuit_itself(model):
    parts = sp.algebra.marginalize(model, ["sex", "births", "died", "cause", "admitted", "discharged"])
    without_rules = sp.algebra.mix([parts])
    estimates = [sp.information.entropy(circuit, samples=500, seed=0) for circuit in (parts, without_rules)]
    assert estimates[0].value == pytest.approx(estimates[1].value, abs=0.2)


def test_a_cell_that_does_not_apply_is_neither_low_nor_high(model):
    findings = sp.knowledge.check(model, [sp.Increases("sex", "births", order={"sex": "female"})])
    assert findings[0].strength < 0.5


def test_a_value_where_none_applies_is_a_surprise(model):
    verdict = sp.explain.surprises(model, {"sex": "male", "births": 1}).loc["births"]
    assert verdict.chance < 0.001 and verdict.expected == "(not applicable)"


def test_other_methods_refuse_rules(people):
    with pytest.raises(sp.InputError, match="Only the default method"):
        sp.fit(people, method="chow-liu", rules=["a < b"])


def test_rules_are_checked_on_all_rows_of_a_long_file(tmp_path, monkeypatch):
    monkeypatch.setattr("sumprod.learn.fitting_in_parts.SAMPLE_ROWS", 300)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.normal(size=5000)})
    table["b"] = table.a + rng.exponential(size=5000)
    table.to_parquet(tmp_path / "kept.parquet")
    table.loc[4321] = 0.5, 0.4
    table.to_parquet(tmp_path / "broken.parquet")
    assert texts(fit(tmp_path / "kept.parquet")) == ["a <= b"]
    assert texts(fit(tmp_path / "broken.parquet")) == []
    with pytest.raises(sp.InputError, match=r"breaks the rule 'a <= b'.*432"):
        fit(tmp_path / "broken.parquet", rules=["a <= b"])
