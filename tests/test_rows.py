"""Tables and conditions as users pass them."""

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from numpy.testing import assert_allclose

import sumprod as sp
from sumprod.data.rows import Rows
from sumprod.data.schema import Schema

island, code = sp.Discrete("island", ["Biscoe", "Dream"]), sp.Discrete("code", [7, 3])
mass, eggs = sp.Real("mass"), sp.Count("eggs", rounds=True)
MODEL = sp.Circuit(
    0.4 * sp.Bernoulli(island, 0.1) * sp.Bernoulli(code, 0.2) * sp.Normal(mass, 5, 1) * sp.Poisson(eggs, 1)
    + 0.6 * sp.Bernoulli(island, 0.9) * sp.Bernoulli(code, 0.7) * sp.Normal(mass, 3, 1) * sp.Poisson(eggs, 4)
)
TABLE = pd.DataFrame(
    {"island": ["Dream", None, "Biscoe"], "code": [3, 7, None], "mass": [3.5, 5, None], "eggs": [None, 0, 2]},
    index=pd.Index([10, 10, 4], name="bird"),
)
EXPECTED = [np.log(MODEL.prob(row.dropna().to_dict())) for _, row in TABLE.iterrows()]
FORMS = {
    "shuffled columns": lambda: TABLE[TABLE.columns[::-1]],
    "an extra column": lambda: TABLE.assign(note="seen twice"),
    "nullable types": TABLE.convert_dtypes,
    "arrow types": lambda: TABLE.convert_dtypes(dtype_backend="pyarrow"),
    "categories": lambda: TABLE.astype({"island": "category", "code": "category"}),
    "objects": lambda: TABLE.astype(object),
    "float32": lambda: TABLE.astype({"mass": np.float32, "eggs": np.float32}),
    "other spellings": lambda: TABLE.assign(island=[" dream", None, "BISCOE"], code=["3", "7.0", None]),
    "a fraction of a count": lambda: TABLE.assign(eggs=[None, 0.2, 1.7]),
    "polars": lambda: polars.from_pandas(TABLE),
    "arrow": lambda: pyarrow.Table.from_pandas(TABLE, preserve_index=False),
    "array": TABLE.to_numpy,
    "lists": lambda: TABLE.to_numpy().tolist(),
    "records": lambda: TABLE.to_dict("records"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_table_gives_the_same_answers(form):
    table = FORMS[form]()
    assert_allclose(MODEL.log_prob(table), EXPECTED)
    imputed = MODEL.impute(table)
    assert isinstance(table, list) or type(imputed) is type(table)
    assert_allclose(MODEL.log_prob(imputed), MODEL.log_prob(MODEL.impute(TABLE)), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "i2", "u1", ">i4"])
@pytest.mark.parametrize("order", "CF")
def test_an_array_holds_labels_and_never_positions(dtype, order):
    circuit = sp.Circuit(sp.Categorical(sp.Discrete("v", [1, 0]), [0.9, 0.1]) * sp.Bernoulli(sp.Binary("w"), 0.2))
    rows = np.array([[1, 1], [0, 0]], dtype, order=order)
    rows.flags.writeable = False
    assert_allclose(np.exp(circuit.log_prob(rows)), [0.18, 0.08])


def test_results_keep_the_index_and_leave_the_table_alone():
    table = TABLE.assign(note=["a", None, "=c"])
    before = table.copy()
    imputed = MODEL.impute(table)
    pd.testing.assert_frame_equal(table, before)
    pd.testing.assert_frame_equal(imputed.where(table.notna()), table)
    assert imputed.drop(columns="note").notna().all(axis=None)
    assert MODEL.posteriors(table)["island"].index.equals(table.index)


def test_no_rows():
    assert MODEL.log_prob(TABLE[:0]).shape == (0,)
    assert MODEL.posteriors(TABLE[:0])["code"].shape == (0, 2)
    assert MODEL.impute(TABLE[:0]).shape == MODEL.sample(0).shape == (0, 4)


def test_unknown_states_can_be_summed_out():
    table = TABLE.assign(island=["Dream", "Atlantis", "Biscoe"])
    assert_allclose(MODEL.log_prob(table, unknown="missing"), EXPECTED)
    assert MODEL.prob({"code": 3}, {"island": "Atlantis"}, unknown="missing") == MODEL.prob({"code": 3})


BITS = sp.Circuit(sp.Bernoulli(sp.Binary("p"), 0.5) * sp.Bernoulli(sp.Binary("q"), 0.5))


@pytest.mark.parametrize("count", [1, 40])
@pytest.mark.parametrize("dtype", ["str", "string[python]", object, "category"])
def test_every_way_to_hold_a_column_gives_the_same_cells(dtype, count):
    schema = Schema([sp.Discrete("tree", ["oak", "1", 2]), sp.Discrete("code", 3), sp.Real("size")])
    for words, cells in [(["1", None, "oak"], [1, np.nan, 0]), ([" Oak", "2", None], [0, 2, np.nan])]:
        frame = pd.DataFrame({"size": [0.5, np.nan, 2], "code": [2, 0, 1], "tree": pd.Series(words, dtype=dtype)})
        picks = np.arange(count) % 3
        expected = np.array([cells, [2, 0, 1], [0.5, np.nan, 2]])[:, picks]
        np.testing.assert_array_equal(Rows(frame.iloc[picks], schema).cells(), expected)
        for name, wrong in [("code", 3), ("code", 0.5), ("size", np.inf), ("tree", "ash")]:
            with pytest.raises(sp.CellError, match=name):
                Rows(frame.iloc[picks].assign(**{name: wrong}), schema).cells()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (
            lambda: MODEL.log_prob(TABLE.replace("Biscoe", "Biscoo")),
            r"no state 'Biscoo'. Did you mean 'Biscoe'\? \(row 4\)",
        ),
        (lambda: MODEL.log_prob(TABLE.rename(columns={"mass": "mas"})), r"'mas' \(column 3\).*Did you mean 'mass'"),
        (lambda: MODEL.log_prob(TABLE.assign(mass=[1, 2, np.inf])), r"mass needs a finite number, not inf. \(row 4\)"),
        (lambda: MODEL.log_prob(TABLE.assign(mass=["heavy", 2, 3])), "mass needs a finite number, not 'heavy'"),
        (lambda: MODEL.log_prob(pd.concat([TABLE, TABLE["mass"]], axis=1)), "Two columns are named 'mass'"),
        (lambda: MODEL.log_prob(np.zeros((2, 3))), "4 columns"),
        (lambda: MODEL.log_prob({"mass": sp.Interval(low=3)}), r"mass is Interval\(low=3\). .* use log_prob_of"),
        (lambda: MODEL.log_prob(2.5), "Expected a data frame"),
        (lambda: MODEL.log_prob(TABLE, unknown="ignore"), "not an option"),
        (lambda: BITS.log_prob(np.array([[0, 2]])), r"q has no state 2. The choices are 0, 1. \(row 0\)"),
        (lambda: BITS.log_prob(np.array([[0, 0]] * 99_999 + [[0.5, 0]])), r"p has no state 0.5.*\(row 99999\)"),
        (lambda: BITS.log_prob(np.array([[-1, 0]])), "p has no state -1"),
        (lambda: MODEL.prob({"iland": "Dream"}), "Did you mean 'island'"),
        (lambda: MODEL.prob({"island": {"Dream", "Biscoo"}}), "Did you mean 'Biscoe'"),
        (lambda: MODEL.prob({"island": sp.Interval(low=1)}), "island is not numeric"),
        (lambda: MODEL.prob({"mass": sp.Interval(5, 3)}), "low <= high"),
        (lambda: MODEL.prob({"mass": (3, 5)}), "ambiguous"),
        (lambda: MODEL.prob({}, {"island": sp.Soft({"Dream": -1})}), "from 0 up"),
        (lambda: MODEL.expectation("island"), "island is not numeric"),
        (lambda: MODEL.marginals(targets=["mass"]), "mass is not discrete"),
        (lambda: MODEL.marginals()["mass"], "not among the discrete variables"),
        (lambda: MODEL.quantile("mass", 50), "from 0 to 1"),
        (lambda: MODEL.sample(-1), "whole number"),
    ],
)
def test_bad_input_names_its_cause(ask, message):
    with pytest.raises(sp.InputError, match=message):
        ask()
