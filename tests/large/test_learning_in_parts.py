"""EM over a file is EM over its data frame, and a fit sees every row."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sumprod as sp
from sumprod import limits
from sumprod.cli import main
from sumprod.engine.counts import expected_counts, merged_counts
from sumprod.learn import em

COUNT = 4000


@pytest.fixture(params=["t.csv", "t.parquet"])
def save(request):
    def save(table):
        sp.write_table(table, request.param)
        return request.param

    return save


def test_em_is_that_of_the_data_frame(model, rows, save):
    ours, theirs = [], []
    fitted = em(model, save(rows), 3, weights="weight", on_epoch=lambda _, mean: ours.append(mean))
    expected = em(model, rows, 3, weights=rows.weight, on_epoch=lambda _, mean: theirs.append(mean))
    np.testing.assert_allclose(fitted.parameters, expected.parameters, rtol=1e-10)
    np.testing.assert_allclose(ours, theirs)
    assert not np.allclose(fitted.parameters, model.parameters)


def test_survey_weights_count_as_the_effective_number_of_rows(save):
    coin, table = sp.Circuit(sp.Bernoulli(sp.Binary("heads"), 0.5)), pd.DataFrame({"heads": [1, 0] * 1000})
    table["w"] = np.where(table.heads, 3e6, 1e6)  # Kish's size is 1,600, of which 1,200 are heads
    for fitted in (
        em(coin, save(table), 1, pseudocount=200, survey_weights="w"),
        em(coin, table[["heads"]], 1, pseudocount=200, survey_weights=table.w),
        sp.learn.closed_form(coin, table[["heads"]], 200, survey_weights=table.w),
        sp.bayesnet.fit(table, {"heads": []}, pseudocount=200, survey_weights=table.w).compile(),
    ):
        assert fitted.prob({"heads": 1}) == pytest.approx(0.7)


def test_survey_weights_on_the_command_line(save):
    path = save(plain_table().assign(w=lambda table: np.where(table.ill, 3e-6, 1e-6)))
    arguments = ["fit", path, "-o", "m.spc", "--method", "independent", "--survey-weights", "w"]
    assert main(arguments) == 0
    assert sp.load("m.spc").prob({"ill": 1}) == pytest.approx(0.75, abs=0.02)
    assert main([*arguments, "--weights", "w"]) == 1


def test_rows_that_share_their_bins_count_as_they_do_apart():
    rng, (coin, size, visits) = np.random.default_rng(0), (sp.Binary("coin"), sp.Real("size"), sp.Count("visits"))
    tosses = rng.integers(2, size=400)
    table = pd.DataFrame({"coin": tosses, "size": rng.normal(3 * tosses), "visits": rng.poisson(1 + 9 * tosses)})
    model = sp.fit(table, method="learnspn", effort="fast", kinds={v.name: v for v in (coin, size, visits)})
    cells = np.array([rng.integers(2, size=COUNT), rng.normal(1, 5, COUNT), rng.poisson(3, COUNT) - 1.0])
    cells[rng.random(cells.shape) < 0.3] = np.nan
    weights = rng.integers(3, size=COUNT) * rng.random(COUNT)
    (logs, counts), (expected_logs, expected) = (
        count(model.evaluator, cells, weights) for count in (merged_counts, expected_counts)
    )
    assert not model.evaluator.layout.smooth_channels
    assert np.isinf(logs).any()
    np.testing.assert_allclose(logs, expected_logs, atol=1e-12)
    np.testing.assert_allclose(counts.weights, expected.weights, rtol=1e-10)
    assert len(merged_counts(model.evaluator, cells[:, :0], weights[:0])[0]) == 0


def test_em_of_a_float32_circuit_with_tiny_weights(save):
    rows = pd.DataFrame(np.random.default_rng(0).integers(2, size=(1500, 4)), columns=list("abcd")).assign(w=1e-30)
    start = sp.structures.einsum(list(map(sp.Binary, "abcd")), units=4, seed=0, precision="float32")
    fitted, expected = em(start, save(rows), 2, pseudocount=0, weights="w"), em(start, rows, 2, pseudocount=0)
    np.testing.assert_allclose(fitted.parameters, expected.parameters, atol=1e-5)


def test_batches_of_a_sorted_file_are_like_the_whole(save):
    coin = sp.Circuit(sp.Bernoulli(sp.Binary("heads"), 0.5))
    path = save(pd.DataFrame({"heads": [0] * 6000 + [1] * 2000}))
    assert em(coin, path, 1, batch_size=400, step_size=0.5).prob({"heads": 1}) == pytest.approx(0.25, abs=0.04)
    assert np.isfinite(em(coin, save(pd.DataFrame({"heads": [0, 1] * 9})), 1, batch_size=1).parameters).all()


def test_validation(model, rows, save):
    means, path = [], save(rows)
    for validation in (path, rows):
        fitted = em(model, path, 1, validation=validation, on_epoch=lambda _, mean: means.append(mean))
    assert means == pytest.approx([fitted.log_prob(rows).mean()] * 2)
    fitted = em(model, path, 1, validation=0.5, on_epoch=lambda _, mean: means.append(mean))
    assert 0 < abs(means[-1] - means[0]) < 0.2
    assert not np.allclose(fitted.parameters, em(model, path, 1).parameters)


@pytest.mark.parametrize("batch_size", [None, 500])
def test_a_run_resumes_only_with_the_same_rows(model, rows, save, batch_size):
    path, epochs = save(rows), []
    em(model, path, 1, batch_size, checkpoint="run")
    resumed = em(model, path, 2, batch_size, checkpoint="run", on_epoch=lambda epoch, _: epochs.append(epoch))
    np.testing.assert_allclose(resumed.parameters, em(model, path, 2, batch_size).parameters)
    assert epochs == [2]
    with pytest.raises(sp.InputError, match="other rows"):
        em(model, save(rows.assign(visits=rows.visits.mask(rows.index == 2400, 77))), 2, batch_size, checkpoint="run")


@pytest.mark.parametrize("batch_size", [None, 500])
def test_em_names_an_impossible_row(model, rows, save, batch_size):
    path = save(rows.assign(visits=rows.visits.mask(rows.index >= 2400, -1)))
    with pytest.raises(sp.ImpossibleEvidenceError, match=r"as 100 do.*(line 2402|row 2401)"):
        em(model, path, 1, batch_size)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checkpoint": True}, "checkpoint must be the path of a file"),
        ({"on_epoch": "a"}, "on_epoch must be a function"),
        ({"weights": [1.0]}, "the name of a column"),
        ({"weights": "wieght"}, "Did you mean 'weight'"),
        ({"weights": "kg"}, "a weight from 0 up"),
        ({"validation": 1.5}, "Cannot hold out"),
        ({"device": "cuda"}, "do not apply"),
    ],
)
def test_em_refuses(model, rows, options, message):
    sp.write_table(rows, "t.csv")
    with pytest.raises(sp.InputError, match=message):
        em(model, "t.csv", **options)


def plain_table():
    rng = np.random.default_rng(0)
    pet = np.sort(rng.choice(["cat", "dog"], COUNT))
    return pd.DataFrame(
        {"pet": pet, "kg": rng.gamma(9, np.where(pet == "cat", 0.5, 2)).round(2), "ill": rng.integers(2, size=COUNT)}
    )


def test_a_fit_allows_what_only_the_last_rows_hold(save):
    rng, last = np.random.default_rng(1), np.arange(COUNT) == COUNT - 1
    wide = rng.integers(100, 900, COUNT)
    table = plain_table().assign(
        pet=lambda own: own.pet.mask(last, "yak"),
        kg=lambda own: own.kg.mask(last, -3.0),
        ill=lambda own: own.ill.mask(last, 2),
        dose=np.where(np.arange(COUNT) == COUNT - 7, 500.5, wide),
        doors=np.where(last, "5more", rng.choice(["2", "4"], COUNT)),
        late=np.where(last, 7.0, np.nan),
        day=pd.Timestamp("2020-01-01") + pd.to_timedelta(wide, "D") + pd.to_timedelta(last * 5, "h"),
    )
    model = sp.fit(path := save(table), effort="fast")
    assert np.isfinite(model.log_prob(table)).all()
    variables = {variable.name: variable for variable in model.variables}
    assert (variables["pet"].states, variables["doors"].states) == (("cat", "dog", "yak"), ("2", "4", "5more"))
    assert (type(variables["dose"]), variables["day"].unit) == (sp.Real, "s")
    assert model.notes["rows"] == COUNT > 5 * model.notes["sampled_rows"]
    assert [note["missing"] for note in model.notes["columns"] if note["name"] == "late"] == [COUNT - 1]
    np.testing.assert_array_equal(sp.fit(path, effort="fast").parameters, model.parameters)


@pytest.mark.parametrize("method", ["auto", "learnspn", "hclt", "independent", "cutset", "decompilable"])
def test_the_parameters_come_from_all_rows(method):
    table = plain_table()
    table.to_parquet("t.parquet")
    model = sp.fit("t.parquet", method=method, effort="fast")
    on_a_sample = sp.fit(table.sample(400, random_state=0), method=method, effort="fast")
    assert model.log_prob(table).mean() > on_a_sample.log_prob(table).mean()
    if method == "decompilable":
        assert [set(arc) for arc in sp.bayesnet.decompile(model).arcs] == [{"pet", "kg"}]


def test_weights_and_knowledge_hold_over_all_rows(save):
    table = plain_table().assign(
        w=lambda own: np.where(own.pet == "dog", 3, 1) * (own.ill == 1), sick=lambda own: own.ill
    )
    model = sp.fit(save(table), weights="w", method="independent")
    assert model.prob({"pet": "dog"}) == pytest.approx(np.average(table.pet == "dog", weights=table.w), abs=0.02)
    model = sp.fit(save(table[["ill", "sick"]].assign(x=0.5)), knowledge=[sp.Decreases("ill", "sick")], effort="fast")
    assert [finding.holds for finding in sp.knowledge.check(model)] == [True]


def test_the_form_of_the_file_does_not_change_the_model():
    for name in ("t.csv", "t.parquet"):
        sp.write_table(plain_table(), name)
    np.testing.assert_allclose(*(sp.fit(name, effort="fast").parameters for name in ("t.csv", "t.parquet")))


def test_numbers_that_turn_out_to_be_codes_are_all_listed():
    codes = [*map(str, np.random.default_rng(0).integers(100, 160, COUNT)), *map(str, range(120, 130)), "1250", "007"]
    codes[2000:2003] = "171", "172", "173"
    Path("t.csv").write_text("\n".join(["ward,k", *(f"{code},1.5" for code in codes)]))
    assert set(sp.fit("t.csv", effort="fast").variables[0].states) == set(codes)
    Path("t.csv").write_text("\n".join(["ward,k", *(f"{code},1.5" for code in codes[:-1])]))
    assert set(sp.fit("t.csv", effort="fast", kinds={"ward": "discrete"}).variables[0].states) == set(
        map(int, codes[:-1])
    )


def test_identifiers_are_left_out(save, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LISTED_STATES", 1000)
    table = plain_table().assign(
        n=np.random.default_rng(0).permutation(COUNT), tag=[f"k{row}z" for row in range(COUNT)]
    )
    with pytest.warns(sp.SumprodWarning, match="Left out"):
        assert sp.fit(save(table), effort="fast").schema.names == ["pet", "kg", "ill"]
    with pytest.raises(sp.LimitError, match="tag has over"):
        sp.fit(save(table), effort="fast", kinds={"tag": "discrete", "n": "ignore"})


def test_a_late_stray_names_its_line():
    table = plain_table()
    sp.write_table(table.assign(kg=table.kg.astype(str).mask(table.index == 3900, "heavy")), "t.csv")
    with pytest.raises(sp.CellError, match=r"'heavy'.*t.csv, line 3902"):
        sp.fit("t.csv")


def test_a_file_with_no_rows(model, rows):
    rows[:0].to_parquet("t.parquet")
    for learn in (sp.fit, lambda path: em(model, path)):
        with pytest.raises(sp.InputError, match="no rows to learn from"):
            learn("t.parquet")


def test_a_target_and_a_validation_file_on_the_command_line():
    table = plain_table()
    for name, rows in (("t.csv", table), ("v.csv", table[::20])):
        sp.write_table(rows, name)
    assert main(["fit", "t.csv", "-o", "m.spc", "--target", "pet", "--validation", "v.csv", "--effort", "fast"]) == 0
    assert (sp.load("m.spc").impute(table.drop(columns="pet")).pet == table.pet).mean() > 0.95
    assert main(["fit", "t.csv", "-o", "m.spc", "--target", "pte", "--effort", "fast"]) == 1
