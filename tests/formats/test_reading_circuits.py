"""Hand-written files of known values, and files that must be refused."""

import gzip
import itertools
import json
import math
import pickle
import random
import re
import warnings
from math import log
from pathlib import Path

import numpy as np
import pytest
from formats.format_samples import C2D, D4, FILES, JOINT, JPC, LMAP, MIXTURES, PSDD, TABLES, VTREE, leaf, node_link
from scipy import stats

import sumprod as sp

PAIRS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


@pytest.fixture(autouse=True)
def samples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text)


def read(name, text, **options):
    Path(name).write_text(text, encoding="utf-8")
    return sp.formats.read(name, **options)


@pytest.mark.parametrize("name", MIXTURES)
@pytest.mark.parametrize(
    "saved",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: text.replace("\n", " \r\n\r\n").encode("utf-8-sig"),
        lambda text: text.replace(" ", "\t").encode("utf-16"),
    ],
)
def test_each_format_gives_the_mixture(name, saved):
    Path(name).write_bytes(saved(FILES[name]))
    model = sp.formats.read(name)
    assert np.exp(model.log_prob(PAIRS)) == pytest.approx(JOINT)
    assert model.log_partition == pytest.approx(0, abs=1e-12)


@pytest.mark.parametrize("name", MIXTURES)
def test_variables_can_be_named_and_labelled(name):
    model = sp.formats.read(name, variables=["rain", sp.Discrete("road", ["dry", "wet"])])
    assert model.prob({"rain": 0, "road": "wet"}) == pytest.approx(JOINT[1])
    with pytest.raises(sp.InputError, match="needs 2 variables, not 1"):
        sp.formats.read(name, variables=["rain"])
    with pytest.raises(sp.InputError, match="does not fit"):
        sp.formats.read(name, variables=["rain", sp.Real("road")])


def test_variables_are_ordered_by_number_and_else_as_they_appear():
    text = "(Bernoulli({}|p=0.1) * Bernoulli({}|p=0.2))"
    assert read("a.spflow", text.format("V10", "V9")).schema.names == ["V9", "V10"]
    assert read("a.txt", text.format("größe", "age")).schema.names == ["größe", "age"]
    model = sp.formats.read("a.txt", variables=["age", "größe"])
    assert np.exp(model.log_prob(np.array([[1, 0]]))) == pytest.approx(0.2 * 0.9)
    with pytest.raises(sp.InputError, match="'größe', which is not listed"):
        sp.formats.read("a.txt", variables=["age", "size"])


def test_a_psdd_needs_no_vtree_and_a_gap_in_it_is_uniform():
    Path("m.vtree").unlink()
    assert np.exp(sp.formats.read("m.psdd").log_prob(PAIRS)) == pytest.approx(JOINT)
    text = f"L 0 0 1\nL 1 0 -1\nL 2 0 2\nL 3 0 3\nD 4 0 1 2 3 0\nD 5 0 2 0 2 {log(0.25)} 1 4 {log(0.75)}"
    assert read("gap.psdd", text).prob({"1": 1, "3": 0}) == pytest.approx(0.125)


@pytest.mark.parametrize(("name", "variables"), [("c2d.nnf", None), ("d4.nnf", 3), ("d4.nnf", ["1", "2", "3"])])
def test_a_variable_that_a_formula_lacks_is_free(name, variables):
    model = sp.formats.read(name, variables=variables)
    rows = np.array(list(itertools.product((0, 1), repeat=3)))
    assert np.exp(model.log_prob(rows)) == pytest.approx([0, 0, *[1 / 6] * 6])
    assert model.prob({"3": 1}) == pytest.approx(0.5)
    assert sp.formats.count_models(name, variables) == 6


def test_a_product_of_one_child_is_the_child():
    assert read("one.jpc", f"jpc 2\nC 0 0 1 {log(0.3)} {log(0.7)}\nP 1 0 1 0").prob({"1": 1}) == pytest.approx(0.7)


def test_the_most_probable_model_of_an_implication():
    model = read("implies.nnf", "nnf 5 4 3\nL -1\nL 1\nL 2\nA 2 1 2\nO 1 2 0 3", variables=["a", "b", "c"])
    priors = {"a": 0.9, "b": 0.8, "c": 0.3}
    best = model.most_probable(list(priors), given={name: sp.Soft({0: 1 - p, 1: p}) for name, p in priors.items()})
    assert dict(best.assignment) == {"a": 1, "b": 1, "c": 0}
    assert np.exp(best.log_prob) == pytest.approx(0.614634, abs=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_random_decision_diagrams_are_counted_as_by_enumeration(seed):
    rng, lines = np.random.default_rng(seed), ["A 0", "O 0 0"]
    rows = np.array(list(itertools.product((False, True), repeat=7)))
    made = {0: rows[:, 0] | True, 1: rows[:, 0] & False}
    for variable in rng.permutation(6).tolist():
        earlier = list(made)
        for _ in range(3):
            low, high, n = rng.choice(earlier), rng.choice(earlier[::-1][:3]), len(lines)
            lines += [f"L {-variable - 1}", f"L {variable + 1}", f"A 2 {n} {low}", f"A 2 {n + 1} {high}"]
            lines.append(f"O {variable + 1} 2 {n + 2} {n + 3}")
            made[n + 4] = holds = np.where(rows[:, variable], made[high], made[low])
    model = read("random.nnf", "\n".join([f"nnf {len(lines)} 0 7", *lines]))
    assert sp.formats.count_models("random.nnf") == holds.sum()
    assert np.exp(model.log_prob(rows * 1)) == pytest.approx(holds / holds.sum())


@pytest.mark.parametrize(
    ("text", "count"),
    [("nnf 1 0 200\nA 0", 2**200), ("nnf 1 0 2\nO 0 0", 0), ("f 1 0", 0), ("t 1 0", 1), (D4, 3)],
)
def test_counts_at_the_extremes(text, count):
    Path("a.nnf").write_text(text)
    assert sp.formats.count_models("a.nnf") == count


def test_an_older_literal_map_names_states_of_which_one_has_no_leaf():
    Path("old.lmap").write_text(
        "cc$V$x$3$lo$mid$hi\ncc$I$1$1.0$x$lo$0\ncc$I$2$3$x$hi$2\ncc$A$-1$1.0\ncc$P$3$0.25$x$0,2"
    )
    model = read("old.ac", "nnf 7 0 3\nL 1\nL 2\nL 3\nL -1\nA 2 0 2\nA 3 1 2 3\nO 0 2 4 5")
    assert model.marginals()["x"].to_dict() == pytest.approx({"lo": 0.25, "mid": 0, "hi": 0.75})


@pytest.mark.parametrize(
    ("name", "text", "x", "expected"),
    [
        ("a.txt", "Gaussian(V0|mean=-1.5;stdev=2)", 0.5, stats.norm(-1.5, 2).pdf(0.5)),
        ("a.txt", "LogNormal(V0|stdev=2;mean=0.5)", 3, stats.lognorm(2, scale=np.exp(0.5)).pdf(3)),
        ("a.txt", "Gamma(V0|alpha=3;beta=2)", 1, stats.gamma(3, scale=0.5).pdf(1)),
        ("a.txt", "Exponential(V0|l=4)", 1, stats.expon(scale=0.25).pdf(1)),
        ("a.txt", "Poisson(V0|mean=4)", 2, stats.poisson(4).pmf(2)),
        ("a.txt", "Categorical(V0|p=[np.float64(0.2), np.float64(0.8)])", 1, 0.8),
        ("a.txt", f"Categorical(V0|p=[{'0.1428571 ' * 7}])", 6, 1 / 7),
        ("a.txt", "(0.5*Categorical(V0|p=[1.]) + 0.5*Categorical(V0|p=[0.2,0.2,0.6]))", 2, 0.3),
        ("a.txt", "Histogram(V0|[0.,1.,3.];[0.25 ,0.375];[0.5,2.])", 2.5, 0.375),
        ("a.txt", "Histogram(V0|[0,1,3];[0.25,0.375];[0,1])", 2.5, 0),
        ("a.txt", "Histogram(V0|[0,1,3];[0.25,0.375];[0,1])", 2, 0.375),
        ("a.jpc", f"jpc 1\nB 0 0 1 10 {log(0.8)}", 7, stats.binom(10, 0.8).pmf(7)),
        ("a.jpc", "jpc 1\nG 0 0 1 -1.5 2", 0.5, stats.norm(-1.5, 2).pdf(0.5)),
        ("a.jpc", "jpc 1\nC 0 0 1 -Inf 0.0 -Inf", 1, 1),
        ("a.json", node_link([leaf("Gaussian", 3, mean=1, stddev=2)], {}), 0, stats.norm(1, 2).pdf(0)),
        ("a.json", node_link([leaf("Uniform", 0, start=1, width=4)], {}), 4.5, 0.25),
        ("a.json", node_link([leaf("Isotonic", 0, breaks=[0, 2, 4], densities=[0.2, 0.8])], {}), 3, 0.4),
        ("a.json", node_link([leaf("Categorical", 0, categories=[7, 2], probabilities=[0.2, 0.8])], {}), 7, 0.2),
    ],
)
def test_each_kind_of_leaf(name, text, x, expected):
    assert np.exp(read(name, text).log_prob(np.array([[x]]))) == pytest.approx(expected)


def test_a_lone_chow_liu_tree():
    nodes = [{"id": 0, "scope": 1, "weight": TABLES[0]}, {"id": 1, "scope": 0, "weight": TABLES[1]}]
    model = read("a.json", json.dumps({"nodes": nodes, "links": [{"source": 1, "target": 0}]}))
    assert np.exp(model.log_prob(PAIRS)) == pytest.approx(JOINT)


def test_a_file_that_is_not_normalised_keeps_its_values():
    with pytest.warns(sp.SumprodWarning, match=r"line 2.* total 4, not 1"):
        model = read("a.txt", "(0.5*Histogram(V0|[0,2];[0.5]) +\n0.5*Histogram(V0|[0,4];[1]))")
    assert np.exp(model.log_prob(np.array([[1.0], [3.0]])) + model.log_partition) == pytest.approx([0.75, 0.5])


def test_depth_overflows_no_stack():
    depth = 5000
    text = "(0.5*Bernoulli(V0|p=0.25) + 0.5*(" * depth + "Bernoulli(V0|p=0.25)" + "))" * depth
    sp.formats.write(read("deep.txt", text), "again.txt")
    assert sp.formats.read("again.txt").prob({"V0": 1}) == pytest.approx(0.25)
    arcs = [f"o {n} 0" for n in range(1, depth)] + [f"t {depth} 0"] + [f"{n} {n + 1} {n} 0" for n in range(1, depth)]
    assert len(read("deep.nnf", "\n".join(arcs)).variables) == depth - 1
    tree = leaf("BinaryCLT", *range(1500), tree=list(range(-1, 1499)), params=[TABLES[1]] * 1500)
    assert len(read("deep.json", node_link([tree], {})).variables) == 1500
    with pytest.raises(sp.FileFormatError):
        read("deep.json", "[" * 100_000)


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("opened"),)


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
@pytest.mark.parametrize("name", ["a.jpc", "a.pkl", "a.txt", "a.json"])
def test_a_pickle_is_never_opened(name, protocol):
    Path(name).write_bytes(pickle.dumps(Trap(), protocol))
    with pytest.raises(sp.FileFormatError, match="pickle" if protocol > 1 else name):
        sp.formats.read(name)
    assert not Path("opened").exists()


BERNOULLI = leaf("Bernoulli", 0, p=0.5)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.vtree", "vtree 3\nL 0 1\nL 2 2\nI 1 0 9000000002", "id 9000000002 is not defined.*m.vtree, line 4"),
        ("m.vtree", VTREE.replace("I 1 0 2", "I 1 2 0"), "not left and right.*m.psdd, line 6"),
        ("m.vtree", VTREE.replace("L 2 2", "L 2 3"), "not the leaf of the variable 2.*line 4"),
        ("m.vtree", VTREE.replace("L 2 2", "L 2 9000000002"), "limit.*line 4"),
        ("m.psdd", PSDD.replace("D 0 1 2", "D 0 1 3"), "Expected an L, T or D.*line 6"),
        ("m.psdd", PSDD[: PSDD.index("D 0")], "cut short"),
        ("a.psdd", PSDD[: PSDD.index("D 0")], "cut short"),
        ("a.psdd", PSDD.replace("L 3", "L 7"), "7 is defined twice.*line 3"),
        ("a.psdd", "T 0 0 1 0.5", "above 0.*line 1"),
        ("a.psdd", "L 0 0 0", "no variable 0.*line 1"),
        ("a.jpc", JPC[: JPC.index("S 8")], "announces 9 nodes, but there are 8"),
        ("a.jpc", JPC.replace("P 7 0 2 5 6", "P 7 0 2 5 3"), "product .* not decomposable.*line 10"),
        ("a.jpc", JPC.replace("P 7 0 2 5 6", "P 7 0 1 5"), "sum .* not smooth.*line 11"),
        ("a.jpc", "jpc 1\nG 0 0 1 0 -1", "standard deviation above 0.*line 2"),
        ("a.jpc", "jpc 1\nC 0 0 1 nan 0", "not a number.*line 2"),
        ("a.jpc", "jpc 1\nI 0 0 1 9000000000", "limit.*line 2"),
        ("a.jpc", "jpc 99999999999999\nL 0 0 1", "announces"),
        ("a.jpc", "jpc 1\nI 0 0 1 4999999", "4,999,999 states that the file does not list.*line 2"),
        ("a.nnf", "nnf 1 0 99999999999999\nL 1", "limit"),
        ("a.nnf", "nnf 1 0 100000\nA 0", "100,000 variables that the file never mentions"),
        ("a.nnf", "o 1 0\nt 2 0\n1 2 100000 0", "99,999 variables that the file never mentions"),
        ("a.nnf", "nnf 3 2 2\nL 1\nL 2\nO 0 2 0 1", "not deterministic.*line 4"),
        ("a.nnf", "nnf 5 2 2\nL 1\nL -1\nL 2\nO 0 2 0 2\nA 2 1 3", "not decomposable.*line 6"),
        ("a.nnf", C2D.replace("L 2", "L 4"), "announces 3 variables.*line 4"),
        ("a.nnf", C2D.replace("A 2 1 2", "A 2 1 3"), "id 3 is not defined.*line 5"),
        ("a.nnf", "nnf 1 0 2\nO 0 0", "no model"),
        ("a.nnf", D4 + "2 1 0", "below itself"),
        ("a.nnf", D4[: D4.index("1 2 -1")], "not below the root.*line 2"),
        ("a.nnf", "c only a comment", "no node"),
        ("a.ac", C2D, "needs Ace's literal map: a.lmap"),
        ("m.lmap", LMAP.replace("NORMAL", "LOG_E"), "LOG_E.*m.lmap, line 3"),
        ("m.lmap", LMAP.replace("x$2", "x$9000000000"), "limit.*line 6"),
        ("m.lmap", LMAP.replace("x$2", "x$4000000"), "states that the file does not list.*line 6"),
        ("m.lmap", LMAP.replace("cc$C$-3", "c"), "literal -3 is not in m.lmap.*m.ac, line 7"),
        ("a.txt", "(0.5*Bernoulli(V0|p=0.5) +\n0.5*Bernoulli(V0|p=0.5)", "the file ends.*line 2"),
        ("a.txt", "Bernoulli(V0|p=0.5)\n)", "the end of the text.*line 2"),
        ("a.txt", "\nCategorical(V0|p=[0.5, 0.4])", "sum to 1.*line 2"),
        ("a.txt", "Bernoulli(V0|p=1.5)", "probabilities.*line 1"),
        ("a.txt", "(1.5*Bernoulli(V0|p=0.5) + -0.5*Bernoulli(V0|p=1))", "negative.*line 1"),
        ("a.txt", "(0.5*Bernoulli(V0|p=0.5) +\n0.5*Poisson(V0|mean=1))", "Poisson leaf does not fit.*line 2"),
        ("a.txt", "PiecewiseLinear(V0|[0,1];[1,1];[0])", "PiecewiseLinear is not"),
        ("a.json", '{"nodes": [\n1,,', "not JSON.*line 2"),
        ("a.json", node_link([{"class": "Sum", "weights": [1]}], {0: [5]}), "lacks the node 5"),
        ("a.json", node_link([{"class": "Product"}] * 2, {0: [1], 1: [0]}), "below itself"),
        ("a.json", node_link([{"class": "Sum", "weights": [0.5, 0.5]}, BERNOULLI], {0: [1]}), "2 weights.*node 0"),
        ("a.json", node_link([{"class": "Product"}, leaf("Beta", 0)], {0: [1]}), "'Beta' is not.*node 1"),
        ("a.dot", "digraph {}", "cannot be read"),
        ("a.model", "L 1", "names no format"),
    ],
)
def test_a_refusal_gives_the_cause_and_the_place(name, text, cause):
    Path(name).write_text(text)
    with pytest.raises(sp.InputError, match=cause):
        sp.formats.read(owner(name))


def owner(name):
    return {"m.vtree": "m.psdd", "m.lmap": "m.ac"}.get(name, name)


@pytest.mark.parametrize(
    "options", [{"vtree": "m.vtree"}, {"lmap": "m.lmap"}, {"variables": 2}, {"variables": "ab"}, {"format": "juice"}]
)
def test_an_option_that_does_not_apply_is_refused(options):
    with pytest.raises(sp.InputError, match=next(iter(options))):
        sp.formats.read("m.jpc", **options)


ODD = [
    "",
    "0",
    "1",
    "2",
    "-1",
    "-0",
    "7",
    "1e999",
    "nan",
    "-inf",
    "9" * 30,
    "9" * 5000,
    "null",
    "[]",
    "{}",
    '"a"',
    "0.5",
]


def damaged(text, rng):
    parts = re.findall(r"[\w.]+|.", text, re.DOTALL)
    for _ in range(rng.randint(1, 2)):
        place = rng.choice([place for place, part in enumerate(parts) if part != " "])
        parts[place] = rng.choice(ODD) if rng.random() < 0.6 else rng.choice(parts)
    return "".join(parts[: rng.randrange(len(parts))] if rng.random() < 0.1 else parts)


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_read_or_refused(name, trials=150):
    rng, refused = random.Random(name), 0
    for _ in range(trials):
        Path(name).write_text(damaged(FILES[name], rng))
        with warnings.catch_warnings(action="ignore", category=sp.SumprodWarning):
            try:
                sp.formats.read(owner(name))
            except sp.InputError:
                refused += 1
    assert refused > trials / 4


def test_models_are_counted_without_making_the_unused_variables(tmp_path):
    (path := tmp_path / "a.nnf").write_text("nnf 1 0 100000\nL 100000")
    assert sp.formats.count_models(path) == 2**99_999


@pytest.mark.parametrize("name", ["a.jpc", "a.spflow", "a.json"])
def test_short_leaves_are_not_padded_to_gigabytes(tmp_path, name):
    count = 4000  # of states in the first leaf, and of further leaves, which list one state
    rows = [[1.0] + [0.0] * (count - 1), *[[1.0]] * count]
    weights = [1 / len(rows)] * len(rows)
    if name == "a.jpc":
        lines = [f"C {number} 0 1 0{' -Inf' * (len(row) - 1)}" for number, row in enumerate(rows)]
        terms = " ".join(f"{number} {math.log(weight)}" for number, weight in enumerate(weights))
        text = "\n".join(["jpc 1", *lines, f"S {len(rows)} 0 {len(rows)} {terms}"])
    elif name == "a.spflow":
        text = "(" + " + ".join(f"{weights[0]}*(Categorical(V0|p={row}))" for row in rows) + ")"
    else:
        nodes = [{"id": 0, "class": "Sum", "weights": weights}]
        for row in rows:
            parameters = {"categories": list(range(len(row))), "probabilities": row}
            nodes.append({"id": len(nodes), "class": "Categorical", "scope": [0], "params": parameters})
        links = [{"source": place + 1, "target": 0, "idx": place} for place in range(len(rows))]
        text = json.dumps({"nodes": nodes, "links": links})
    (tmp_path / name).write_text(text)
    with pytest.raises(sp.LimitError, match="15,996,000 probabilities that the file does not list"):
        sp.formats.read(tmp_path / name)
