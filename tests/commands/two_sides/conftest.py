import subprocess

import pytest

# Sleeps, so that the verdicts do not depend on how busy the machine is.
KERNEL = """
import os, time
from registry import implementation

@implementation("gemm", name="planted")
def build(case, target):
    fault = {faults!r}.get(case.m) or os.environ.get(f"FAULT{{case.m}}")
    def gemm(a, b):
        if fault == "crash":
            os.abort()
        time.sleep({{"slow": 0.03, "hang": 1000}}.get(fault, 0.004))
        return a @ b + (fault == "wrong")
    return gemm
"""


class Project:
    """A user's folder and repository, with a kernel whose faults go by the case's `m`."""

    def __init__(self, folder):
        self.folder = folder
        self.git("init", "-q")

    def git(self, *words):
        user = ("-c", "user.name=farm", "-c", "user.email=farm@localhost")
        return subprocess.check_output(["git", *user, *words], cwd=self.folder, text=True).strip()

    def cases(self, count):
        lines = (f"gemm -m {m} -n 8 -k 8 -F 1\n" for m in range(1, count + 1))
        (self.folder / "list.txt").write_text("".join(lines))

    def kernel(self, name, faults):
        (self.folder / name).write_text(KERNEL.format(faults=faults))

    def commit(self, name, faults):
        self.kernel(name, faults)
        self.git("add", name)
        self.git("commit", "-q", "--allow-empty", "-m", f"Set faults to {faults}")
        return self.git("rev-parse", "HEAD")


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)
