"""Files that the other tools wrote, against the values that are published for them."""

import gzip
import itertools
import math

import numpy as np
import pandas as pd
import pytest
from oracles import shared

import sumprod as sp


def rows_of(dataset):
    return np.loadtxt(shared(f"debd/{dataset}.test.data.gz"), delimiter=",")


def test_spflow():
    with pytest.warns(sp.SumprodWarning, match="not 1"):  # its histograms were smoothed by bin, not by width
        model = sp.formats.read(shared("circuits/spflow/nips40_eqq.txt"))
    rows = pd.read_csv(shared("circuits/spflow/nips40_testdata.txt.gz"), sep=";").rename(columns={"# pca": "pca"})
    published = np.loadtxt(shared("circuits/spflow/nips40_ll.txt"))
    assert model.log_prob(rows) + model.log_partition == pytest.approx(published, abs=1e-6)


@pytest.mark.parametrize("name", ["nltcs", "nltcs-clt"])
def test_deeprob(name):
    logs = sp.formats.read(shared(f"circuits/deeprob/{name}.json")).log_prob(rows_of("nltcs"))
    assert logs == pytest.approx(np.loadtxt(shared(f"circuits/deeprob/{name}.test-ll.txt")), abs=2e-5)


def test_the_small_psdd_of_juices_own_tests():
    model = sp.formats.read(shared("circuits/psdd/little_4var.psdd"))
    rows = np.array([[0, 0, 0, 0], [0, 1, 1, 0], [0, 0, 1, 1], [0, 0, 0, np.nan]])
    assert np.exp(model.log_prob(rows)) == pytest.approx([0.07, 0.03, 0.14, 0.35])


def test_a_psdd_agrees_with_the_network_that_it_was_compiled_from():
    rows = np.array(list(itertools.product((0, 1), repeat=8)))
    network = sp.bayesnet.read(shared("circuits/psdd/asia.uai")).compile()
    model = sp.formats.read(shared("circuits/psdd/asia.uai.psdd"))
    assert model.log_prob(rows) == pytest.approx(network.log_prob(rows), abs=1e-4)


def by_the_lines(path, rows):
    """Evaluate a PSDD or a Juice file of literals, with no code from the library."""
    logs = {}
    with gzip.open(path, "rt") as file:
        for tag, name, *rest in (line.split() for line in file if line[0].isupper()):
            if tag == "L":
                logs[name] = np.where(rows[:, abs(int(rest[1])) - 1] == (int(rest[1]) > 0), 0, -np.inf)
            elif tag == "T":
                logs[name] = np.where(rows[:, int(rest[1]) - 1], float(rest[2]), math.log(-math.expm1(float(rest[2]))))
            elif tag == "P":
                logs[name] = sum(logs[child] for child in rest[2:])
            else:
                terms = np.reshape(rest[2:], (int(rest[1]), -1)).tolist()
                logs[name] = np.logaddexp.reduce([float(t[-1]) + sum(map(logs.get, t[:-1])) for t in terms])
    return logs[name]


@pytest.mark.parametrize("name", ["psdd/nltcs.psdd.gz", "psdd/msnbc.psdd.gz", "jpc/mnist_cats8_181.jpc.gz"])
def test_learned_circuits_agree_with_their_lines(name):
    model = sp.formats.read(path := shared(f"circuits/{name}"))
    rows = np.random.default_rng(0).random((20, len(model.variables))) < 0.2
    assert model.log_prob(rows * 1) == pytest.approx(by_the_lines(path, rows), rel=1e-9)


@pytest.mark.parametrize("name", ["book4", "inv2_6", "knapsack3", "toy_book", "toy_knapsack"])
def test_an_ace_circuit_agrees_with_its_network(name):
    model = sp.formats.read(shared(f"circuits/ace/{name}.net.ac"))
    compiled = sp.bayesnet.read(shared(f"circuits/ace/{name}.net")).compile()
    rows = compiled.sample(300, seed=0)
    rows = pd.concat([rows, rows.mask(np.random.default_rng(0).random(rows.shape) < 0.5)])
    assert set(model.variables) == set(compiled.variables)
    assert model.log_prob(rows) == pytest.approx(compiled.log_prob(rows), abs=1e-12)
    assert model.log_partition == pytest.approx(0, abs=1e-12)


def test_model_counts():
    for name, variables, count in pd.read_csv(shared("circuits/nnf/counts.tsv"), sep="\t", dtype=str).to_numpy():
        model = sp.formats.read(path := shared(f"circuits/nnf/{name}"))
        assert (len(model.variables), sp.formats.count_models(path)) == (int(variables), int(count))
        assert model.log_partition == pytest.approx(math.log(int(count)))


def test_d4_and_c2d_agree_on_one_formula():
    rows = np.array(list(itertools.product((0, 1), repeat=4)))
    c2d, d4 = (sp.formats.read(shared(f"circuits/nnf/small_ex_{tool}.nnf"), variables=4) for tool in ("c2d", "d4"))
    assert d4.log_prob(rows) == pytest.approx(c2d.log_prob(rows))


@pytest.mark.parametrize("name", ["VP9_d4", "axTLS_d4", "sandwich"])
def test_the_exact_count_of_a_d4_file_is_the_mass_of_its_circuit(name):
    path = shared(f"circuits/nnf/{name}.nnf")
    assert math.log(sp.formats.count_models(path)) == pytest.approx(sp.formats.read(path).log_partition, rel=1e-14)
