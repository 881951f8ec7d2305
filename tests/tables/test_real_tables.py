"""Published tables need no options, and match their published sizes."""

import numpy as np
import pytest
from oracles import shared

import sumprod as sp

# Rows, missing cells, the first name, and for each column whether it is text or numbers.
TABLES = {
    "abalone.csv.gz": (4177, 0, "0", "tnnnnnnnn"),
    "adult-train.csv.gz": (32561, 4262, "0", "ntntntttttnnntt"),
    "agaricus-lepiota.data.gz": (8124, 2480, "0", "t" * 23),
    "auto-mpg.data": (398, 6, "0", "nnnnnnnnt"),
    "breast-cancer-wisconsin.data": (699, 16, "0", "n" * 11),
    "california-housing.csv.gz": (20640, 207, "longitude", "nnnnnnnnnt"),
    "car.data": (1728, 0, "0", "t" * 7),
    "haberman.csv": (306, 0, "0", "nnnn"),
    "penguins.csv": (344, 19, "species", "ttnnnntn"),
    "pima-indians-diabetes.csv": (768, 0, "0", "n" * 9),
    "processed.cleveland.data": (303, 6, "0", "n" * 14),
    "titanic.csv": (891, 866, "PassengerId", "nnnttnnntntt"),
    "winequality-red.csv": (1599, 0, "fixed acidity", "n" * 12),
}


@pytest.mark.parametrize("name", TABLES)
def test_a_published_table(name):
    table = sp.read_table(shared(f"tables/{name}"))
    kinds = "".join("n" if dtype.kind in "if" else "t" for dtype in table.dtypes)
    assert (len(table), table.isna().sum().sum(), table.columns[0], kinds) == TABLES[name]


@pytest.mark.parametrize("name", ["nltcs", "plants", "bbc"])
def test_a_binary_benchmark(name):
    path = shared(f"debd/{name}.valid.data.gz")
    np.testing.assert_array_equal(sp.read_table(path), np.loadtxt(path, delimiter=","))
