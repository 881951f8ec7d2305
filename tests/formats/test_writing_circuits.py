"""What is written is the same distribution, in the other tool's own syntax; and the `convert` command."""

import json
from math import log
from pathlib import Path

import numpy as np
import pytest
from formats.format_samples import FILES, JOINT
from oracles import all_rows, random_discrete_case

import sumprod as sp
from sumprod.cli import main

CLINIC = Path(__file__).resolve().parents[2] / "examples" / "clinic.bif"
X, N = sp.Real("x"), sp.Count("n")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(model, name, **options):
    sp.formats.write(model, name, **options)
    return Path(name).read_text(encoding="utf-8")


def test_the_text_is_what_the_other_tools_expect():
    a = sp.Binary("a")
    model = sp.Circuit(
        0.25 * sp.Indicator(a, 0) * sp.Normal(X, -1, 1e-5) + 0.75 * sp.Bernoulli(a, 0.5) * sp.Normal(X, 2, 3)
    )
    assert written(model, "m.spflow") == (
        "(0.25*((Bernoulli(a|p=0.0) * Gaussian(x|mean=-1.0;stdev=0.00001))) + "
        "0.75*((Bernoulli(a|p=0.5) * Gaussian(x|mean=2.0;stdev=3.0))))\n"
    )
    assert [line for line in written(model, "m.jpc").splitlines() if line[0] != "c"] == [
        *["jpc 7", "L 0 0 -1", "G 1 0 2 -1.0 1e-05", "P 2 0 2 0 1"],
        *[f"C 3 0 1 {log(0.5)} {log(0.5)}", "G 4 0 2 2.0 3.0", "P 5 0 2 3 4", f"S 6 0 2 2 {log(0.25)} 5 {log(0.75)}"],
    ]


def test_named_variables_keep_their_order():
    a, b = sp.Binary("a"), sp.Binary("b")
    sp.formats.write(sp.Circuit(sp.Bernoulli(a, 0.1) * sp.Bernoulli(b, 0.2), [b, a]), "m.txt")
    assert np.exp(sp.formats.read("m.txt").log_prob(np.array([[1, 0]]))) == pytest.approx(0.2 * 0.9)


@pytest.mark.parametrize("seed", range(9))
def test_random_circuits_keep_their_distribution(seed):
    model, table = random_discrete_case(seed)
    sp.formats.write(model, "m.jpc.gz")
    sp.formats.write(model, "m.txt", numbered=True)
    for again in (sp.formats.read("m.jpc.gz"), sp.formats.read("m.txt", variables=model.variables)):
        assert again.variables == model.variables
        assert np.exp(again.log_prob(all_rows(model.variables))) == pytest.approx(table.ravel(), rel=1e-12, abs=0)
        assert again.log_partition == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("kind", ["cp", "tucker", "smallest", "topological"])
def test_vector_nodes_and_constants_are_expanded(kind):
    if kind in ("cp", "tucker"):
        variables = [sp.Discrete(name, 3) for name in "abcde"]
        model = sp.structures.einsum(variables, regions="random-tree", layer=kind, units=3, seed=0)
    else:
        model = sp.bayesnet.read(CLINIC).compile(kind)
    sp.formats.write(model, "m.jpc")
    rows = all_rows(model.variables)
    assert sp.formats.read("m.jpc").log_prob(rows) == pytest.approx(model.log_prob(rows), abs=1e-5)
    assert written(model, "m.dot").count(" -> ") <= model.graph.size


@pytest.mark.parametrize(
    ("name", "leaf"),
    [
        ("m.txt", sp.LogNormal(X, 0.5, 2)),
        ("m.txt", sp.Gamma(X, 3, 2)),
        ("m.txt", sp.Exponential(X, 0.5)),
        ("m.txt", sp.Poisson(N, 2.5)),
        ("m.txt", sp.Uniform(X, 1, 3)),
        ("m.txt", sp.Uniform(N, 1, 3)),
        ("m.txt", sp.Histogram(X, [0, 1, 3], [0.25, 0.75])),
        ("m.txt", sp.Histogram(N, [0, 1, 3], [0.25, 0.75])),
        ("m.jpc", sp.Binomial(N, 10, 0.8)),
    ],
)
def test_each_kind_of_leaf_comes_back(name, leaf):
    model, rows = sp.Circuit(leaf), np.array([[0], [0.5], [1], [2], [3], [4]])
    sp.formats.write(model, name)
    assert sp.formats.read(name).log_prob(rows) == pytest.approx(model.log_prob(rows))


@pytest.mark.parametrize(
    ("name", "leaf", "cause"),
    [
        ("m.jpc", sp.LogNormal(X, 0, 1), "LogNormal leaves of x"),
        ("m.jpc", sp.Histogram(X, [0, 1], [1]), "Histogram leaves of x"),
        ("m.txt", sp.Binomial(N, 3, 0.5), "Binomial leaves of n"),
        ("m.txt", sp.Histogram(X, [0, 0, 1], [0.5, 0.5]), "point masses in the histograms of x"),
        ("m.txt", sp.Indicator(sp.Discrete("risk", [1, "1"]), 1), "states of risk"),
        ("m.txt", sp.Normal(sp.Real("a|b"), 0, 1), "name 'a|b'"),
        ("m.psdd", sp.Normal(X, 0, 1), "cannot be written"),
    ],
)
def test_what_a_format_cannot_hold_is_refused_and_nothing_is_lost(name, leaf, cause):
    Path(name).write_text("before")
    with pytest.raises(sp.InputError, match=cause):
        sp.formats.write(sp.Circuit(leaf), name)
    assert Path(name).read_text() == "before"


def test_names_and_states_stay_text():
    variable = sp.Discrete('größe"];\nL 0 \\N &lt;', ["小", 1, "1", 2.5])
    model = sp.Circuit(sp.Indicator(variable, "小"))
    assert 'label="größe\\"]; L 0 \\\\N &amp;lt; = 小"' in written(model, "m.dot")
    sp.formats.write(model, "m.jpc")
    assert sp.formats.read("m.jpc").variables == (variable,)


def test_an_expansion_past_the_limit_is_refused():
    node = sp.Bernoulli(sp.Binary("a"), 0.5)
    for _ in range(80):
        node = sp.Sum([node, node], [0.5, 0.5])
    with pytest.raises(sp.LimitError, match="repeats shared nodes"):
        sp.formats.write(sp.Circuit(node), "m.txt")
    wide = sp.structures.einsum(
        [sp.Binary(name) for name in "abcd"], regions="random-tree", layer="cp", units=256, seed=0
    )
    with pytest.raises(sp.LimitError, match="100,000"):
        sp.formats.write(wide, "m.dot")


@pytest.fixture
def run(capsys):
    for name, text in FILES.items():
        Path(name).write_text(text)

    def run(*arguments, status=0):
        actual, printed = main(list(map(str, arguments))), capsys.readouterr()
        assert actual == status, printed.err
        return printed.err if status else printed.out

    return run


def test_convert_goes_from_any_circuit_to_any_other(run):
    run("convert", "m.psdd", "-o", "a.spc", "--variables", "x, y")
    run("convert", "a.spc", "-o", "b.model", "--to", "spflow")
    run("convert", "b.model", "--from", "spflow", "-o", "c.jpc")
    for model in ("m.ac", "c.jpc"):
        assert json.loads(run("query", model, "x=0", "y=1", "--json"))["probability"] == pytest.approx(JOINT[1])
    run("convert", "d4.nnf", "--variables", 3, "-o", "d.spc")
    assert sp.load("d.spc").log_partition == pytest.approx(log(6))
    sp.load("a.spc").save("ours.json")
    assert "2 variables" in run("info", "ours.json")


def test_convert_draws_a_network_as_its_arcs_unless_told_otherwise(run):
    run("convert", CLINIC, "-o", "arcs.dot")
    run("convert", CLINIC, "-o", "units.dot", "--to", "dot")
    run("convert", CLINIC, "-o", "clinic.jpc")
    assert Path("arcs.dot").read_text("utf-8").count("->") == 7 < Path("units.dot").read_text("utf-8").count("->")
    assert sp.formats.read("clinic.jpc").variables == sp.bayesnet.read(CLINIC).compile().variables


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["m.jpc", "-o", "m.jpc"], "would replace"),
        (["m.jpc", "-o", "m.bif"], "sumprod decompile"),
        (["m.jpc", "-o", "m.csv"], "must name a model"),
        (["m.jpc", "-o", "a.nnf"], "cannot be written"),
        (["m.jpc", "-o", "a.spc", "--numbered"], "applies only"),
        ([CLINIC, "-o", "a.spc", "--vtree", "m.vtree"], "applies only"),
        ([CLINIC, "-o", "a.spflow"], "numbered"),
    ],
)
def test_convert_names_the_cause_of_a_refusal(run, arguments, cause):
    assert cause in run("convert", *arguments, status=1)
