"""Runs the real `nlos` command."""

import subprocess
import sys
from pathlib import Path

NLOS = Path(sys.executable).with_name("nlos")


def nlos(*arguments, ok=True, **options):
    """The finished process. With `ok=False`, checks that it failed with one line and returns that line."""
    process = subprocess.run([NLOS, *map(str, arguments)], capture_output=True, text=True, **options)
    assert (process.returncode == 0) == ok, process.stderr
    if ok:
        return process
    assert "Traceback" not in process.stderr, process.stderr
    assert process.stderr.splitlines()[-1].startswith("Error: "), process.stderr
    return process.stderr.splitlines()[-1]
