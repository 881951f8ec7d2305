"""The default fit on real tables, and how its time grows with rows and columns.

python benchmarks/fit.py tables [fast|normal|best]
python benchmarks/fit.py growth [fast|normal|best]
"""

import resource
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from timing import DATA, best_time, print_row

import sumprod as sp


def timed(function, *arguments, **options):
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


def tables(effort):
    """Fit four fifths of each table. Score the rest, and impute it with a fifth of its cells removed."""
    names = "Table", "Rows", "Fit, s", "Impute, s", "Sample 10,000, s", "Held-out LL", "Independent columns"
    print_row(*names, header=True)
    for file in sorted(file for file in (DATA / "tables").iterdir() if file.suffix != ".names"):
        table, rng = sp.read_table(file), np.random.default_rng(1)
        is_held = rng.random(len(table)) < 0.2
        train, held = table[~is_held], table[is_held]
        model, fitting = timed(sp.fit, train, effort=effort)
        _, imputing = timed(model.impute, held.mask(rng.random(held.shape) < 0.2), unknown="missing")
        _, sampling = timed(model.sample, 10_000, seed=0)
        independent = sp.learn.learnspn(train, min_rows=len(table))
        scores = [each.log_prob(held, unknown="missing").mean() for each in (model, independent)]
        print_row(file.name, len(train), *(f"{x:.2f}" for x in (fitting, imputing, sampling, *scores)))


def mixed_table(rows, columns, states):
    """Return real, count and text columns in turn, which depend on three hidden factors and have a few gaps."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, columns)) + rng.normal(size=(rows, columns))
    labels = np.array([f"s{state}" for state in rng.permutation(states)], object)
    kinds = [lambda x: x, lambda x: np.round(np.exp(x / 2)), lambda x: labels[x.argsort().argsort() * states // rows]]
    table = pd.DataFrame({f"x{place}": kinds[place % 3](x) for place, x in enumerate(values.T)})
    return table.mask(rng.random(table.shape) < 0.05)


def growth(effort):
    """The peak memory is that of the process so far, so the tables grow from first to last."""
    print_row("Table", "Fit, s", "Peak memory, GB", "File, MB", "Warm query, ms", "Imputing, µs a row", header=True)
    penguins = sp.read_table(DATA / "tables" / "penguins.csv")
    for shape in [None, (10_000, 12, 4), (50_000, 30, 4), (1_000_000, 12, 4), (1000, 2000, 4)]:
        table = penguins if shape is None else mixed_table(*shape)
        model, fitting = timed(sp.fit, table, effort=effort)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        with tempfile.TemporaryDirectory() as folder:
            model.save(Path(folder) / "model.spc")
            size = (Path(folder) / "model.spc").stat().st_size / 1e6
        asked, given = model.schema.names[2:4]
        query = best_time(
            partial(model.prob, {asked: table[asked].dropna().iloc[0]}, {given: sp.Interval(low=0.5)}), 0.2
        )
        rows = table.iloc[:5000]
        imputing = timed(model.impute, rows.assign(**{asked: None}))[1] / len(rows)
        name = "penguins" if shape is None else f"{shape[0]:,} by {shape[1]:,}"
        print_row(name, f"{fitting:.1f}", f"{peak:.1f}", f"{size:.1f}", f"{1e3 * query:.1f}", f"{1e6 * imputing:.0f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", sp.SumprodWarning)
    warm = sp.fit(mixed_table(200, 3, 4))
    warm.impute(warm.sample(10).iloc[:, 1:])
    mode, effort = [*sys.argv[1:], *["tables", "normal"][len(sys.argv) - 1 :]]
    {"tables": tables, "growth": growth}[mode](effort)
