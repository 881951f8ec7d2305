"""Imputation gives back the caller's table, with its types and its other cells as they were."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import sumprod as sp
from sumprod.data.filling import filled as filled_table
from sumprod.data.rows import Rows
from sumprod.data.schema import Schema

DAYS = [datetime.date(2024, 1, day) for day in (1, 2, 3)]


@pytest.mark.parametrize(
    "column",
    [
        pd.cut(pd.Series([1, 7, 7]), [0, 5, 10]),
        pd.Series(pd.period_range("2024", periods=3, freq="M")),
        pd.Series(DAYS),
        pd.Series(pd.to_datetime(DAYS)),
        pd.Series(pd.to_datetime(DAYS), dtype="category"),
        pd.Series([datetime.time(8), datetime.time(9)]),
        pd.Series([f"{number}.5" for number in range(20)]),
        pd.Series([True, False], dtype=object),
    ],
    ids=lambda column: str(column.dtype),
)
def test_guesses_have_the_type_of_the_other_cells(column):
    table = pd.concat([column] * 10, ignore_index=True).to_frame("x")
    table.loc[0, "x"] = None
    filled = sp.fit(table, effort="fast").impute(table)
    pd.testing.assert_frame_equal(filled[1:], table[1:])
    assert pd.isna(table["x"][0])
    assert type(filled["x"][0]) is type(filled["x"][1])


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_other_frames_keep_their_types_and_long_integers(library):
    table = pa.table(
        {
            "id": [2**60 + 1, None, 2**60 + 3],
            "day": [DAYS[0], None, DAYS[2]],
            "visits": pa.array([2, None, 2], pa.int32()),
            "kg": pa.array([1.5, np.nan, None], pa.float32()),
            "ward": ["East", None, "East"],
        }
    )
    if library == "polars":
        polars = pytest.importorskip("polars")
        table = polars.from_arrow(table).cast({"ward": polars.Enum(["East", "West"])})
    filled = sp.fit(table, kinds={"id": "ignore"}, effort="fast").impute(table)
    assert filled.schema == table.schema
    first, second, third = (filled if library == "pyarrow" else filled.to_arrow()).to_pylist()
    assert (first["id"], second["id"], third["id"]) == (2**60 + 1, None, 2**60 + 3)
    assert (second["day"], second["visits"], second["ward"]) == (DAYS[1], 2, "East")
    assert second["kg"] == third["kg"] == pytest.approx(1.5, abs=0.01)


def test_an_unknown_state_is_summed_out_but_never_overwritten():
    model = sp.fit(pd.DataFrame({"stage": ["I", "I", "II"], "ward": "East"}), effort="fast")
    table = pd.DataFrame({"stage": ["IV", None], "ward": [None, "East"]})
    for rows in (table, table.to_numpy()):
        assert np.array(model.impute(rows, unknown="missing")).tolist() == [["IV", "East"], ["I", "East"]]
        assert np.array(model.impute(rows, draws=1, unknown="missing")[0])[0, 0] == "IV"


def test_a_numpy_integer_names_a_column():
    assert list(sp.fit([[0, 1], [1, 0]], effort="fast").marginals(targets=np.int64(1))) == ["1"]


@pytest.mark.parametrize(
    "column",
    [[20230312, 20230401, 20230402, 20230615], ["1949-01", "1949-02", "1950-03", "1950-04"], [Decimal("1.25")] * 2],
    ids=str,
)
def test_guesses_are_written_as_the_other_cells_are(column):
    table = pd.DataFrame({"x": [None, *column * 10]})
    model = sp.fit(table, method="independent")
    filled = model.impute(table)["x"]
    assert (type(filled[0]), len(str(filled[0]))) == (type(filled[1]), len(str(filled[1])))
    assert np.isfinite(model.log_prob(filled.to_frame())).all()


@pytest.mark.parametrize("make", [pd.DataFrame, pa.table])
def test_a_gap_without_a_guess_stays_a_gap(make):
    table = make({"n": [1, None, None], "ward": ["East", None, None]})
    schema = Schema([sp.Count("n"), sp.Discrete("ward", ["East"]), sp.Count("absent"), sp.Date("day")])
    guesses = np.tile([np.nan, 0, np.nan], (4, 1))
    result = pd.DataFrame(pa.table(filled_table(Rows(table, schema), guesses)).to_pydict())
    assert result.notna().to_numpy().T.tolist() == [[True, True, False]] * 2 + [[False, True, False]] * 2
