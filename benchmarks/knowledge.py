"""Cutset networks with and without stated influences, by the protocol of Mathur, Gogate and Natarajan (2023).

python benchmarks/knowledge.py published   # half of the rows, with noise that runs against each influence
python benchmarks/knowledge.py small       # 40 rows, without noise
python benchmarks/knowledge.py small 1 2 3 # the mean over the splits of these seeds
"""

import sys

import numpy as np
import pandas as pd
from timing import DATA, print_row

import sumprod as sp

REPEATS = 10
UNPRUNED = {"prune": False, "min_rows": 11, "pseudocount": 2}  # as LearnCNet is published: one row for each state


def read(name):
    return pd.read_csv(DATA / "tables" / name, header=None, na_values="?")


def cut(column, *edges):
    return np.searchsorted(edges, column)


def haberman():
    raw = read("haberman.csv")
    causes = {"age": cut(raw[0], 40, 50, 60, 70), "year": cut(raw[1], 60, 62, 64, 66), "nodes": cut(raw[2], 10, 30)}
    return {**causes, "survival": raw[3] == 1}, {"age": -1, "year": 1, "nodes": -1}


def pima():
    raw = read("pima-indians-diabetes.csv")
    raw = raw[(raw[[2, 5, 6, 7]] > 0).all(axis=1)]
    causes = {
        "age": cut(raw[7], 30, 40),
        "bmi": cut(raw[5], 22.8, 26.8, 33.6, 35.6),
        "pedigree": cut(raw[6], 0.244, 0.525, 0.805, 1.11),
        "pressure": cut(raw[2], 76.1, 98.1),
    }
    return {**causes, "diabetes": raw[8]}, dict.fromkeys(causes, 1)


def cleveland():
    """The cuts are the usual clinical ones."""
    raw = read("processed.cleveland.data").dropna()
    causes = {
        "age": cut(raw[0], 40, 60),
        "sex": raw[1],
        "pressure": cut(raw[3], 120, 140),
        "cholesterol": raw[4] >= 240,
        "ecg": raw[6] > 0,
        "pain": raw[2] != 4,
    }
    return {**causes, "sugar": raw[5], "disease": raw[13] > 0}, {**dict.fromkeys(causes, 1), "pain": -1}


def with_noise(rows, signs, largest, rng):
    """Return rows in which, for each influence, the effect of 30% runs against it."""
    rows, effect = rows.copy(), rows.columns[-1]
    for cause, sign in signs.items():
        scaled = rows[cause] * largest[effect] // largest[cause]
        chosen = rng.permutation(len(rows)) < 0.3 * len(rows)
        rows[effect] = np.where(chosen, largest[effect] - scaled if sign > 0 else scaled, rows[effect])
    return rows


def query_error(model, test, signs):
    """Return the mean squared error of P(effect | one cause) against the held-out frequency, weighted by rows."""
    effect = test.columns[-1]
    answers = {cause: model.posteriors(test[[cause]], effect)[effect][1] for cause in signs}
    return np.mean([(answer - test.groupby(cause)[effect].transform("mean")) ** 2 for cause, answer in answers.items()])


def trials(load, mode, seed):
    """Yield each learner's figures on each training sample from one split."""
    columns, signs = load()
    table = pd.DataFrame({name: np.asarray(own, int) for name, own in columns.items()})
    rng = np.random.default_rng(seed)
    effect, largest = table.columns[-1], table.max()
    kinds = {name: sp.Discrete(name, int(top) + 1) for name, top in largest.items()}
    knowledge = [(sp.Increases if sign > 0 else sp.Decreases)(cause, effect) for cause, sign in signs.items()]
    half = table.groupby(effect).sample(frac=0.5, random_state=seed)
    test = table.drop(half.index)
    learners = {"LearnCNet, unpruned": UNPRUNED, "cutset": {}, "cutset with knowledge": {"knowledge": knowledge}}
    noisy = with_noise(half, signs, largest, rng)
    for _ in range(REPEATS):
        train = (
            half.sample(40, random_state=rng)
            if mode == "small"
            else noisy.sample(frac=1, replace=True, random_state=rng)
        )
        for name, options in learners.items():
            model = sp.fit(train, method="cutset", kinds=kinds, **options)
            worst = max(finding.violation for finding in sp.knowledge.check(model, knowledge))
            yield name, model.log_prob(test).sum(), len(model.parameters), query_error(model, test, signs), worst


def compare(load, mode, seeds):
    results = pd.DataFrame(trial for seed in seeds for trial in trials(load, mode, seed)).groupby(0, sort=False)
    for name, (score, size, error, worst) in results.agg({1: "mean", 2: "mean", 3: "mean", 4: "max"}).iterrows():
        print_row(load.__name__, name, f"{score:.1f}", f"{size:.0f}", f"{error:.4f}", f"{worst:.0e}")


if __name__ == "__main__":
    mode, *seeds = sys.argv[1:] or ["published"]
    print_row("Data", "Learner", "Total test LL", "Parameters", "Query error", "Worst violation", header=True)
    for load in (haberman, pima, cleveland):
        compare(load, mode, list(map(int, seeds)) or [0])
