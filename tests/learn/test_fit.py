"""The default learner, from tables to answers."""

import numpy as np
import pandas as pd
import pytest
from oracles import shared
from scipy import stats

import sumprod as sp


def patients(count, seed=0, gaps=0.0):
    """Return rows from a known mixture, and their true log-likelihoods before any cell is removed."""
    rng = np.random.default_rng(seed)
    ill = rng.random(count) < 0.3
    marker, visits = rng.normal(np.where(ill, 8, 2), 1), rng.poisson(np.where(ill, 6, 1))
    logs = np.log(np.where(ill, 0.3, 0.7)) + stats.norm.logpdf(marker, np.where(ill, 8, 2))
    logs += stats.poisson.logpmf(visits, np.where(ill, 6, 1))
    table = pd.DataFrame({"status": np.where(ill, "ill", "well"), "marker": marker, "visits": visits})
    return table.mask(rng.random(table.shape) < gaps), logs


@pytest.mark.parametrize("options", [{"effort": "fast"}, {}, {"effort": "best"}, {"method": "learnspn"}])
def test_a_known_distribution_is_recovered_despite_gaps(options):
    model = sp.fit(patients(2000, gaps=0.15)[0], **options)
    fresh, true_logs = patients(5000, seed=1)
    assert 0 < true_logs.mean() - model.log_prob(fresh).mean() < 0.1
    assert model.expectation("marker", given={"status": "ill"}) == pytest.approx(8, abs=0.2)
    assert model.prob({"status": "ill"}) == pytest.approx(0.3, abs=0.03)


def test_a_seed_gives_one_model_on_any_number_of_threads():
    table, threads = patients(3000, gaps=0.1)[0], sp.get_threads()
    try:
        models = [sp.set_threads(count) or sp.fit(table) for count in (1, 3)]
    finally:
        sp.set_threads(threads)
    assert np.array_equal(models[0].parameters, models[1].parameters)
    assert not np.array_equal(models[0].parameters, sp.fit(table, seed=1).parameters)


def test_every_kind_of_table_gives_one_model():
    polars, arrow = pytest.importorskip("polars"), pytest.importorskip("pyarrow")
    table = patients(300, gaps=0.1)[0]
    before = table.copy()
    forms = [polars.from_pandas(table), arrow.table(table), table.to_numpy(), table.to_numpy().tolist()]
    models = [sp.fit(form, effort="fast") for form in [table, table.convert_dtypes(), *forms]]
    assert all(np.array_equal(model.parameters, models[0].parameters) for model in models)
    assert models[-1].schema.names == ["0", "1", "2"]
    assert table.equals(before)


def test_progress_rises_to_one_and_notes_are_saved(tmp_path):
    fractions = []
    model = sp.fit(patients(300)[0], on_progress=fractions.append, smoothing=0.7)
    assert fractions == sorted(fractions) and fractions[0] == 0 and fractions[-1] == 1 and len(fractions) > 5
    assert model.notes["settings"]["smoothing"] == 0.7
    model.save(tmp_path / "model.spc")
    assert sp.load(tmp_path / "model.spc").notes == model.notes


def test_validation_rows_choose_the_settings():
    rng = np.random.default_rng(0)
    table = np.repeat(rng.integers(2, size=(400, 1)), 4, axis=1)
    validations = table, rng.integers(2, size=(400, 4))
    alike, unlike = (sp.fit(table, method="learnspn-ensemble", validation=rows) for rows in validations)
    assert alike.notes["settings"]["pseudocount"] < unlike.notes["settings"]["pseudocount"]


def test_validation_rows_may_hold_values_that_training_rules_out():
    odd = pd.DataFrame({"status": ["gone", "ill"], "marker": [1e6, 8.0], "visits": [-1, 3]})
    assert sp.fit(patients(200)[0], validation=odd).variables[0].states == ("ill", "well")


def test_whole_weights_count_rows():
    table = pd.DataFrame({"a": list("xxyy"), "b": list("uvuv")})
    model = sp.fit(table, weights=[4000, 1000, 500, 4500])
    assert np.exp(model.log_prob(table)) == pytest.approx([0.4, 0.1, 0.05, 0.45], abs=0.01)


@pytest.mark.parametrize("method", ["auto", "learnspn", "cutset", "decompilable"])
def test_weights_are_repeats_when_a_frequency_table_lists_a_row_twice(method):
    table = pd.DataFrame({"a": list("xxyy") * 2, "b": list("uvuv") * 2})
    model = sp.fit(table, weights=[700, 50, 20, 300, 100, 150, 80, 600], method=method)
    assert np.exp(model.log_prob(table[:4])) == pytest.approx([0.4, 0.1, 0.05, 0.45], abs=0.01)


def test_both_kinds_of_weights_are_refused_and_normalised_repeats_warn():
    table = pd.DataFrame({"a": list("xy") * 10})
    with pytest.raises(sp.InputError, match="not both"):
        sp.fit(table, weights=np.ones(20), survey_weights=np.ones(20))
    with pytest.warns(sp.SumprodWarning, match="20 rows count as 1 in all"):
        sp.fit(table, weights=np.full(20, 0.05), method="independent")


def test_only_the_ratios_of_survey_weights_matter():
    table = patients(1000)[0]
    weights = np.where(table["status"] == "ill", 0.7, 0.3)
    small, large = (sp.fit(table, survey_weights=weights * scale, effort="fast") for scale in (2.0**-20, 2.0**20))
    assert np.array_equal(small.parameters, large.parameters)
    assert small.prob({"status": "ill"}) == pytest.approx(0.5, abs=0.05)


def test_whole_survey_weights_are_not_repeats():
    table, fresh = patients(300)[0], patients(3000, seed=1)[0]
    weights = np.random.default_rng(0).integers(500, 1500, 300)
    model = sp.fit(table, survey_weights=weights)
    assert model.notes["weights"] == "survey"
    assert model.log_prob(fresh).mean() > sp.fit(table).log_prob(fresh).mean() - 0.15


def test_the_integer_kind_allows_negative_values():
    assert sp.fit([[1], [4], [9]], kinds={0: "integer"}).prob({0: -1}) > 0


def test_rows_without_weight_leave_no_trace():
    table = patients(200)[0]
    longer = pd.concat([table, pd.DataFrame({"status": ["gone"], "marker": [np.inf], "visits": [-5]})])
    assert np.array_equal(sp.fit(longer, weights=[1] * 200 + [0]).parameters, sp.fit(table).parameters)


def test_one_row_and_constant_columns():
    for count in (1, 2, 50):
        table = pd.DataFrame({"text": "a", "whole": 7, "real": 2.5, "zero": 0.0}, index=range(count))
        model = sp.fit(table)
        assert model.sample(200, seed=0).mode().iloc[0].tolist() == ["a", 7, 2.5, 0]
        assert np.isfinite(model.log_prob({"whole": 9, "real": 2.6})).all()


def test_degenerate_data_without_smoothing():
    model = sp.fit([["a", 7], ["a", 7], ["b", 7]], kinds={1: "discrete"}, pseudocount=0)
    assert (model.prob({1: 7}), model.prob({0: "a"})) == pytest.approx((1, 2 / 3))


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (pd.DataFrame([[1, 2]], columns=["a", "a"]), {}, "Two columns are named 'a'"),
        (pd.DataFrame({"a": [1.5, np.inf]}), {}, r"a needs a finite number, not inf. \(row 1\)"),
        (pd.DataFrame({"a": [1.0, -np.inf]}), {}, "finite"),
        (pd.DataFrame({"a": [1.5, 1e300]}), {}, "too large"),
        (pd.DataFrame({"a": []}), {}, "no rows"),
        (pd.DataFrame({"a": [None, None]}), {}, r"no column to model.*a \(it is empty\)"),
        (pd.DataFrame({"a": [None], "b": [1]}), {"kinds": {"a": "real"}}, "a has no values"),
        (np.zeros(3), {}, "two-dimensional"),
        ("penguins.csv", {}, "no file penguins.csv"),
        ([[0], [1]], {"weights": [0, 0]}, "Every row weight is zero"),
        ([[0], [1]], {"weights": [1]}, "one weight for each"),
        ([[0], [1]], {"method": "learnspm"}, "Did you mean 'learnspn'"),
        ([[0], [1]], {"effort": "most"}, "no effort 'most'"),
        ([[0], [1]], {"min_row": 5}, "Did you mean 'min_rows'"),
        ([[0], [1]], {"pseudocount": -1}, "pseudocount"),
        ([[0], [1]], {"significance": 2}, "between 0 and 1"),
        ([[0], [1]], {"seed": -1}, "A seed is"),
        ([[0], [1]], {"validation": np.zeros((0, 1))}, "validation table has no rows"),
        ([[0], [1]], {"bins": 0}, "bins"),
        ([[0], [1]], {"validation": 1.5}, "fraction"),
        ([[0], [1]], {"validation": [[0, 1]]}, "2 columns"),
    ],
)
def test_bad_input_is_named(table, options, message):
    with pytest.raises(sp.InputError, match=message):
        sp.fit(table, **options)


def test_penguins():
    table = sp.read_table(shared("tables/penguins.csv"))
    model = sp.fit(table)
    for species, mass in table.groupby("species")["body_mass_g"].mean().items():
        assert model.expectation("body_mass_g", given={"species": species}) == pytest.approx(mass, rel=0.015)
    assert model.sample(5000, seed=0)["body_mass_g"].between(1800, 8000).all()


@pytest.mark.filterwarnings("ignore:Left out")
def test_every_real_table_fits_imputes_and_samples():
    files = [file for file in shared("tables").iterdir() if file.suffix != ".names"]
    assert files
    for file in files:
        table = sp.read_table(file).head(600)
        model = sp.fit(table, effort="fast")
        assert model.impute(table)[model.schema.names].notna().all().all(), file.name
        assert np.isfinite(model.log_prob(model.sample(100, seed=0))).all(), file.name


def test_em_on_a_fitted_model_keeps_its_tails_thin():
    table = patients(200)[0]
    model = sp.fit(table, method="learnspn-ensemble")
    before, after = (each.variance("marker", given={"status": "well"}) for each in (model, sp.learn.em(model, table)))
    assert after < 1.25 * before
