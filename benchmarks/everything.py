"""Every public function and command, on a tiny input and on two large ones that differ tenfold.

    python benchmarks/everything.py [WORD ...] [--cpu] [--memory] [--profile]

A job runs if its name, such as "columns/impute one row", matches any WORD, which is a regular expression. The growth
is the largest input's time over the middle one's, so 10 is linear.
"""

import argparse
import contextlib
import cProfile
import io
import pstats
import re
import tempfile
import time
import tracemalloc
import warnings
from pathlib import Path

from everything_suites import SUITES
from timing import print_row

import sumprod as sp

ENOUGH = 0.1  # seconds of calls, of which the fastest counts; a slower one is repeated unless it takes five times that


def seconds(job, case, clock):
    """Return the least time of a call. A first call that builds an input or compiles is not counted."""
    times = []
    while len(times) < 5 and sum(times) < (ENOUGH if len(times) > 1 else 5 * ENOUGH):
        known, compiled, start = len(vars(case)), time.monotonic() - sp.jit.clock(), clock()
        job(case)
        if len(vars(case)) == known and time.monotonic() - sp.jit.clock() < compiled + 0.01:
            times.append(clock() - start)
    return min(times)


def peak_bytes(job, case):
    tracemalloc.start()
    job(case)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def measured(job, cases, options):
    """Return the cells of a job's line. A refusal is shown by the name of its error."""
    times, cells = [], []
    for case in cases:
        try:
            times.append(seconds(job, case, time.process_time if options.cpu else time.perf_counter))
            cells.append(f"{times[-1] * 1e3:,.{2 if times[-1] < 0.01 else 0}f}")
        except sp.SumprodError as error:
            cells.append(type(error).__name__)
    if len(times) < len(cases):
        return cells
    cells.append(f"{times[-1] / times[-2]:.1f}")
    if options.memory:
        middle, largest = (peak_bytes(job, case) for case in cases[-2:])
        cells += [f"{largest / 1e6:,.1f}", f"{largest / middle:.1f}"]
    return cells


def run(name, suite, folder, options):
    jobs = {title: job for title, job in suite.jobs.items() if re.search("|".join(options.words), f"{name}/{title}")}
    if not jobs:
        return
    cases = [suite(size, folder / f"{name}-{size}") for size in suite.sizes]
    print(f"\n{suite.__doc__}\n")
    memory = ["Peak MB", "Growth"] if options.memory else []
    print_row(name, *(f"{size:,}, ms" for size in suite.sizes), "Growth", *memory, header=True)
    for title, job in jobs.items():
        with contextlib.redirect_stdout(io.TextIOWrapper(io.BytesIO())):
            cells = measured(job, cases, options)
            if options.profile:
                (profile := cProfile.Profile()).runcall(job, cases[-1])
        print_row(title, *cells)
        if options.profile:
            pstats.Stats(profile).sort_stats("cumulative").print_stats(options.profile)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--cpu", action="store_true", help="use one thread and count its CPU time, on a busy machine")
    parser.add_argument("--memory", action="store_true", help="also trace the peak of what Python and NumPy allocate")
    parser.add_argument("--profile", type=int, nargs="?", const=25, help="show so many lines of each largest profile")
    parser.add_argument("--keep", type=Path, help="a folder in which fitted models and files are kept between runs")
    options = parser.parse_args()
    warnings.simplefilter("ignore", sp.SumprodWarning)
    if options.cpu:
        sp.set_threads(1)
    with tempfile.TemporaryDirectory() as scratch:
        for name, suite in SUITES.items():
            run(name, suite, options.keep or Path(scratch), options)
