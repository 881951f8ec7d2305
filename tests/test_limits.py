"""Small files that ask for more than a limit are refused within little memory, and the limits are as documented."""

import gzip
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sumprod as sp
from sumprod import limits, storage

CAPPED = """
import pathlib, resource, sys
import bs4, pyarrow.parquet, python_calamine, sumprod as sp
readers = {"table": sp.read_table, "network": sp.bayesnet.read, "circuit": sp.formats.read, "model": sp.load}
used = int(pathlib.Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + 500_000_000,) * 2)
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        readers[path.name.split("-")[0]](path)
    except sp.InputError as error:
        print(path.name, error)
"""


def workbook(path, old, new):
    """Write a workbook with one change to the XML of its sheet."""
    sp.write_table(pd.DataFrame({"a": [1], "b": [2]}), path)
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in parts.items():
            archive.writestr(name, part.replace(old, new))


def repeated_cells(path, rows, columns):
    """Write an OpenDocument sheet of equal cells, with empty rows to its end as office programs leave them."""
    row = '<table:table-row table:number-rows-repeated="{}"><table:table-cell table:number-columns-repeated="{}" {}/>'
    filled, empty = row.format(rows, columns, 'office:value-type="float" office:value="7"'), row.format(10**6, 1024, "")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        end = "</table:table-row>"
        archive.writestr("content.xml", f'<table:table table:name="a">{filled}{end}{empty}{end}</table:table>')


def forged_model(path, change):
    sp.Circuit(sp.Indicator(sp.Discrete("x", 3), 0)).save(path)
    with storage.reading(path, "model") as (tensors, description):
        change(tensors, description)
    storage.write_tensors(path, "model", tensors, description)


@pytest.mark.skipif(sys.platform != "linux", reason="the cap is set as Linux does it")
def test_files_past_a_limit_are_refused_under_a_memory_cap(tmp_path):
    spaces, wide = gzip.compress(b" " * 2**24), " ".join(f"v{i}" for i in range(30))
    variables = "".join(f"variable {name} {{ type discrete [4] {{ a b c d }}; }}\n" for name in wide.split())
    entities = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(10))
    texts = {
        "table-bomb.csv.gz": (spaces * 600, "limit of 2,000,000,000 bytes"),
        "table-line.csv.gz": (gzip.compress(b"1," * 2**24, 1), "limit of 20,000,000 characters"),
        "table-wide.csv": (b"1," * 200_000, "more than 100,000 cells"),
        "network-bomb.bif.gz": (spaces * 600, "limit of 268,435,456 bytes"),
        "network-entries.bif": (f"{variables}probability ({wide}) {{ default 1 0 0 0; }}".encode(), "limit is 100,"),
        "network-states.uai": (b"BAYES 1 900000000000 0", "this length is 250,004"),
        "network-entities.xml": (f'<!DOCTYPE BIF [<!ENTITY e0 "a">{entities}]><BIF>&e10;</BIF>'.encode(), "entities"),
        "circuit-nested.spflow": (b"(" * 10_000_000, "limit of 200,000"),
        "circuit-nested.json": (b"[" * 10_000_000, "not a graph"),
        "circuit-states.jpc": (b"jpc 1\nI 0 0 1 900000000000", "limit is 250,000"),
        "circuit-variables.nnf": (b"nnf 1 0 900000000\nL 1", "limit is 100,000"),
    }
    for name, (contents, _) in texts.items():
        (tmp_path / name).write_bytes(contents)
    with (tmp_path / "table-large.csv").open("wb") as sparse:
        sparse.truncate(limits.MAX_TABLE_BYTES + 1)
    workbook(tmp_path / "table-corner.xlsx", b'"B2"', b'"XFD1048576"')
    repeated_cells(tmp_path / "table-repeats.ods", 10**6, 16_000)
    forged_model(tmp_path / "model-states.spc", lambda _, notes: notes["variables"][0].update(states=4_000_000))
    more = [{"type": "Real", "name": str(number)} for number in range(limits.MAX_VARIABLES)]
    forged_model(tmp_path / "model-variables.spc", lambda _, notes: notes["variables"].extend(more))
    forged_model(
        tmp_path / "model-size.spc",
        lambda arrays, _: arrays.update(block_start=np.array([0, 10**10]), block_columns=np.array([1])),
    )
    expected = {name: message for name, (_, message) in texts.items()} | {
        "table-large.csv": "limit of 2,000,000,000 bytes",
        "table-corner.xlsx": "row 1,048,576 and column 16,384",
        "table-repeats.ods": "row 1,000,000 and column 16,000",
        "model-states.spc": "damaged",
        "model-variables.spc": "limit is 100,000",
        "model-size.spc": "limit is 2e+09",
    }
    printed = subprocess.check_output([sys.executable, "-c", CAPPED, tmp_path], text=True)
    refusals = dict(line.split(" ", 1) for line in printed.splitlines())
    assert {name: refusals.get(name) for name in expected if expected[name] not in refusals.get(name, "")} == {}


@pytest.mark.parametrize(
    ("ending", "limit"), [("parquet", "CELLS"), ("parquet", "TABLE_BYTES"), ("xlsx", "TABLE_BYTES")]
)
def test_packed_tables_are_measured_as_they_would_be_unpacked(tmp_path, monkeypatch, ending, limit):
    texts, path = [f"{row:0>1000}" for row in range(200)], tmp_path / f"table.{ending}"
    sp.write_table(pd.DataFrame({"a": texts}), path)
    monkeypatch.setattr(limits, f"MAX_{limit}", 199 if limit == "CELLS" else 100_000)
    assert path.stat().st_size < 100_000
    with pytest.raises(sp.LimitError, match="limit is"):
        sp.read_table(path)


def test_a_file_that_is_measured_first_is_then_read_whole(tmp_path, monkeypatch):
    monkeypatch.setattr("sumprod.files._KEPT_UNMEASURED", 1000)
    (path := tmp_path / "table.csv.gz").write_bytes(gzip.compress(b"a,b\n" + b"0,1\n" * 100_000))
    assert sp.read_table(path).sum().tolist() == [0, 100_000]


def test_empty_cells_do_not_count(tmp_path):
    repeated_cells(tmp_path / "table.ods", 3, 2)
    assert sp.read_table(tmp_path / "table.ods").to_numpy().tolist() == [[7, 7]] * 3
    workbook(tmp_path / "table.xlsx", b"</sheetData>", b'<row r="1048576"><c r="XFD1048576" s="0"/></row></sheetData>')
    assert sp.read_table(tmp_path / "table.xlsx").to_dict("list") == {"a": [1], "b": [2]}


def test_a_variable_with_too_many_states_is_refused_before_they_are_listed():
    for states in (10**12, range(10**12)):
        with pytest.raises(sp.LimitError, match="limit is 5,000,000"):
            sp.Discrete("x", states)


def test_the_page_states_every_limit():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text("utf-8")
    stated = {name: int(value.replace(",", "")) for value, name in re.findall(r"\| ([\d,]+) \| `(MAX_\w+)`", page)}
    assert stated == {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}


def test_more_samples_than_memory_holds_are_refused():
    with pytest.raises(sp.LimitError, match=r"large\.sample"):
        sp.Circuit(sp.Bernoulli(sp.Binary("coin"), 0.5)).sample(10**12)
