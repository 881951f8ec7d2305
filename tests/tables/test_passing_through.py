"""Every cell that is not a gap comes out of `impute` and `score` as it went in, between any two forms of file.

Files are made and read back by csv, PyArrow and openpyxl, so that a reader and a writer cannot be wrong together.
"""

import csv
import datetime
import itertools
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.escape import unescape

import sumprod as sp
from sumprod.cli import main
from sumprod.tables.stream import files

ROWS = 48
EPOCH = datetime.datetime(2001, 1, 1)
TEXTS = ["007", "1.10", "1.1", "NA", "2-", "TRUE", "a,b", 'say "hi"', "two\nlines", "größe", "x_x0020_y", "31/01/2024"]


def after_epoch(rng, **most):
    return EPOCH + datetime.timedelta(**{unit: int(rng.integers(count)) for unit, count in most.items()})


# For each kind of column: its type, the kind of variable that can model it, and a random value.
COLUMNS = {
    "small": (pa.int16(), "count", lambda rng: int(rng.integers(90))),
    "long": (pa.int64(), "real", lambda rng: int(rng.integers(10**18, 2 * 10**18))),
    "negative_long": (pa.int64(), None, lambda rng: -int(rng.integers(10**18, 2 * 10**18))),
    "real": (pa.float64(), "real", lambda rng: rng.normal() * 10.0 ** rng.integers(-3, 4)),
    "single": (pa.float32(), "real", lambda rng: int(rng.integers(4000)) / 8),
    "price": (pa.decimal128(9, 2), "real", lambda rng: Decimal(int(rng.integers(10**6))).scaleb(-2)),
    "flag": (pa.bool_(), "discrete", lambda rng: bool(rng.integers(2))),
    "ward": (pa.string(), "discrete", lambda rng: str(rng.choice(["East", "west wing", "None"]))),
    "view": (pa.string_view(), "discrete", lambda rng: str(rng.choice(["up", "down"]))),
    "grade": (pa.dictionary(pa.int8(), pa.string()), "discrete", lambda rng: str(rng.choice(["low", "high"]))),
    "site": (pa.string(), "discrete", lambda rng: str(rng.choice(["001", "01", "020"]))),
    "note": (pa.large_string(), None, lambda rng: str(rng.choice(TEXTS))),
    "day": (pa.date32(), "date", lambda rng: after_epoch(rng, days=9000).date()),
    "moment": (pa.timestamp("ms"), "date", lambda rng: after_epoch(rng, milliseconds=10**11)),
    "zoned": (
        pa.timestamp("us", "UTC"),
        "date",
        lambda rng: after_epoch(rng, seconds=10**8).replace(tzinfo=datetime.UTC),
    ),
    "until": (pa.timestamp("us"), None, lambda rng: datetime.datetime(int(rng.choice([1850, 2024, 9999])), 12, 31)),
    "stay": (pa.duration("us"), None, lambda rng: datetime.timedelta(hours=int(rng.integers(1, 99)))),
    "clock": (pa.time64("us"), None, lambda rng: after_epoch(rng, minutes=1400).time()),
}
NOT_IN_SHEETS = {"long", "negative_long"}
TEXT_IN_SHEETS = {"zoned", "until"}
FORMS = ["csv", "parquet", "xlsx"]


@pytest.fixture(autouse=True)
def in_scratch_folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def random_table(rng, source):
    """Return the columns of a table with gaps, and the kind of variable for each."""
    choices = [name for name in COLUMNS if source != "xlsx" or name not in NOT_IN_SHEETS | TEXT_IN_SHEETS]
    columns = {"key": [f"row {number}" for number in range(ROWS)], "weight": rng.normal(size=ROWS).tolist()}
    kinds = {"key": "ignore", "weight": "real"}
    for name in map(str, rng.choice(choices, 7, replace=False)):
        _, kind, draw = COLUMNS[name]
        columns[name] = [None if rng.random() < 0.15 else draw(rng) for _ in range(ROWS)]
        kinds[name] = kind if kind and rng.random() < 0.7 else "ignore"
    return columns, kinds


def save(columns, path):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    if path.suffix == ".parquet":
        types = {name: kind for name, (kind, _, _) in COLUMNS.items()}
        pq.write_table(pa.table({name: pa.array(cells, types.get(name)) for name, cells in columns.items()}), path)
    elif path.suffix == ".csv":
        with path.open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows(rows)
    else:
        book = openpyxl.Workbook()
        for row in rows:
            book.active.append([cell.replace("_x", "_x005F_x") if isinstance(cell, str) else cell for cell in row])
        book.save(path)


def load(path):
    if path.suffix == ".parquet":
        return pq.read_table(path).to_pydict()
    if path.suffix == ".csv":
        with path.open(newline="", encoding="utf-8") as file:
            names, *rows = ([cell or None for cell in row] for row in csv.reader(file))
    else:
        cells = openpyxl.load_workbook(path).active.values
        names, *rows = ([unescape(cell) if isinstance(cell, str) else cell for cell in row] for row in cells)
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


def is_same(found, value, may_be_text):
    """Return whether a cell holds a value exactly. Only where a file has no type for it may the cell be text."""
    if isinstance(value, str) or (isinstance(found, str) and not may_be_text):
        return found == value
    match value:
        case bool():
            return found is value or str(found).lower() == str(value).lower()
        case int() | Decimal():
            return Decimal(str(found)) == value
        case float():
            return float(found) == value
        case datetime.date():
            return pd.Timestamp(found) == pd.Timestamp(value)
        case datetime.timedelta():
            return pd.Timedelta(found) == value
    return str(found) == str(value)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("source", "target"), list(itertools.product(FORMS, repeat=2)))
def test_random_tables_between_every_pair_of_forms(source, target, seed, monkeypatch, capsys):
    rng = np.random.default_rng([seed, FORMS.index(source), FORMS.index(target)])
    columns, kinds = random_table(rng, source)
    before, after = Path(f"before.{source}"), Path(f"after.{target}")
    save(columns, before)
    stored = load(before)
    ignored = [name for name, kind in kinds.items() if kind == "ignore"]
    model = sp.fit(sp.large.Files(before, text=ignored), method="independent", kinds=kinds)
    in_parts, by_command = divmod(seed % 4, 2)
    if in_parts:
        monkeypatch.setattr(files, "BLOCK_BYTES", 1200)
        monkeypatch.setattr(files, "BATCH_CELLS", 100)
    model.save("model.spc")

    def impute():
        if not by_command:
            sp.large.impute(model, before, after)
        elif main(["impute", "model.spc", str(before), "-o", str(after)]):
            raise sp.InputError(capsys.readouterr().err)

    if source == "parquet" and target == "xlsx" and NOT_IN_SHEETS & set(columns):
        with pytest.raises(sp.InputError, match=r"A sheet cannot hold '-?\d{19}'"):
            impute()
        assert not after.exists()
        return
    impute()
    written = load(after)
    assert list(written) == list(columns)
    for name, values in columns.items():
        may_be_text = target == "csv" or (target == "xlsx" and name in TEXT_IN_SHEETS)
        may_be_text |= source == "csv" and name in {"stay", "clock", *NOT_IN_SHEETS}
        for value, old, new in zip(values, stored[name], written[name], strict=True):
            if value is None:
                assert (new is None) == (name in ignored), name
            elif source == target:
                assert (new, type(new)) == (old, type(old)), name
            else:
                assert is_same(new, old if source == "xlsx" and isinstance(value, float) else value, may_be_text), name
    if source == target == "parquet":
        assert pq.read_schema(after) == pq.read_schema(before)
    read_back = sp.read_table(after, variables=model.variables)
    np.testing.assert_allclose(model.log_prob(read_back), model.log_prob(model.impute(before)), rtol=1e-5)


def certain(variable, value):
    """Return a model whose guess is known."""
    if isinstance(variable, sp.Discrete):
        return sp.Circuit(sp.Indicator(variable, value))
    return sp.Circuit(
        sp.Normal(variable, value, 1) if isinstance(variable, sp.Real) else sp.Uniform(variable, value, value)
    )


@pytest.mark.filterwarnings("ignore:x was read as numbers")
@pytest.mark.parametrize(
    ("observed", "variable", "guess", "written"),
    [
        ("1.234,56", sp.Real("x"), 2345.5, "2345,5"),
        ("44,64 €", sp.Real("x"), 1.125, "1,125 €"),
        ("-$4.50", sp.Real("x"), 1.5, "$1.5"),
        ("64,6 kg", sp.Real("x"), 70.25, "70,25 kg"),
        ("44,6 %", sp.Real("x"), 0.375, "37,5 %"),
        ("284%", sp.Real("x"), 3.125, "312.5%"),
        ("7", sp.Real("x"), 1.125, "1.1250"),
        ("12000000000", sp.Real("x"), 13e9, "13000000000"),
        ("1/31/24", sp.Date("x"), "2024-02-03", "02/03/24"),
        ("31.01.2024 10:30", sp.Date("x", "s"), "2024-02-03 11:00", "03.02.2024 11:00:00"),
        ("20240131", sp.Date("x"), "2024-02-03", "20240203"),
        ("1949-01", sp.Date("x", "M"), "1950-03", "1950-03"),
        ("TRUE", sp.Discrete("x", [False, True]), True, "TRUE"),
        ("-ve", sp.Discrete("x", ["+ve", "-ve"]), "-ve", "-ve"),
        ("-ve", sp.Discrete("x", ["=1+1", "-ve"]), "=1+1", "'=1+1"),
    ],
)
def test_a_guess_is_spelled_like_its_column(observed, variable, guess, written):
    Path("t.csv").write_text(f"phone;x\n+49 30 1;{observed}\n n/a ;\n", "utf-8")
    sp.large.impute(certain(variable, guess), "t.csv", "out.csv")
    assert Path("out.csv").read_text("utf-8") == f"phone;x\n+49 30 1;{observed}\n n/a ;{written}\n"
    read_back = sp.read_table("out.csv", variables=[variable])["x"]
    assert variable.encode(read_back.array)[1] == variable.encode_one(guess)


def test_codes_keep_their_zeros_when_only_a_late_block_shows_them(monkeypatch):
    monkeypatch.setattr(files, "BLOCK_BYTES", 1000)
    codes = [*(f"{number}.50" for number in range(500)), "007"]
    Path("t.csv").write_text("code,n,x\n" + "".join(f"{code},{'' if code == '007' else 5},\n" for code in codes))
    sp.large.score(certain(sp.Real("x"), 1.0), "t.csv", "out.parquet")
    table = pq.read_table("out.parquet")
    assert (table["code"].to_pylist(), table["n"].type) == (codes, pa.int64())


def test_names_are_written_as_they_were():
    Path("t.csv").write_text(",Body Mass,n,n\n0,,1,2\n1,3.5,1,2\n")
    sp.large.impute(certain(sp.Real("body_mass"), 1.5), "t.csv", "out.csv")
    assert Path("out.csv").read_text() == ",Body Mass,n,n\n0,1.5,1,2\n1,3.5,1,2\n"


@pytest.mark.parametrize("index", [pd.RangeIndex(1000, 1600, 2, name="id"), pd.Index(np.arange(300) ** 2, name="id")])
def test_what_pandas_saves_in_parquet(index, monkeypatch):
    monkeypatch.setattr(files, "BATCH_CELLS", 100)
    table = pd.DataFrame(
        {
            "x": [1.5, np.nan] * 150,
            "n": pd.array([2**62 + 1, None] * 150, "Int64"),
            "size": pd.Categorical(["small", "large"] * 150, ["small", "medium", "large"], ordered=True),
            "month": pd.period_range("2000-01", periods=300, freq="M"),
            "lists": [[1], []] * 150,
        },
        index,
    )
    table.to_parquet("t.parquet")
    sp.large.impute(certain(sp.Real("x"), 1.5), "t.parquet", "out.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("out.parquet"), pd.read_parquet("t.parquet").assign(x=1.5).reset_index()
    )


@pytest.mark.parametrize(("moment", "unit"), [("9999-12-31", "us"), ("2024-01-01 00:00:00.000000001", "ns")])
def test_the_96_bit_times_of_spark_and_impala(moment, unit):
    table = pa.table({"until": np.array([moment], f"datetime64[{unit}]")})
    pq.write_table(table, "t.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert sp.read_table("t.parquet")["until"].tolist() == [pd.Timestamp(moment)]


def test_the_names_of_hive_folders_keep_their_digits():
    table = pd.DataFrame({"x": [1.5, np.nan, 1.5], "site": ["001", "01", "a/b"], "year": [2023, 2024, 2024]})
    table.to_parquet("folder", partition_cols=["site", "year"])
    sp.large.impute(certain(sp.Real("x"), 1.5), "folder", "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == table.assign(x=1.5).to_dict("list")


@pytest.mark.parametrize("in_pandas", [False, True])
def test_arrow_tables_in_memory(in_pandas):
    rng = np.random.default_rng(0)
    columns = {name: pa.array([draw(rng) for _ in range(ROWS)], kind) for name, (kind, _, draw) in COLUMNS.items()}
    columns = {name: pa.array([None, *cells.to_pylist()[1:]], cells.type) for name, cells in columns.items()}
    table = pa.table(columns)
    rows = table.to_pandas(types_mapper=pd.ArrowDtype) if in_pandas else table
    kinds = {name: kind or "ignore" for name, (_, kind, _) in COLUMNS.items()}
    filled = sp.fit(rows, method="independent", kinds=kinds).impute(rows)
    filled = pa.table(filled).replace_schema_metadata()
    assert filled.schema == table.schema
    assert filled[1:].to_pydict() == table[1:].to_pydict()
    assert [name for name in COLUMNS if filled[name].null_count] == [name for name in kinds if kinds[name] == "ignore"]


def test_the_missing_option_holds_for_parquet_too():
    pq.write_table(pa.table({"x": [-999, 2], "other": [-999, 2**62 + 1]}), "t.parquet")
    sp.large.impute(certain(sp.Real("x"), 7.0), sp.large.Files("t.parquet", missing=[-999]), "out.parquet")
    assert pq.read_table("out.parquet").to_pydict() == {"x": [7, 2], "other": [-999, 2**62 + 1]}


@pytest.mark.parametrize("rows", [0, 2])
@pytest.mark.parametrize(("source", "target"), list(itertools.product(FORMS, repeat=2)))
def test_tables_without_rows_and_columns_without_values(source, target, rows):
    model = sp.Circuit(sp.Indicator(sp.Discrete("kind", ["a"]), "a") * sp.Uniform(sp.Date("when"), *["2024-01-31"] * 2))
    save({"kind": [None] * rows, "when": [None] * rows, "n": [1] * rows}, Path(f"t.{source}"))
    assert sp.large.impute(model, f"t.{source}", f"out.{target}") == rows
    expected = {"kind": ["a"] * rows, "when": [pd.Timestamp("2024-01-31")] * rows, "n": [1] * rows}
    assert sp.read_table(f"out.{target}").to_dict("list") == expected


@pytest.mark.parametrize(
    "cells", [["038.9", "250.01"], ["12345678901234567.89", "1.5"], ["9007199254740993", "1.5"], ["$5", "$6"]]
)
def test_an_unused_column_stays_text_if_numbers_would_say_less(cells):
    Path("t.csv").write_text(f"code,id,x\n{cells[0]},20010101,\n{cells[1]},20010102,\n,20010103,\n")
    sp.large.impute(certain(sp.Real("x"), 1.5), "t.csv", "out.parquet")
    expected = {"code": [*cells, None], "id": [20010101, 20010102, 20010103], "x": [1.5] * 3}
    assert pq.read_table("out.parquet").to_pydict() == expected


def test_an_unused_column_of_words_and_numbers_in_a_sheet_keeps_every_word():
    save({"code": ["a", 5, "NA"], "x": [1.5, None, 1.5]}, Path("t.xlsx"))
    sp.large.impute(certain(sp.Real("x"), 1.5), "t.xlsx", "out.parquet")
    assert pq.read_table("out.parquet")["code"].to_pylist() == ["a", "5", "NA"]


@pytest.mark.parametrize("target", FORMS)
def test_times_of_day_keep_their_nanoseconds(target):
    table = pa.table({"at": pa.array([1, None], pa.time64("ns")), "x": [None, 1.5]})
    pq.write_table(table, "t.parquet")
    sp.large.impute(certain(sp.Real("x"), 1.5), "t.parquet", output := Path(f"out.{target}"))
    if target == "parquet":
        assert pq.read_table(output)["at"] == table["at"]
    else:
        assert load(output)["at"] == ["00:00:00.000000001", None]
