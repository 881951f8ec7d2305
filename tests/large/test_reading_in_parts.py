"""A file read in parts gives what `read_table` gives."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sumprod as sp
from sumprod.large import Files

COUNT = 1500
LINES = [f"{row},{row / 8},{'größe' if row % 3 else 'klein'}" for row in range(COUNT)]
PLAIN = "\n".join(["n,x,word", *LINES])
DAYS = pd.Series(pd.date_range("2024-01-20", periods=COUNT, freq="D")).sort_values(key=lambda days: -days.dt.day)
TEXTS = {
    "no last line end": PLAIN.encode(),
    "Windows, with a mark": ("\ufeff" + PLAIN + "\n").replace("\n", "\r\n").encode(),
    "old Mac": PLAIN.replace("\n", "\r").encode(),
    "one column with gaps": "\n".join(["x", *["1.5", "", "2"] * (COUNT // 3)]).replace("2", "2" + " " * 40).encode(),
    "gzip": gzip.compress(PLAIN.encode()),
    "no header": "\n".join(LINES).encode(),
    "a title and empty lines": ("Weights of 2024\n\n" + PLAIN.replace("0,", "0,", 1).replace("\n7", "\n\n7")).encode(),
    "many empty lines": (PLAIN + "\n" * 30_000).encode(),
    "semicolons": ("sep=;\n" + PLAIN.replace(",", ";").replace(".", ",")).encode(),
    "spaces": PLAIN.replace(",", "   ").encode(),
    "an empty last column": PLAIN.replace("\n", ",\n").encode() + b",\n",
    "line ends in cells": PLAIN.replace("größe", '"a\nlong,\n""cell""\n"').encode(),
    "a lone quote": PLAIN.replace("größe", '"two\nlines"').replace("klein", '5" pipe').encode(),
    "rows like notes": "\n".join(
        ["ward,x", *["East,1"] * 200, *["# 7 of East,"] * (COUNT - 201), "West,2" + " " * 900]
    ).encode(),
    "a day order that late parts leave open": "\n".join(["day,k", *DAYS.dt.strftime("%d/%m/%Y,1")]).encode(),
}


def joined(path, **options):
    parts = list(Files(path, **options))
    assert len(parts) > 1
    return pd.concat([part.frame for part in parts], ignore_index=True)


@pytest.mark.parametrize("name", TEXTS)
def test_text_as_people_save_it(name):
    Path("t.csv").write_bytes(TEXTS[name])
    whole = sp.read_table("t.csv")
    assert len(whole) == COUNT
    pd.testing.assert_frame_equal(joined("t.csv"), whole)


def test_a_late_number_that_changes_the_earlier_ones_is_an_error():
    Path("t.csv").write_text("town\tpeople\n" + "Au\t1.234\n" * 3000 + "Wien\t1.234.567\n")
    with pytest.raises(sp.FileFormatError, match="which mark people has for decimals"):
        joined("t.csv")
    pd.testing.assert_frame_equal(joined("t.csv", decimal=","), sp.read_table("t.csv"))


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_encodings_must_be_named(encoding, recwarn):
    Path("t.csv").write_bytes(("\ufeff" + PLAIN).encode(encoding))
    with pytest.raises(sp.FileFormatError, match="needs the `encoding` option"):
        joined("t.csv")
    pd.testing.assert_frame_equal(joined("t.csv", encoding=encoding[:6]), sp.read_table("t.csv"))


@pytest.mark.parametrize("label", ["", "Total", "World"])
@pytest.mark.parametrize("excess", [0, 1])
def test_totals_are_judged_as_in_a_whole_file(label, excess, recwarn):
    rows = "".join(f"site {row},{row},{row / 8}\n" for row in range(COUNT))
    Path("t.csv").write_text(f"site,n,x\n{rows}{label},{sum(range(COUNT)) + excess},\n")
    is_refused = (label, excess) in (("Total", 1), ("World", 0))
    for read in (joined, sp.read_table):
        if is_refused:
            with pytest.raises(sp.FileFormatError, match="could be a summary or data"):
                read("t.csv")
        else:
            assert len(read("t.csv")) == COUNT + excess
    assert sum("holds the sums" in str(notice.message) for notice in recwarn) >= (not is_refused and not excess)


def test_options_and_footers():
    Path("t.csv").write_bytes((PLAIN + "\nTotal,5,\n\nSource: the vet\n").encode("cp1250"))
    table = joined("t.csv", encoding="cp1250", missing=["0.125"], text=["n"], footer=2)
    with pytest.raises(sp.FileFormatError, match="starts with 'Total'"), pytest.warns(match="note below"):
        joined("t.csv", encoding="cp1250")
    assert (len(table), table.word[1], table.n[7], table.x.isna().sum()) == (COUNT, "größe", "7", 1)


@pytest.mark.parametrize(
    ("last", "message"),
    [("1,2,3,4", r"has 4 cells.*t.csv, line 1502\)"), ('1,2,"open', r"quote is not closed.*t.csv, line 1502\)")],
)
def test_a_late_fault_names_its_line(last, message):
    Path("t.csv").write_text(f"{PLAIN}\n{last}\n3,4,klein\n", "utf-8")
    with pytest.raises(sp.FileFormatError, match=message):
        joined("t.csv")


def test_a_late_row_past_the_limit_names_its_line(monkeypatch):
    monkeypatch.setattr("sumprod.tables.formats.delimited.MAX_COLUMNS", 5)
    Path("t.csv").write_text(f"{PLAIN}\n1,2,3,4,5,6\n", "utf-8")
    with pytest.raises(sp.LimitError, match=r"more than 5 cells.*t.csv, line 1502\)"):
        joined("t.csv")


def test_a_late_value_in_a_nameless_column_is_not_lost():
    Path("t.csv").write_text(PLAIN.replace("\n", ",\n") + ",late\n", "utf-8")
    with pytest.raises(sp.FileFormatError, match="Column 4"):
        joined("t.csv")


def test_a_cut_gzip_file():
    Path("t.csv.gz").write_bytes(TEXTS["gzip"][:-500])
    with pytest.raises(sp.FileFormatError, match="cut short"):
        joined("t.csv.gz")


def test_a_folder_of_parquet_files():
    table = pd.DataFrame({"n": np.arange(24), "x": np.arange(24) / 2})
    for number in range(12):
        (folder := Path("parts", f"year={2020 + number // 11}")).mkdir(parents=True, exist_ok=True)
        part = table[2 * number : 2 * number + 2]
        (part[["x", "n"]] if number == 3 else part).to_parquet(folder / f"part.{number}.parquet")
    Path("parts", "_SUCCESS").touch()
    pd.testing.assert_frame_equal(joined("parts"), table.assign(year=[2020] * 22 + [2021] * 2))
    table[["n"]].to_parquet(folder / "part.12.parquet")
    with pytest.raises(sp.FileFormatError, match=r"'x' is in only some.*part.12.parquet"):
        joined("parts")


def test_what_is_no_table():
    Path("empty").mkdir()
    with pytest.raises(sp.FileFormatError, match="holds no Parquet file"):
        joined("empty")
    Path("empty", "t.csv").write_text("a,b\n1,2\n")
    with pytest.raises(sp.FileFormatError, match="only Parquet files"):
        joined("empty")
    with pytest.raises(sp.InputError, match="There is no file"):
        sp.fit("nowhere.csv")
