"""How long commands take from start to exit, beside importing pandas and Numba: python benchmarks/startup.py."""

import subprocess
import sys
import tempfile
from pathlib import Path

from timing import best_time, print_row

PENGUINS = str(Path(__file__).resolve().parents[1] / "examples" / "penguins.csv")
COMMANDS = [
    ["--help"],
    ["fit", PENGUINS, "-o", "model.spc"],
    ["query", "model.spc", "species", "--given", "island=Dream"],
    ["query", "model.spc", "body_mass_g", "--given", "bill_length_mm>45"],
    ["score", "model.spc", PENGUINS],
    ["sample", "model.spc"],
]


def seconds(folder, *arguments):
    command = [sys.executable, *arguments]
    return best_time(lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True), budget=1.5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        imports = seconds(folder, "-c", "import pandas, numba")
        print_row("Command", "Seconds", "Against the imports", header=True)
        print_row('python -c "import pandas, numba"', f"{imports:.2f}", "1.00")
        for command in COMMANDS:
            time = seconds(folder, "-m", "sumprod", *command)
            print_row(
                f"sumprod {' '.join(command)}".replace(PENGUINS, "penguins.csv"), f"{time:.2f}", f"{time / imports:.2f}"
            )
