"""Signals and closed streams, in a real process."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it has no such signals for one process")

# A command that has printed and is writing a file, and then waits in Python or works in compiled code for hours.
PROGRAM = """
import hashlib, signal, sys, time
from sumprod import cli
from sumprod.cli.app import app
from sumprod.files import replacing

@app.command()
def stall(is_compiled: bool):
    print("earlier output")
    with replacing("result.txt") as scratch:
        scratch.write_text("half")
        print("working", file=sys.stderr, flush=True)
        hashlib.pbkdf2_hmac("sha512", b"", b"salt", 2**31 - 1) if is_compiled else time.sleep(9999)

@app.command()
def chatter(lines: int):
    for _ in range(lines):
        print("a line")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
sys.exit(cli.main())
"""


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_command_ends_quietly_and_loses_nothing(tmp_path, is_compiled, name, status):
    (tmp_path / "result.txt").write_text("old")
    command, pipe = [sys.executable, "-c", PROGRAM, "stall", str(is_compiled)], subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert process.stderr.readline() == "working\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            process.send_signal(getattr(signal, name))
            assert process.communicate(timeout=120) == ("earlier output\n", "")
        finally:
            process.kill()
    assert process.returncode == status
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("lines", [1, 100_000], ids=["at the last flush", "within the command"])
def test_a_closed_pipe_ends_a_command_quietly(lines):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as pipe:
        command = [sys.executable, "-c", PROGRAM, "chatter", str(lines)]
        result = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE)
    assert (result.returncode, result.stderr) == (141, b"")


def test_a_command_runs_with_its_output_closed():
    command = ["sh", "-c", '"$@" >&-', "sh", sys.executable, "-c", PROGRAM, "chatter", "3"]
    result = subprocess.run(command, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")
