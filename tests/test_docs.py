"""The manual's examples run and give the values that they state, its links work, and it leaves nothing out."""

import ast
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import sumprod as sp
from sumprod.cli import main
from sumprod.cli.app import app

ROOT = Path(__file__).parents[1]
PAGES = {
    path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
}
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
STATED = re.compile(r"  # (about )?(-?\d[\d.]*|True|False|\(.*?\)|\[.*\]|\{.*\})(?:$|[:,] )")


def check_value(value, line):
    """Compare an expression's value with the one that starts its comment, to the digits that are shown there."""
    if not (match := STATED.search(line)):
        return
    stated = ast.literal_eval(match[2])
    if decimals := re.findall(r"\d\.(\d+)", match[2]):
        tolerance = {"rel": 0.1} if match[1] else {"abs": 0.5 * 10 ** -max(map(len, decimals))}
        stated = pytest.approx(np.array(stated), **tolerance)
    assert np.all(value == stated), f"{line} gave {value}"


def shown(*values, **options):
    """Print, and return the first value so that it can be checked."""
    print(*values, **options)
    return values[0] if values else None


def run_python(block, page, names):
    for statement in ast.parse(block).body:
        if isinstance(statement, ast.Expr):
            value = eval(compile(ast.Expression(statement.value), page, "eval"), names)
            check_value(value, block.splitlines()[statement.end_lineno - 1])
        else:
            exec(compile(ast.Module([statement], []), page, "exec"), names)


def run_commands(block):
    for command in re.findall(r"(?:^|&& )sumprod ([^&\n]*)", block, re.MULTILINE):
        assert main(shlex.split(command, comments=True)) == 0, command


@pytest.mark.parametrize("page", [page for page, text in PAGES.items() if BLOCK.search(text)])
@pytest.mark.filterwarnings("default::sumprod.SumprodWarning")
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    names = {"print": shown}
    for language, block in BLOCK.findall(PAGES[page]):
        if re.search(r"\btorch\b|\.nn\b", block) and language == "python":
            pytest.importorskip("torch")
        if language == "python":
            run_python(block, page, names)
        else:
            run_commands(block)


@pytest.mark.parametrize(
    ("value", "comment"), [(0.546, "0.54: why"), (0.6, "about 0.5"), (False, "True"), ({"a": 1}, "{'a': 0}")]
)
def test_a_wrong_stated_value_is_caught(value, comment):
    with pytest.raises(AssertionError):
        check_value(value, f"f(x)  # {comment}")


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_has_every_public_name_and_subpackage():
    listed = re.findall(r"^::: sumprod\.(\w+)$", "".join(PAGES.values()), re.MULTILINE)
    assert set(dir(sp)) - set(listed) == {"__version__"}


def test_every_command_is_listed():
    assert [name for name in get_command(app).commands if f"`{name} " not in PAGES["docs/command-line.md"]] == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES if page.count("/") == 1 and f"({page})" not in PAGES["README.md"]] == []
