"""An argument of the wrong type gives an error that names it."""

import pandas as pd
import pytest

import sumprod as sp

x = sp.Binary("x")
MODEL = sp.Circuit(sp.Bernoulli(x, 0.3))
NETWORK = sp.bayesnet.BayesianNetwork([x], {}, {"x": [0.7, 0.3]})
ROWS = pd.DataFrame({"x": [0, 1]})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: sp.algebra.prune(NETWORK, ROWS), "Circuit, not a BayesianNetwork"),
        (lambda: sp.algebra.untie("a"), "Circuit"),
        (lambda: NETWORK.compile(max_size="a"), "max_size must be a number, not 'a'"),
        (lambda: MODEL.marginals(targets=2.5), "a name or a list of names, not 2.5"),
        (lambda: sp.Discrete("y", None), "states of y must be a list or a count"),
        (lambda: sp.Date("day", zone="Nowhere/Else"), "not a known time zone"),
        (lambda: sp.fit(ROWS, on_progress="a"), "on_progress must be a function"),
        (lambda: sp.load(MODEL), "path must be text or a Path, not an object of the type Circuit"),
        (lambda: sp.bayesnet.read(None), "path must be text"),
        (lambda: MODEL.draw(3), "path must be text"),
        (lambda: sp.explain.report(MODEL, ROWS, 3), "path must be text"),
        (lambda: sp.formats.write(MODEL, 3), "path must be text"),
        (lambda: sp.read_table("t.csv", variables="x"), "Expected a variable"),
        (lambda: sp.read_table("t.csv", sheet=0), "`sheet` option must be text"),
        (lambda: sp.read_table("t.csv", headr=True), "no option `headr`.*'header'"),
        (lambda: sp.write_table(ROWS, "t.csv", separator=";;"), "must be one character"),
        (lambda: sp.set_threads("2"), "must be a whole number"),
    ],
)
def test_the_error_names_the_cause(call, cause):
    with pytest.raises(sp.InputError, match=cause):
        call()


def test_a_path_may_start_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("os.path.expanduser", lambda path: str(path).replace("~", str(tmp_path)))
    MODEL.save("~/model.spc")
    sp.write_table(ROWS, "~/rows.csv")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.spc", "rows.csv"]
    assert sp.load("~/model.spc").log_prob(sp.read_table("~/rows.csv")).tolist() == MODEL.log_prob(ROWS).tolist()
