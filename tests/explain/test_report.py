"""The report and the pictures: what they hold, and that users' text stays text."""

import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from bs4 import BeautifulSoup

import sumprod as sp

NAME, STATE = "<script>alert(1)</script>", '"><img src=x> & $a^$'


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    group = rng.random(400) < 0.5
    return pd.DataFrame(
        {
            NAME: np.where(group, STATE, "plain"),
            "bmi": rng.normal(np.where(group, 32, 22), 2),
            "ill": (rng.random(400) < np.where(group, 0.8, 0.1)).astype(int),
            "seen": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(300, size=400), "D"),
            "same": 2.5,
        }
    ).mask(rng.random((400, 5)) < 0.02)


def page_of(model, table, folder):
    sp.explain.report(model, table, folder / "report.html", title=NAME)
    return BeautifulSoup((folder / "report.html").read_text(encoding="utf-8"), "html.parser")


def texts(svg):
    return [element.text for element in ElementTree.fromstring(svg).iter("{http://www.w3.org/2000/svg}text")]


@pytest.mark.parametrize("method", ["auto", "cutset", "decompilable"])
def test_the_page_is_whole_and_loads_nothing(table, tmp_path, method):
    page = page_of(sp.fit(table, method=method, effort="fast"), table, tmp_path)
    assert len(page("h2")) == 6
    assert [caption.text for caption in page("figcaption")] == list(table)
    assert STATE in page.text
    assert not page(["script", "img", "link"])
    assert method == "cutset" or ("exactly this Bayesian network" in page.text) == (method == "decompilable")


def test_stated_knowledge_is_checked(table, tmp_path):
    model = sp.fit(table, knowledge=[sp.Increases("bmi", "ill")], effort="fast")
    assert page_of(model, table, tmp_path).find("td", string="bmi increases ill").next_sibling.text == "holds"


def test_impossible_rows_are_counted(tmp_path):
    model = sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 1.0))
    assert "Impossible rows: 2" in page_of(model, pd.DataFrame({"coin": [0, 0]}), tmp_path).text


def test_a_wrong_ending_writes_nothing(table, tmp_path):
    model = sp.fit(table, method="independent")
    with pytest.raises(sp.InputError, match=r"ends in \.html"):
        sp.explain.report(model, table, tmp_path / "table.csv")
    with pytest.raises(sp.InputError, match="no kind of picture"):
        model.draw(tmp_path / "model.txt")
    assert not list(tmp_path.iterdir())


def test_the_command_needs_no_plotting_library(table, tmp_path):
    sp.fit(table, method="decompilable").save(tmp_path / "m.spc")
    sp.write_table(table, tmp_path / "t.csv")
    program = "import sys; sys.modules['matplotlib'] = None; from sumprod.cli import main; main()"
    command = [sys.executable, "-c", program, "explain", "m.spc", "t.csv", "-o", "r.html"]
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == "Wrote a report on 400 rows to r.html.\n"
    assert "m.spc on t.csv" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_a_small_circuit_is_drawn_whole():
    odd, x = sp.Discrete("<b>&", ["<i>", "v"]), sp.Real("x")
    model = sp.Circuit(
        0.8 * sp.Indicator(odd, "<i>") * sp.Normal(x, 0, 1) + 0.2 * sp.Indicator(odd, "v") * sp.Normal(x, 5, 2)
    )
    leaves = ["<b>& = <i>", "x ~ Normal(0, 1)", "<b>& = v", "x ~ Normal(5, 2)"]
    assert texts(model._repr_svg_()) == ["+", "0.8", "×", "0.2", "×", *leaves]


def test_a_large_circuit_is_folded():
    model = sp.structures.einsum([sp.Binary(f"x{number}") for number in range(300)], units=4, seed=0)
    assert 10 < len(texts(model._repr_svg_())) <= 24


def test_circuits_and_context_trees_are_drawn_to_files(table, tmp_path):
    pytest.importorskip("matplotlib")
    model = sp.fit(table, method="decompilable", order=list(table))
    tree = sp.explain.context_tree(model, table)
    assert any(STATE in text for text in texts(tree._repr_svg_()))
    for drawn in (model, tree):
        drawn.draw(tmp_path / "picture.png")
        assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_a_network_is_explained_as_its_circuit(tmp_path):
    tables = {"a": [0.5, 0.5], "b": [[0.9, 0.1], [0.2, 0.8]]}
    network = sp.bayesnet.BayesianNetwork([sp.Binary("a"), sp.Binary("b")], {"b": ["a"]}, tables)
    assert sp.explain.why(network, {"b": 1}, {"a": 1})["share"]["a"] == pytest.approx(0.35)
    assert sp.explain.surprises(network, {"a": 0, "b": 1})["chance"]["b"] == pytest.approx(0.1)
    sp.explain.report(network, network.sample(50, seed=0), tmp_path / "r.html")
    assert "exactly this Bayesian network" in (tmp_path / "r.html").read_text(encoding="utf-8")
    with pytest.raises(sp.InputError, match="not a str"):
        sp.explain.report("model.spc", {"a": 0}, tmp_path / "r.html")
