"""Files of logical constraints, opened as models."""

import pytest

import sumprod as sp
from sumprod.cli import main

EITHER = {  # p or q
    "rules.cnf": "p cnf 2 1\n1 2 0\n",
    "rules.sdd": "sdd 5\nL 1 0 1\nL 2 0 -1\nL 3 2 2\nT 4\nD 0 1 2 1 4 2 3\n",
}


@pytest.mark.parametrize("name", EITHER)
def test_a_formula_stands_for_the_uniform_distribution_on_its_models(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(EITHER[name])
    (tmp_path / "rules.vtree").write_text("vtree 3\nL 0 1\nL 2 2\nI 1 0 2\n")
    assert main(["convert", name, "--variables", "p,q", "-o", "rules.spc"]) == 0
    assert sp.load("rules.spc").prob({"p": 1}) == pytest.approx(2 / 3)
    assert main(["query", name, "1=1"]) == 0
    assert "0.6667" in capsys.readouterr().out
    assert main(["convert", name, "--lmap", name, "-o", "rules.spc"]) == 1
    assert "--lmap does not apply" in capsys.readouterr().err
    with pytest.raises(sp.InputError, match=rf"sumprod.logic.read_{name[-3:]}"):
        sp.formats.read(name)
