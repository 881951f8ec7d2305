"""What the benchmarks share: the folder of real data, a timer and a table printer."""

import os
import time
from pathlib import Path

DATA = Path(os.environ.get("SUMPROD_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def best_time(function, budget=0.5):
    """Return the least time of one call, over as many as fit in `budget` seconds after one to warm up."""
    function()
    times, deadline = [], time.perf_counter() + budget
    while not times or time.perf_counter() < deadline:
        start = time.perf_counter()
        function()
        times.append(time.perf_counter() - start)
    return min(times)


def print_row(*cells, header=False):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
    if header:
        print("| --- " * len(cells) + "|")
