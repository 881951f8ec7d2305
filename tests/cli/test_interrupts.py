"""Ctrl-C, sent to a real process."""

import signal
import subprocess
import sys

import pytest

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

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits "ignore"
sys.exit(cli.main())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="it has no such signal for one process")
@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_command_ends_quietly_and_loses_nothing(tmp_path, is_compiled):
    (tmp_path / "result.txt").write_text("old")
    command, pipe = [sys.executable, "-c", PROGRAM, "stall", str(is_compiled)], subprocess.PIPE
    with subprocess.Popen(command, cwd=tmp_path, stdout=pipe, stderr=pipe, text=True) as process:
        try:
            assert process.stderr.readline() == "working\n"
            with pytest.raises(subprocess.TimeoutExpired):
                process.wait(0.2)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=120) == ("earlier output\n", "")
        finally:
            process.kill()
    assert process.returncode == 130
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
