"""Spline leaves against normal leaves: held-out likelihood, marginals against quadrature, and speed against zuko.

python benchmarks/flows.py [helix] [housing] [speed]
"""

import sys
import time
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import integrate
from timing import DATA, best_time, print_row

import sumprod as sp
from sumprod.nn.folded.splines import spline_of

UNITS, BINS = 8, 8


def helix(rng):
    angles = rng.uniform(0, 4 * np.pi, 20_000)
    points = np.column_stack([np.cos(angles), np.sin(angles), angles / np.pi])
    return pd.DataFrame(points + rng.normal(0, 0.05, points.shape), columns=list("xyz"))


def housing(rng):
    """Return the numeric columns, standardised. A density can gain without limit on ties, so none are left."""
    table = pd.read_csv(DATA / "tables" / "california-housing.csv.gz").select_dtypes("number")
    table = table[(table.median_house_value < 500_000) & (table.housing_median_age < 52) & (table.median_income < 15)]
    table += rng.uniform(-0.5, 0.5, table.shape) * [0.01, 0.01, 1, 1, 1, 1, 1, 1e-4, 100]
    return (table - table.mean()) / table.std()


def normal_circuit(rows, units):
    variables = list(map(sp.Real, rows.columns))
    return sp.learn.em(sp.structures.hclt(variables, rows, units, precision="float64"), rows, epochs=300)


def trained(circuit, rows):
    module = sp.nn.CircuitModule(circuit)
    sp.nn.train(module, rows, epochs=30, learning_rate=0.03)
    return module.to_circuit()


def marginal_error(circuit, rows):
    """Return the worst relative gap between summing out each variable of some rows and integrating over it."""
    grid, worst = np.sinh(np.linspace(-5, 5, 200_001)), 0.0
    for row in rows.dropna().to_numpy()[:3]:
        for position in range(len(row)):
            line = np.tile(row, (len(grid) + 1, 1))
            line[:, position] = [np.nan, *grid]
            exact, *densities = np.exp(circuit.log_prob(line))
            worst = max(worst, abs(integrate.simpson(densities, x=grid) / exact - 1))
    return worst


def compare(name, table, rng):
    is_test = rng.random(len(table)) < 0.2
    rows, test = table[~is_test], table[is_test]
    normal = normal_circuit(rows, UNITS)
    flow = sp.nn.with_spline_leaves(normal, BINS)
    wide = normal_circuit(rows, 2 * UNITS)  # about as many parameters as the flow
    for leaves, start in (("normal", normal), ("normal, twice the units", wide), ("spline", flow)):
        began = time.perf_counter()
        circuit = trained(start, rows)
        seconds, logs = time.perf_counter() - began, circuit.log_prob(test)
        error = f"{marginal_error(circuit, test):.0e}" if start is flow else ""
        score = f"{logs.mean():.3f} ± {logs.std() / len(logs) ** 0.5:.3f}"
        print_row(name, leaves, len(circuit.parameters), score, f"{seconds:.0f}", error)


def speed(rng):
    """Time a whole circuit against zuko on its leaves alone, in the circuit's precision and in float32."""
    print_row("Rows", "Circuit, rows/s", "Against zuko in float64", "Against zuko in float32", header=True)
    module = sp.nn.CircuitModule(
        sp.nn.with_spline_leaves(sp.structures.einsum([sp.Real(str(v)) for v in range(9)], units=16), BINS)
    )
    module.raw.data += 0.3 * torch.randn_like(module.raw)
    flow = module.to_circuit()
    for count in (1, 1000, 20_000):
        rows = rng.standard_normal((count, 9))
        ours, ratios = best_time(partial(flow.log_prob, rows)), []
        for dtype in (torch.float64, torch.float32):
            splines = spline_of(0.3 * torch.randn(9, 16, 3 * BINS - 1, dtype=dtype))
            parts = torch.tensor(rows, dtype=dtype)[:, :, None].split(1000)
            ratios.append(best_time(lambda g=splines, parts=parts: list(map(g.call_and_ladj, parts))) / ours)
        print_row(count, f"{count / ours:,.0f}", *(f"{ratio:.1f}x" for ratio in ratios))


if __name__ == "__main__":
    chosen = sys.argv[1:] or ["helix", "housing", "speed"]
    torch.manual_seed(0)
    if "speed" in chosen:
        speed(np.random.default_rng(0))
    torch.set_num_threads(1)
    if tables := [make for make in (helix, housing) if make.__name__ in chosen]:
        print_row("Data", "Leaves", "Parameters", "Test log-likelihood", "Adam, s", "Marginal error", header=True)
    for make in tables:
        rng = np.random.default_rng(0)
        compare(make.__name__, make(rng), rng)
