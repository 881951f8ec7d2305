"""What is written, as other programs see it and as it is read back."""

import csv
import datetime
import io
import re
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pytest

import sumprod as sp

ENDINGS = ["csv", "tsv", "csv.gz", "parquet", "xlsx", "CSV"]
FORMULAS = ["=1+1", "+cmd", "-A1", "@SUM(A1)", "'=quoted", "\t=1", "a;=1"]


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_table_comes_back_unchanged(tmp_path, ending):
    table = pd.DataFrame(
        {
            "=name": [*FORMULAS, 'say "hi", then\ngo'],
            "größe": ["小", "大", "None", None, "+", "-", "it's", "小"],
            "code": ["007", "120"] * 4,
            "real": [0.1 + 0.2, -1e-300, 1e22, np.nan, np.inf, 1.234, -5.0, 2.0**60],
            "count": np.arange(-4, 4),
            "flag": [True, False] * 4,
            "day": pd.to_datetime(["2024-02-01", None] * 4).as_unit("us"),
            "time": pd.date_range("1850-01-01 10:30", periods=8, freq="9000D", unit="us"),
            "zoned": pd.date_range("2024-01-01", periods=8, freq="7h", tz="UTC", unit="us"),
        }
    )
    sp.write_table(table, path := tmp_path / f"t.{ending}")
    pd.testing.assert_frame_equal(sp.read_table(path), table, check_exact=True)


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize(
    "columns",
    [
        {"0": [0, 1, 0], "1": [1, 1, 0]},
        {"0": ["a", "b"], "1": ["c", "d"]},
        {"0": ["a", "b"]},
        {"x": [1.5, np.nan, 2.0]},
        {"x": [np.nan, 1.5], "y": [None, "a"]},
        {"x": ["x", "x"], "y": ["y", "z"]},
        {"body mass": ["very light", "rather heavy"]},
    ],
    ids=str,
)
def test_awkward_tables_come_back_unchanged(tmp_path, ending, columns):
    sp.write_table(table := pd.DataFrame(columns), path := tmp_path / f"t.{ending}")
    # A sheet has no quotes by which to mark a header that looks like its data.
    options = {"header": True} if ending == "xlsx" and columns.get("x") == ["x", "x"] else {}
    pd.testing.assert_frame_equal(sp.read_table(path, **options), table)


def test_the_text_that_is_written():
    stream = io.BytesIO()
    sp.write_table(pd.DataFrame({"a": [1.0, 2.0], "b": ["x,y", None], "c": pd.Categorical([-1, 3])}), stream)
    assert stream.getvalue() == b'a,b,c\n1.0,"x,y",-1\n2.0,,3\n'


@pytest.mark.parametrize("dtype", ["float64", "Float64", "float64[pyarrow]"])
def test_whole_floats_of_any_type_with_and_without_a_gap(dtype):
    table = pd.DataFrame({"gap": [1.0, None], "full": [1.0, 2.0]}, dtype=dtype)
    sp.write_table(table, stream := io.BytesIO())
    assert stream.getvalue() == b"gap,full\n1,1.0\n,2.0\n"


def test_no_cell_is_a_formula(tmp_path):
    table = pd.DataFrame({"=name": FORMULAS})
    for ending in ("csv", "xlsx"):
        sp.write_table(table, tmp_path / f"t.{ending}")
    with open(tmp_path / "t.csv", newline="") as file:
        assert not any(cell.startswith(tuple("=+-@\t")) for (cell,) in csv.reader(file))
    cells = [cell for (cell,) in openpyxl.load_workbook(tmp_path / "t.xlsx").active]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ["=name", *FORMULAS]]


@pytest.mark.parametrize(("name", "cell"), [("t.xlsx", "\x01"), ("t.xls", "a"), ("t.parquet.gz", "a")])
def test_a_refusal_leaves_the_old_file_alone(tmp_path, name, cell):
    (path := tmp_path / name).write_text("old")
    with pytest.raises(sp.InputError):
        sp.write_table(pd.DataFrame({"a": ["fine", cell]}), path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [(name, "old")]


def test_a_workbook_as_people_make_it(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Exported on Monday"])
    sheet = book.create_sheet("Visits")
    for row in (
        ["Clinic visits"],
        [],
        [None, "note", "kg", "day"],
        [None, "two\nlines", 1.234, datetime.date(2024, 2, 1)],
        [],
        [None, "b", " 70.5", datetime.datetime(2024, 2, 2, 9, 30)],
    ):
        sheet.append(row)
    book.save(path := tmp_path / "t.xlsx")
    with pytest.warns(sp.SumprodWarning, match="empty rows"):
        file = sp.tables.TableFile(path)
    assert file.frame.to_dict("list") == {
        "note": ["two\nlines", "b"],
        "kg": [1.234, 70.5],
        "day": [pd.Timestamp(2024, 2, 1), pd.Timestamp(2024, 2, 2, 9, 30)],
    }
    assert file.place(1) == "t.xlsx, row 6"
    with pytest.raises(sp.InputError, match="Did you mean 'Visits'"):
        sp.read_table(path, sheet="visit")


def test_merged_cells_and_further_sheets(tmp_path):
    book = openpyxl.Workbook()
    for sheet in (book.active, book.create_sheet("Other")):
        for row in (["ward", "kg"], ["east", 1], [None, 2], ["west", 3]):
            sheet.append(row)
    book.active.merge_cells("A2:A3")
    book.save(path := tmp_path / "t.xlsx")
    with pytest.warns(sp.SumprodWarning, match="only 'Sheet' was read"):
        assert sp.read_table(path)["ward"].tolist() == ["east", "east", "west"]
    assert sp.read_table(path, sheet="Other")["ward"].isna().tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("ending", "cell"),
    [("csv", np.array([1, 2])), ("xlsx", [1, 2]), ("xlsx", 2**53 + 1), ("xlsx", Decimal("0.12345678901234567890"))],
)
def test_what_a_form_cannot_hold_is_an_error(tmp_path, ending, cell):
    table = pd.DataFrame({"n": [1, 2], "odd": [cell, cell]})
    with pytest.raises(sp.InputError, match="column 'odd'"):
        sp.write_table(table, tmp_path / f"t.{ending}")
    sp.write_table(table, tmp_path / "t.parquet")
    assert np.all(sp.read_table(tmp_path / "t.parquet")["odd"][0] == cell)


def test_text_in_a_workbook_stays_text(tmp_path):
    texts = ["1.10", "NA", " pad ", "a_x0020_b", "a\rb", "2024-01-31", "TRUE"]
    table = pd.DataFrame({f"c{number}": [text] * 3 for number, text in enumerate(texts)}).assign(n=[1, 2, 3])
    sp.write_table(table, tmp_path / "t.xlsx")
    pd.testing.assert_frame_equal(sp.read_table(tmp_path / "t.xlsx"), table)


def workbook(path, *rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def test_only_the_text_among_a_workbooks_cells_is_parsed(tmp_path):
    hours = datetime.timedelta(hours=30)
    rows = [["kg", "stay", "doors", "n"], [1.234, hours, 2, -9], ["1,5", hours, "more", 3], ["n/a", None, 4, 5]]
    table = sp.read_table(workbook(tmp_path / "t.xlsx", *rows), missing=[-9])
    assert table.astype(object).where(table.notna(), None).to_dict("list") == {
        "kg": [1.234, 1.5, None],
        "stay": [hours, hours, None],
        "doors": [2, "more", 4],
        "n": [None, 3, 5],
    }
    with pytest.raises(sp.CellError, match=r"not 'low'.*t.xlsx, row 3"):
        sp.read_table(workbook(tmp_path / "t.xlsx", ["kg"], [1.5], ["low"], [2.5]))


def test_a_model_reads_the_dates_that_a_workbook_has_as_text(tmp_path):
    rows = [[f"{day}/01/2024", f"{day},5", str(10_000 + 997 * day)] for day in range(10, 25)] * 3
    path = workbook(tmp_path / "t.xlsx", ["day", "kg", "code"], *rows, [None, None, "19970"])
    model = sp.fit(path, method="independent")
    assert [type(variable) for variable in model.variables] == [sp.Date, sp.Real, sp.Discrete]
    sp.large.impute(model, path, tmp_path / "out.xlsx")
    _, *observed, (day, kg, _) = map(list, openpyxl.load_workbook(tmp_path / "out.xlsx").active.values)
    assert observed == rows
    assert re.fullmatch(r"\d\d/01/2024", day) and 10 < float(kg.replace(",", ".")) < 25


def test_any_kind_of_path_chooses_the_form_of_a_rewritten_table(tmp_path):
    class Target:
        def __fspath__(self):
            return str(tmp_path / "b.parquet")

    (tmp_path / "a.csv").write_text("x,y\n1,2.50\n3,4\n")
    original = sp.tables.TableFile(tmp_path / "a.csv")
    sp.tables.write_like(original, original.frame, Target())
    assert pd.read_parquet(tmp_path / "b.parquet")["y"].tolist() == [2.5, 4.0]
