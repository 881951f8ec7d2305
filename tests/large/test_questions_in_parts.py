"""Questions about a file have the answers that its data frame has, and rows are written as they are made."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sumprod as sp
from sumprod.cli import main
from sumprod.tables.writing import write_parts


@pytest.fixture(params=["t.csv", "t.parquet"])
def path(request, rows):
    sp.write_table(rows, request.param)
    return request.param


def test_the_methods_take_a_path(model, rows, path):
    np.testing.assert_allclose(model.log_prob(path), model.log_prob(rows))
    np.testing.assert_allclose(model.log_prob(Path(path), "pet"), model.log_prob(rows, "pet"))
    np.testing.assert_allclose(model.expectation("kg", path), model.expectation("kg", rows))
    pd.testing.assert_frame_equal(model.posteriors(path)["pet"], model.posteriors(rows)["pet"])
    pd.testing.assert_frame_equal(model.impute(path), model.impute(rows))
    ours, theirs = model.most_probable("pet", path), model.most_probable("pet", rows)
    pd.testing.assert_frame_equal(ours.assignment, theirs.assignment)
    np.testing.assert_allclose(ours.log_prob, theirs.log_prob)


@pytest.mark.parametrize("output", ["o.csv", "o.tsv.gz", "o.parquet", "o.xlsx"])
def test_imputed_and_scored_files(model, rows, path, output):
    assert sp.large.impute(model, path, output) == len(rows)
    written = sp.read_table(output, variables=model.variables)
    pd.testing.assert_frame_equal(written, model.impute(rows), check_dtype=False)
    scores, logs = sp.large.score(model, path, output), model.log_prob(rows)
    np.testing.assert_allclose(sp.read_table(output)["log_prob"], logs, atol=1e-12)
    place = f"t.csv, line {logs.argmin() + 2}" if path == "t.csv" else f"t.parquet, row {logs.argmin() + 1}"
    assert scores == (len(rows), pytest.approx(logs.mean()), pytest.approx(logs.min()), place, 0)
    assert {file.name for file in Path().iterdir()} == {path, output}


def test_draws_differ_between_parts_and_repeat_with_the_seed(model):
    pd.DataFrame({"pet": ["cat"] * 3000, "kg": np.nan}).to_parquet("t.parquet")
    first, second = model.impute("t.parquet", 2, seed=1)
    assert pd.concat([first.kg, second.kg]).is_unique
    pd.testing.assert_frame_equal(model.impute("t.parquet", 2, seed=1)[1], second)
    for name in ("a.csv", "b.csv"):
        assert sp.large.sample(model, 5000, name, {"pet": "dog"}, seed=1) == 5000
    drawn = sp.read_table("a.csv")
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()
    assert len(drawn) == drawn.kg.nunique() == 5000
    assert drawn.kg.mean() == pytest.approx(model.expectation("kg", {"pet": "dog"}), abs=0.4)


def test_parquet_takes_the_type_that_holds_all_parts():
    when = pd.Timestamp("2024-01-01")
    first, second = {"a": [1], "b": [1], "c": [np.nan]}, {"a": [1.5], "b": ["x"], "c": [when]}
    write_parts([(None, pd.DataFrame(first)), (None, pd.DataFrame(second))], "o.parquet")
    assert sp.read_table("o.parquet").to_dict("list") == {"a": [1.0, 1.5], "b": ["1", "x"], "c": [pd.NaT, when]}


def test_impossible_rows_get_one_warning(model, rows, path):
    sp.write_table(rows.assign(visits=rows.visits.mask(rows.index.isin([900, 2400]), -1)), path)
    with pytest.warns(sp.ImpossibleEvidenceWarning, match="2 rows.*(line 902|row 901)") as caught:
        model.posteriors(path)
    assert [notice.message.rows for notice in caught] == [[900, 2400]]


@pytest.mark.parametrize("output", ["o.csv", "o.parquet"])
def test_a_late_error_or_an_interruption_keeps_the_earlier_output(model, rows, path, output, monkeypatch):
    Path(output).write_text("earlier")
    sp.write_table(rows.assign(pet=rows.pet.mask(rows.index == 2400, "dgo")), path)
    with pytest.raises(sp.CellError, match=r"no state 'dgo'.*(line 2402|row 2401)\)"):
        sp.large.impute(model, path, output)

    def interrupt(logs, seen=[]):  # noqa: B006
        seen.append(logs)
        if len(seen) == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sp.large.score(model, path, output, on_part=interrupt)
    assert Path(output).read_text() == "earlier"
    assert {file.name for file in Path().iterdir()} == {path, output}


def test_the_commands(model, rows, path, capsys):
    def run(*arguments):
        assert main(arguments) == 0
        return capsys.readouterr().out

    model.save("m.spc")
    np.testing.assert_allclose(json.loads(run("score", "m.spc", path, "--json"))["log_prob"], model.log_prob(rows))
    assert [row["pet"] for row in json.loads(run("impute", "m.spc", path, "--json"))] == model.impute(rows).pet.tolist()
    lines = run("sample", "m.spc", "-n", "2000").splitlines()
    assert (len(lines), lines.count("pet,kg,visits")) == (2001, 1)
    assert json.loads(run("sample", "m.spc", "-n", "0", "--json")) == []
    assert "from 2,500 rows" in run("fit", path, "-o", "f.spc", "--effort", "fast", "--weights", "weight")
    assert sp.load("f.spc").schema.names == ["pet", "kg", "visits"]


def test_a_warning_about_the_file_comes_once(model):
    Path("t.csv").write_bytes(("pet,kg,visits,owner\n" + "cat,4.5,1,Søren\n" * 5000).encode("cp1252"))
    with pytest.warns(sp.SumprodWarning, match="read as cp1252") as caught:
        assert sp.large.score(model, "t.csv").rows == 5000
    assert len(caught) == 1


def test_wrong_calls(model, rows, path):
    with pytest.raises(sp.InputError, match=r"Cannot write o\.json: a table's name ends"):
        sp.large.impute(model, path, "o.json")
    with pytest.raises(sp.InputError, match="Did you mean 'header'"):
        sp.large.Files(path, headr=True)
    with pytest.raises(sp.InputError, match="Expected the path of a table"):
        sp.large.score(model, rows)
