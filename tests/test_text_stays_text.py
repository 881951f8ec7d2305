"""Names and states that look like markup or formulas come out of every kind of file as plain text."""

import csv
import itertools
import re
from xml.etree import ElementTree

import bs4
import openpyxl
import pandas as pd
import pytest

import sumprod as sp

pytest.importorskip("matplotlib")

ODD = ['=1+1"><b id="x">', "@x</svg><script>", '+\\"]; q -> q $^$', "-x]]>&lt;<!--"]


@pytest.fixture(scope="module")
def table():
    pairs = [*itertools.product(ODD, repeat=2), *zip(ODD * 30, ODD * 30, strict=True)]
    return pd.DataFrame(pairs, columns=ODD[:2]).assign(**{ODD[2]: lambda rows: rows[ODD[0]], ODD[3]: [0.5, 1.5] * 68})


@pytest.fixture(scope="module")
def model(table):
    return sp.fit(table, method="decompilable", effort="fast")


def test_in_spreadsheets(table, tmp_path):
    for name in ("t.csv", "t.xlsx"):
        sp.write_table(table, tmp_path / name)
        pd.testing.assert_frame_equal(sp.read_table(tmp_path / name), table)
    assert not [
        cell for row in csv.reader((tmp_path / "t.csv").read_text().splitlines()) for cell in row if cell[0] in "=+-@"
    ]
    assert {cell.data_type for row in openpyxl.load_workbook(tmp_path / "t.xlsx").active for cell in row} == {"s", "n"}


def test_in_the_report(model, table, tmp_path):
    sp.explain.report(model, table, tmp_path / "page.html", title="</title><script>")
    page = bs4.BeautifulSoup((tmp_path / "page.html").read_text("utf-8"), "html.parser")
    assert not page.select("script, #x")
    assert all(text in page.get_text() for text in ODD)


def test_in_pictures(model, tmp_path):
    model.draw(tmp_path / "circuit.svg")
    sp.bayesnet.draw({ODD[0]: [], **dict.fromkeys(ODD[1:], ODD[:1])}, tmp_path / "network.svg")
    for path in tmp_path.iterdir():
        root = ElementTree.parse(path).getroot()
        assert not {"b", "script"} & {element.tag.rpartition("}")[2] for element in root.iter()}
        assert ODD[0][:8] in "".join(root.itertext())


def test_in_graphviz_files(model, tmp_path):
    sp.formats.write(model, tmp_path / "circuit.dot")
    sp.bayesnet.draw({ODD[0]: [], **dict.fromkeys(ODD[1:], ODD[:1])}, tmp_path / "network.dot")
    for path in tmp_path.iterdir():
        outside_quotes = re.sub(r'"(?:[^"\\]|\\.)*"', "", path.read_text("utf-8"))
        assert not re.search(r'["<$@]|\bq\b', outside_quotes)
