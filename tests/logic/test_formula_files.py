"""DIMACS and SDD files: known counts, the forms in which they are saved, and damage."""

import gzip
import random

import pandas as pd
import pytest
from oracles import shared

import sumprod as sp
from sumprod import logic

CNF = "c (1 or 2) and (not 1 or 3); 4 is free\np cnf 4 2\n1 2 0\n-1 3 0\n"
# (1 and 3) or (not 1 and 2), with the ids of the vtree not in the order by which the SDD refers to them
VTREE = "vtree 7\nL 0 1\nL 1 2\nL 2 3\nL 3 4\nI 4 2 3\nI 5 1 4\nI 6 0 5\n"
SDD = "sdd 5\nL 1 0 1\nL 2 0 -1\nL 3 2 2\nL 4 4 3\nD 0 1 2 1 4 2 3\n"


@pytest.fixture
def read(tmp_path):
    def written(cnf=None, sdd=SDD, vtree=VTREE, **options):
        for name, text in (("f.cnf", cnf or ""), ("f.sdd", sdd), ("f.vtree", vtree)):
            (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return (logic.read_sdd if cnf is None else logic.read_cnf)(
            tmp_path / f"f.{'sdd' if cnf is None else 'cnf'}", **options
        )

    return written


def test_published_counts():
    pytest.importorskip("pysdd")
    for row in pd.read_table(shared("circuits/cnf/counts.tsv")).itertuples():
        assert logic.read_cnf(shared(f"circuits/cnf/{row.file}")).count_models() == row.models
    formula = logic.read_cnf(shared("circuits/cnf/b1_mince.cnf"))
    assert formula.count_models(vtree=shared("circuits/cnf/b1_mince.min.vtree")) == 8


def test_real_sdds_agree_with_other_sources():
    assert logic.read_sdd(shared("circuits/sdd/big-swap.sdd")).count_models() == 64 + 32 + 16 + 8
    paths = logic.read_sdd(
        *map(shared, ["structured/grid/4-grid-all-pairs-sd.sdd", "structured/grid/4-grid-out.vtree.sd"])
    )
    assert paths.count_models() == logic.grid_paths(4, 4, "any").count_models() == 14_248
    rankings = logic.read_sdd(shared("structured/sushi/permutation-4.sdd"), variables=logic.permutation(4).variables)
    assert (rankings.count_models(), (rankings & logic.permutation(4)).count_models()) == (24, 24)


def test_the_two_formats_agree(read):
    assert read(CNF).count_models() == read().count_models() == (read(CNF) & read()).count_models() == 8
    answer = sp.Discrete("d", ["no", "yes"])
    for constraint in (read(CNF, variables=[*"abc", answer]).compile(), read(variables=[*"abc", answer])):
        assert constraint.circuit.prob({"c": 1}, given={"a": 1, "d": "yes"}) == 1


def test_variables_keep_the_order_of_the_file(read):
    assert (logic.var("new") | read("p cnf 3 1\n3 1 0")).compile().schema.names == ["1", "2", "3", "new"]


@pytest.mark.parametrize(
    "text",
    [
        CNF.replace("\n", "\r\n"),
        CNF.replace("\n", "\r"),
        CNF.encode("utf-8-sig"),
        CNF.encode("utf-16"),
        gzip.compress(CNF.encode()),
        "p  cnf\t4 2 \n\n 1\n2 0 -1\nc größe\n+3 3 0",
        CNF + "%\n0\n\n",
    ],
)
def test_forms_of_one_file(read, text):
    assert read(text).count_models() == 8


def test_constant_formulas(read):
    assert [read(text).count_models() for text in ("p cnf 3 0", "p cnf 3 1\n0", "p cnf 0 0")] == [8, 0, 1]
    assert read(sdd="sdd 1\nT 0").count_models() == 16


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"cnf": "c nothing"}, "no header"),
        ({"cnf": "1 2 0"}, "Expected the header"),
        ({"cnf": "p wcnf 2 1 9\n9 1 2 0"}, "Expected the header"),
        ({"cnf": CNF[:-3]}, "cut short.*line 4"),
        ({"cnf": CNF + "4 0"}, "announces 2 clauses, but there are 3"),
        ({"cnf": CNF.replace("-1", "-5")}, "variable 5.*line 4"),
        ({"cnf": CNF + "x1 2 0"}, "whole numbers.*line 5"),
        ({"cnf": "p cnf 9000000002 0"}, "limit"),
        ({"cnf": CNF, "variables": ["a"]}, "list of 4 names"),
        ({"sdd": "sdd 1\nF 0"}, "unsatisfiable"),
        ({"sdd": SDD[: SDD.index("D")]}, "cut short"),
        ({"sdd": SDD.replace("4 2 3\n", "4 1 3\n")}, "overlap.*line 6"),
        ({"sdd": SDD.replace("1 4 2 3", "4 1 3 2")}, "not left and right"),
        ({"sdd": SDD.replace("L 4 4 3", "L 4 4 4")}, "not the leaf of the variable 4"),
        ({"vtree": "vtree 3\nL 0 1\nL 2 2\nI 1 0 9000000002"}, "9000000002.*line 4"),
        ({"vtree": VTREE.replace("L 3 4", "L 3 6")}, "variables 1 to 6"),
    ],
)
def test_damage_is_named(read, files, words):
    with pytest.raises(sp.InputError, match=words):
        read(**files)


def test_a_missing_vtree_is_named(tmp_path):
    (tmp_path / "f.sdd").write_text(SDD)
    with pytest.raises(sp.InputError, match="needs its vtree"):
        logic.read_sdd(tmp_path / "f.sdd")


def test_random_damage_gives_a_refusal_or_a_valid_circuit(read):
    rng, text = random.Random(0), "0 1 2 3 4 5 6 -1 -0 99 L D I T F p % x 1e3 ²"
    words = [*text.split(), "", "\n", "9" * 5000]
    for _ in range(250):
        name, text = rng.choice([("cnf", CNF), ("sdd", SDD), ("vtree", VTREE)])
        parts = text.replace("\n", " \n ").split(" ")
        for _ in range(rng.randint(1, 2)):
            parts[rng.randrange(len(parts))] = rng.choice(words)
        try:
            constraint = read(**{name: " ".join(parts)}).compile()
        except sp.InputError:
            continue
        assert constraint.circuit.properties["deterministic"]


def test_a_header_alone_cannot_ask_for_a_huge_circuit(tmp_path):
    path = tmp_path / "free.cnf"
    path.write_text("p cnf 10003 1\n1 2 0")
    with pytest.raises(sp.InputError, match="no clause mentions"):
        logic.read_cnf(path)
    assert logic.read_cnf(path, [f"x{number}" for number in range(10003)]).count_models() == 3 * 2**10001
