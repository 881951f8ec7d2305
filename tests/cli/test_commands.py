"""Each command, on a model small enough to work out by hand, and on the example table."""

import json
import math
import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from scipy import stats

import sumprod as sp
from sumprod.cli import main

PENGUINS = Path(__file__).resolve().parents[2] / "examples" / "penguins.csv"
ODD = "[red]$a_$"  # neither Rich markup nor Matplotlib's mathematics


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pay, town = sp.Discrete("pay", ["<=50K", ">50K"]), sp.Discrete("town", ["Biscoe", "NA", "a,b", ODD])
    age, old = sp.Real("age"), sp.Binary("age>65")
    low = sp.Indicator(pay, "<=50K") * sp.Categorical(town, [0.5, 0.3, 0.2, 0]) * sp.Normal(age, 30, 5)
    high = sp.Indicator(pay, ">50K") * sp.Categorical(town, [0.1, 0.6, 0.1, 0.2]) * sp.Normal(age, 50, 10)
    sp.Circuit((0.7 * low + 0.3 * high) * sp.Bernoulli(old, 0.25), [pay, town, age, old]).save("m.spc")
    return tmp_path


@pytest.fixture
def run(capsys):
    def run(*arguments, status=0):
        actual = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert actual == status, printed.err
        notices = "".join(line for line in printed.err.splitlines(True) if "compiling" not in line)
        return printed.out + notices

    return run


@pytest.fixture
def ask(run):
    return lambda *arguments: json.loads(run(*arguments, "--json"), parse_constant=pytest.fail)


def test_a_discrete_variable(run, ask):
    answer = ask("query", "m.spc", "pay", "--given", "town=Biscoe")
    assert answer == {"pay": pytest.approx({"<=50K": 35 / 38, ">50K": 3 / 38})}
    assert run("query", "m.spc", "town", "-g", "pay=>50K").splitlines()[::4] == [
        "P(town | pay=>50K)",
        f"  {ODD}  0.2000",
    ]
    assert list(ask("query", "m.spc")) == ["pay", "town", "age", "age>65"]


def test_a_numeric_variable(run, ask):
    answer = ask("query", "m.spc", "age", "--given", "pay=<=50K")["age"]
    assert (answer["mean"], answer["standard_deviation"]) == pytest.approx((30, 5))
    assert answer["quantiles"]["0.975"] == pytest.approx(stats.norm.ppf(0.975, 30, 5))
    assert "mean 36.00 standard deviation 11.47" in " ".join(run("query", "m.spc", "age").split())


def between(low, high):
    return sum(
        w * (part.cdf(high) - part.cdf(low)) for w, part in ((0.7, stats.norm(30, 5)), (0.3, stats.norm(50, 10)))
    )


@pytest.mark.parametrize(
    ("event", "probability"),
    [
        (["pay=<=50K"], 0.7),
        (["pay>50K"], 0.3),
        (["pay != >50K"], 0.7),
        (["town==NA"], 0.39),
        (["town=a,b"], 0.17),
        (["town=Biscoe,NA"], 0.77),
        (['town!={biscoe, "a,b"}'], 0.45),
        (["town!=NA", "town!=Biscoe", "pay=>50K"], 0.09),
        (["age>65=1"], 0.25),
        (["age>65<1"], 0.75),
        (["age>65<=1"], 1.0),
        (["age>40"], between(40, math.inf)),
        (["age >= 30", "age<40"], between(30, 40)),
    ],
    ids=str,
)
def test_an_event(ask, event, probability):
    assert ask("query", "m.spc", *event)["probability"] == pytest.approx(probability)


def test_densities_and_extreme_events(run, ask):
    density = ask("query", "m.spc", "age=31", "age>3", "-g", "pay=<=50K")["density"]
    assert density == pytest.approx(stats.norm.pdf(31, 30, 5))
    assert ask("query", "m.spc", f"town={ODD}", "pay=<=50K")["log_probability"] == "-Infinity"
    assert run("query", "m.spc", "age>1000").startswith("P(age>1000) = exp(-45")
    assert run("query", "m.spc", "age<95").startswith("P(age<95) = 0.999998")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("query m.spc pay -g town=Biscoo", 1, "town has no state 'Biscoo'. Did you mean 'Biscoe'?"),
        ("query m.spc town=Biscoo --unknown missing", 1, "town has no state 'Biscoo'"),
        ("query m.spc towm", 1, "Did you mean 'town'?"),
        ("query m.spc pay -g age", 1, "not a condition"),
        ("query m.spc pay -g age=", 1, "lacks a value"),
        ("query m.spc pay -g age=4,500", 1, "ambiguous"),
        ("query m.spc pay -g age>old", 1, "age needs a number, not 'old'"),
        ("query m.spc pay -g town>3", 1, "town is not numeric"),
        ("query m.spc pay town=NA", 1, "Did you mean --given 'town=NA'?"),
        (f"query m.spc age -g town={ODD} -g pay=<=50K", 1, "probability zero"),
        ("query absent.spc", 1, "There is no model file"),
        ("query bad.csv", 1, "bad.csv"),
        ("score m.spc bad.csv -o out.csv", 1, "town has no state 'Biscoo'. Did you mean 'Biscoe'? (bad.csv, line 5)"),
        ("impute m.spc bad.csv -o out.csv", 1, "(bad.csv, line 5)"),
        ("plot m.spc bad.csv -o out.png", 1, "(bad.csv, line 5)"),
        ("plot m.spc -o out.csv", 1, "ends in .png"),
        ("fit bad.csv -o bad.csv", 1, "would replace an input"),
        ("fit bad.csv -o nowhere/out.spc", 1, "does not exist"),
        ("fit bad.csv -o out.csv --kind age", 1, "such as age=real"),
        ("fit bad.csv -o out.csv --weights age", 1, "(bad.csv, line 5)"),
        ("fit dates.csv -o out.csv", 1, "Set the --date-order option"),
        ("sample m.spc -n -1", 2, "--rows"),
        ("fit bad.csv", 2, "Missing option"),
        ("quary", 2, "Did you mean 'query'?"),
    ],
)
def test_a_failure_is_one_line_and_changes_no_file(run, folder, arguments, status, message):
    Path("bad.csv").write_text("Survey of 2024\ntown,age\nBiscoe,3\n\nBiscoo,\n")
    Path("dates.csv").write_text("day,n\n01/02/2024,1\n")
    Path("out.csv").write_text("old")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    (line,) = run(*arguments.split(), status=status).splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_score(run, ask):
    Path("t.csv").write_text(f"town,pay\nNA,\n{ODD},<=50K\nOslo,>50K\n")
    answer = ask("score", "m.spc", "t.csv", "--unknown", "missing", "-o", "out.csv")
    assert answer["log_prob"] == [pytest.approx(math.log(0.39)), "-Infinity", pytest.approx(math.log(0.3))]
    assert (answer["mean_log_prob"], answer["impossible_rows"]) == ("-Infinity", 1)
    assert pd.read_csv("out.csv")["log_prob"].tolist() == pytest.approx(list(map(float, answer["log_prob"])))
    assert "-inf (t.csv, line 3)" in run("score", "m.spc", "t.csv", "--unknown", "missing")


def test_impute_changes_only_the_gaps(run):
    header = "id;pay;town;age;age>65;note\n"
    Path("t.csv").write_text(f"{header}007;?;NA;60,50;1;n/a\n1e3;>50K;biscoe;;0;01/02/2024\n8;<=50K;{ODD};;0;\n")
    warning = run("impute", "m.spc", "t.csv", "-o", "out.csv").splitlines()[1]
    assert warning.startswith("warning: The model gives probability zero to 1 row")
    assert warning.endswith("t.csv, line 4)")
    expected = f"{header}007;>50K;NA;60,50;1;n/a\n1e3;>50K;biscoe;50;0;01/02/2024\n8;<=50K;{ODD};;0;\n"
    assert re.sub(r"49,9{9}\d*|50,0{9}\d*", "50", Path("out.csv").read_text()) == expected


def test_impute_without_a_header_and_into_other_forms(run, ask):
    Path("t.csv").write_text(">50K,Oslo,,\n")
    assert re.fullmatch(r">50K,Oslo,[\d.]+,0\n", run("impute", "m.spc", "t.csv", "--unknown", "missing"))
    expected = [{"pay": ">50K", "town": "Oslo", "age": pytest.approx(50), "age>65": 0}]
    assert ask("impute", "m.spc", "t.csv", "--unknown", "missing") == expected
    run("impute", "m.spc", "t.csv", "--unknown", "missing", "-o", "out.parquet")
    assert pd.read_parquet("out.parquet").to_dict("records") == expected
    assert ask("impute", "m.spc", "t.csv", "--unknown", "missing", "--draw", "--seed", 0)[0]["age"] != pytest.approx(50)


def test_sample(run):
    arguments = ("sample", "m.spc", "-n", 2000, "--seed", 1, "--given", "town=NA", "--given", "age>0")
    run(*arguments, "-o", "out.csv")
    assert run(*arguments) == Path("out.csv").read_text()
    rows = pd.read_csv("out.csv", keep_default_na=False)
    assert (len(rows), set(rows["town"])) == (2000, {"NA"})
    assert (rows["pay"] == ">50K").mean() == pytest.approx(0.18 / 0.39, abs=0.04)


def test_info(run, ask):
    answer = ask("info", "m.spc")
    assert answer["columns"][0] == {"name": "pay", "kind": "discrete", "states": ["<=50K", ">50K"]}
    assert answer["properties"]["deterministic"]["holds"] is True
    assert answer["tractability"]["entropy"]["holds"] is True
    assert ODD in run("info", "m.spc")


def test_the_example_from_table_to_picture(run, ask):
    printed = run("fit", PENGUINS, "-o", "p.spc", "--kind", "year=discrete", "--effort", "fast")
    assert "Learned from 344 rows" in printed
    assert ask("query", "p.spc", "species", "--given", "body_mass_g>5000")["species"]["Gentoo"] > 0.9
    assert list(ask("query", "p.spc", "year")["year"]) == ["2007", "2008", "2009"]
    assert ask("score", "p.spc", PENGUINS)["impossible_rows"] == 0
    pairs = zip(
        *(text.replace("\n", ",").split(",") for text in (PENGUINS.read_text(), run("impute", "p.spc", PENGUINS))),
        strict=True,
    )
    assert all((before == after) != (before == "NA") for before, after in pairs)
    run("plot", "p.spc", PENGUINS, "-o", "p.png", "--variable", "sex", "--variable", "body_mass_g")
    assert Path("p.png").read_bytes().startswith(b"\x89PNG")


def test_fit_with_weights_dates_and_an_identifier(run, ask):
    lines = [f"person {row},{'ab'[row % 2]},{3 if row % 2 else 1},{13 + row % 5}/01/2024\n" for row in range(200)]
    Path("t.csv").write_text("name,x,w,day\n" + "".join(lines))
    Path("v.csv").write_text("name,x,w,day\n" + "".join(lines[:20]))
    printed = run("fit", "t.csv", "-o", "t.spc", "--weights", "w", "--validation", "v.csv", "--effort", "fast")
    (warning,) = [line for line in printed.splitlines() if line.startswith("warning: ")]
    assert "name" in warning
    assert ask("query", "t.spc", "x")["x"]["b"] == pytest.approx(0.75, abs=0.03)
    assert ask("query", "t.spc", "day", "-g", "day>=2024-01-15")["day"]["quantiles"]["0.5"] == "2024-01-16"
    run("plot", "t.spc", "t.csv", "-o", "t.svg")


def test_a_picture_shows_the_model_and_the_data():
    table = pd.DataFrame({"town": ["NA", "NA", "Biscoe", ODD, None]})
    towns, ages = sp.explain.plot_distributions(sp.load("m.spc"), table, variables=["town", "age"], path="m.svg").axes
    assert [bar.get_width() for bar in towns.patches] == pytest.approx([0.25, 0.5, 0, 0.25, 0.38, 0.39, 0.17, 0.06])
    masses, edges, _ = ages.patches[0].get_data()
    assert masses == pytest.approx(between(edges[:-1], edges[1:]))


def test_plot_without_matplotlib_names_the_extra(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.figure", None)
    assert "sumprod[plot]" in run("plot", "m.spc", "-o", "m.png", status=1)


def test_text_cannot_send_codes_to_the_terminal(run):
    sp.Circuit(sp.Categorical(sp.Discrete("a\x1b[2J", ["x\ny"]), [1])).save("odd.spc")
    assert run("query", "odd.spc") == "P(a\\x1b[2J)\n  x\\ny  1.0000\n"


def test_help_loads_no_heavy_library():
    program = "import sys, sumprod.cli; sumprod.cli.main([]); print({'numpy', 'rich'} & set(sys.modules))"
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "impute" in printed
    assert printed.endswith("set()\n")


def test_a_closed_pipe_is_quiet():
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "sumprod", "sample", "m.spc", "-n", "5000"]
    finished = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert finished.returncode == 141
    assert [line for line in finished.stderr.splitlines() if b"compiling" not in line] == []


def test_every_public_name_loads():
    assert all(getattr(sp, name).__name__ == name for name in sp.__all__)
    assert not hasattr(sp, "absent")


def test_a_variable_that_applies_to_some_rows(run, ask):
    days = [None if row % 2 else 40 + row % 21 for row in range(200)]
    sp.fit(pd.DataFrame({"died": [1, 0] * 100, "days": days}), effort="fast").save("died.spc")
    answer = ask("query", "died.spc")["days"]
    assert (answer["applies"], answer["mean"]) == pytest.approx((0.5, 50), rel=0.02)
    assert ask("query", "died.spc", "--given", "died=0")["days"] == {"applies": pytest.approx(0, abs=0.002)}
    assert ask("query", "died.spc", "--given", "days=45")["days"]["mean"] == 45
    assert "mean" not in run("query", "died.spc", "--given", "died=0")
