"""Peak memory on one and on ten million rows, and EM on a Dask cluster beside one process.

Each command runs as a process of its own. The files take about 1 GB in the temporary folder, and are deleted.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import print_row

MODEL = """
import sumprod as sp
ward, ill = sp.Discrete("ward", ["east", "west", "north"]), sp.Binary("ill")
kg, visits = sp.Real("kg"), sp.Count("visits")
def group(wards, risk, mean, rate):
    return sp.Categorical(ward, wards) * sp.Bernoulli(ill, risk) * sp.Normal(kg, mean, 9) * sp.Poisson(visits, rate)
def mixture(share, mean):
    groups = [group([0.6, 0.3, 0.1], 0.05, 65, 1), group([0.1, 0.3, 0.6], 0.4, mean, 4)]
    return sp.Circuit(sp.Sum(groups, [share, 1 - share]))
"""
WRITE = """
import sys
import numpy as np
from sumprod.tables.writing import write_parts
rng = np.random.default_rng(0)
def part():
    rows = mixture(0.7, 90).sample(250_000, seed=rng).round(1)
    return None, rows.mask(rng.random(rows.shape) < 0.1)
write_parts((part() for _ in range(int(sys.argv[2]) // 250_000)), sys.argv[1])
"""
CLUSTER = """
import os, signal, sys, time
import dask.dataframe as dd
import numpy as np
from distributed import LocalCluster

def timed(rows, on_epoch=None):
    start = time.perf_counter()
    return sp.learn.em(mixture(0.5, 75), rows, 3, on_epoch=on_epoch).parameters, time.perf_counter() - start

alone, seconds = timed(sys.argv[1])
print(f"| One process | {seconds:.1f} s | |")
private = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
options = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": private, "silence_logs": 50}
with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, cluster.get_client() as client:
    frame = dd.read_parquet(sys.argv[1], split_row_groups=True)
    sp.learn.em(mixture(0.5, 75), frame.partitions[:4], 1)  # the workers load their kernels
    worker = min(client.run(os.getpid).values())
    def kill(epoch, _):
        if epoch == 1:
            os.kill(worker, signal.SIGKILL)
    for label, on_epoch in (("Dask, 2 workers", None), ("The same, one killed after the first epoch", kill)):
        parameters, seconds = timed(frame, on_epoch)
        print(f"| {label} | {seconds:.1f} s | {np.abs(parameters / alone - 1).max():.1e} |")
"""


def run(*arguments):
    """Return the peak memory in MB, and the CPU seconds, of a run of Python. This process stays small, as a child's
    peak starts from its parent's."""
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"Failed: {arguments}")
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10), usage.ru_utime + usage.ru_stime


def memory(folder, sizes, forms, effort):
    """Print the peak memory and the time of each command on tables of some sizes."""
    print_row("Command", "Form", *(f"{size:,} rows" for size in sizes), header=True)
    for form in forms:
        cells = {}
        for size in sizes:
            table, output, model = folder / f"table.{form}", folder / f"output.{form}", folder / "model.spc"
            run("-c", MODEL + WRITE, table, size)
            for command in (
                ("fit", table, "-o", model, "--effort", effort),
                ("score", model, table, "-o", output),
                ("impute", model, table, "-o", output),
                ("sample", model, "-n", size, "-o", output),
            ):
                peak, seconds = run("-m", "sumprod", *command)
                cells.setdefault(command[0], []).append(f"{peak:.0f} MB, {seconds:.1f} CPU-s")
        for name, own in cells.items():
            print_row(f"`{name}`", form, *own)


def cluster(folder, size):
    """Print the time of three epochs of EM, and how far the parameters are from those of one process."""
    run("-c", MODEL + WRITE, table := folder / "table.parquet", size)
    print_row(f"EM on {size:,} rows", "Time", "Largest relative difference", header=True)
    subprocess.run([sys.executable, "-c", MODEL + CLUSTER, table], check=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000_000, 10_000_000])
    parser.add_argument("--forms", nargs="*", default=["csv", "parquet"])
    parser.add_argument("--effort", default="fast")
    parser.add_argument("--no-dask", action="store_true")
    settings = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        memory(Path(name), settings.rows, settings.forms, settings.effort)
        if not settings.no_dask:
            print()
            cluster(Path(name), settings.rows[-1])
