"""Runs farm as a user does: in a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# Enough to exercise the sampling loop, and no more.
QUICK = ("--min-time", "0", "--max-time", "0", "--min-samples", "2")


def process_options(cwd, env):
    inherited = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    # Without bytecode, every start of a worker would compile its imports again.
    inherited.pop("PYTHONDONTWRITEBYTECODE", None)
    return {"cwd": cwd, "env": inherited | {"PYTHONPATH": str(ROOT)} | (env or {}), "text": True}


def farm_argv(arguments):
    return [sys.executable, "-P", "-m", "farm", *map(str, arguments)]


def farm(*arguments, cwd, env=None, stdin="", expect=0, timeout=300):
    """The finished process. It must exit with `expect`, unless that is None, and print no traceback."""
    done = subprocess.run(
        farm_argv(arguments), input=stdin, capture_output=True, timeout=timeout, **process_options(cwd, env)
    )
    assert "Traceback (most recent call last)" not in done.stderr, done.stderr
    assert expect in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def start_farm(*arguments, cwd, env=None):
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(farm_argv(arguments), **pipes, **process_options(cwd, env))


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the awaited event never came"
        time.sleep(0.05)
    return value
