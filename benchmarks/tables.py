"""Reading and writing tables, beside pandas told the layout: python benchmarks/tables.py [ROWS]."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import best_time, print_row

import sumprod as sp


def mixed_table(rows, rng):
    table = pd.DataFrame({f"real{i}": rng.normal(50, 20, rows).round(2) for i in range(4)})
    for i in range(3):
        table[f"count{i}"] = rng.poisson(30, rows)
        table[f"label{i}"] = rng.choice([f"state {k}" for k in range(12)], rows)
    table["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1500, size=rows), "D")
    table["real0"] = table["real0"].mask(rng.random(rows) < 0.1)
    return table


def compare(case, ours, *peers):
    mine, theirs = best_time(ours), [best_time(peer) if peer else None for peer in peers]
    print_row(
        case, f"{mine * 1e3:,.0f}", *(f"{time * 1e3:,.0f} ({time / mine:.1f}x)" if time else "" for time in theirs)
    )


def compare_reading(case, path, has_arrow=True, **layout):
    arrow = (lambda: pd.read_csv(path, engine="pyarrow", **layout)) if has_arrow else None
    compare(f"read {case}", lambda: sp.read_table(path), lambda: pd.read_csv(path, **layout), arrow)


def main(rows, folder):
    rng = np.random.default_rng(0)
    table, path = mixed_table(rows, rng), folder / "table.csv"
    print_row("Case", "sumprod, ms", "pandas, ms", "pandas on Arrow, ms", header=True)
    size = f"{rows:,} x {table.shape[1]}"
    compare(f"write CSV, {size}", lambda: sp.write_table(table, path), lambda: table.to_csv(path, index=False), None)
    compare_reading(f"CSV, {size}", path, parse_dates=["day"])
    table.to_csv(path, index=False, sep=";", decimal=",", date_format="%d.%m.%Y")
    compare_reading(f"decimal commas, {size}", path, sep=";", decimal=",", parse_dates=["day"], date_format="%d.%m.%Y")
    table.to_csv(path, index=False, sep=" ", na_rep="?")
    compare_reading(f"spaces and quotes, {size}", path, False, sep=r"\s+", na_values="?", parse_dates=["day"])
    np.savetxt(path, rng.random((rows // 100, 2000)) < 0.1, "%d", ",")
    compare_reading(f"bits, {rows // 100:,} x 2,000", path, header=None)
    sp.write_table(table[: rows // 50], book := folder / "table.xlsx")
    compare(
        f"read xlsx, {rows // 50:,} x 11",
        lambda: sp.read_table(book),
        lambda: pd.read_excel(book, engine="openpyxl"),
        None,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 300_000, Path(name))
