"""A backend that compiles in no time, and misbehaves on a gemm whose K is one of these."""

import os
import time

from farm.backend import Backend, CompileError, Kernel, Pipeline, register_backend

FAILS, CRASHES, STALLS, IS_SLOW, IS_WRONG = range(101, 106)


class Toy(Pipeline):
    def identity(self):
        return {"toy": os.environ.get("TOY_VERSION", "1")}

    def compile(self, program, folder):
        k = program.signature.inputs()[0].shape[-1]
        if k == FAILS:
            raise CompileError("toy: out of registers\nin the inner loop")
        if k == CRASHES:
            os.abort()
        time.sleep({STALLS: 600, IS_SLOW: 2.5}.get(k, 0))
        (folder / "factor").write_text("2" if k == IS_WRONG else "1")

    def load(self, program, folder):
        factor = int((folder / "factor").read_text())
        return Kernel(lambda *inputs: factor * program.function(*inputs))


register_backend(Backend(name="toy", pipeline=Toy, space=lambda signature, target: {"level": (0, 1)}))
