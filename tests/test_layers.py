"""Imports go one way, and heavy libraries load only when they are used."""

import ast
import subprocess
import sys
from pathlib import Path

import sumprod

PACKAGE = Path(sumprod.__file__).parent
LAYERS = """
    wording errors limits arrays files decoding scanner jit parallel drawing
    tables data leaves graph engine queries storage model circuit large
    algebra information sequences statistics structures knowledge learn bayesnet formats logic
    explain nn estimators loading cli __init__ __main__
""".split()  # noqa: SIM905


def imports():
    """Yield the layer of each source file, with each module that it imports."""
    for path in PACKAGE.rglob("*.py"):
        layer = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                yield from ((layer, (prefix + alias.name).split(".")) for alias in node.names)


def test_each_layer_imports_only_earlier_ones():
    pairs = {(layer, name[1]) for layer, name in imports() if name[0] == "sumprod" and name[1:2] and name[1] in LAYERS}
    assert len(pairs) > 10
    assert [pair for pair in pairs if LAYERS.index(pair[1]) > LAYERS.index(pair[0])] == []


def test_only_nn_imports_torch():
    assert {layer for layer, name in imports() if name[0] in ("torch", "triton", "zuko")} <= {"nn"}


def test_importing_the_package_loads_no_heavy_library():
    heavy = ["torch", "sklearn", "networkx", "matplotlib", "scipy.stats", "scipy.special", "rich"]
    program = f"import sys, sumprod; print([name for name in {heavy} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"
