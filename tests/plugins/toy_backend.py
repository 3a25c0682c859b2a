"""A backend whose binary is a pause. Some configs give the same one, and one does not compile."""

import os
import time
from pathlib import Path

from farm.kernels.backend import Backend, CompileError, Pipeline
from farm.kernels.backends import register_backend

PAUSES = {"slow": 0.004, "fast": 0.0005, "slow_again": 0.004, "fast_again": 0.0005, "broken": None}


class Toy(Pipeline):
    def identity(self):
        return {}

    def compile(self, program, folder):
        with Path(os.environ["FAULT_FOLDER"], "compiled").open("a") as log:
            print(program.signature.key, program.knobs["pace"], file=log)
        if (pause := PAUSES[program.knobs["pace"]]) is None:
            raise CompileError("planted")
        (folder / "binary").write_text(str(pause))

    def load(self, program, folder):
        from farm.kernels.kernel import Kernel

        pause = float(self.digest(folder))
        return Kernel(lambda *inputs: time.sleep(pause) or program.function(*inputs))

    def digest(self, folder):
        return (folder / "binary").read_text()


register_backend(Backend(name="toy", pipeline=Toy, space=lambda signature, target: {"pace": tuple(PAUSES)}))
