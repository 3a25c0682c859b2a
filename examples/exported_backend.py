"""A backend in a plugin: it saves each case with `torch.export`, and runs the saved graph.

farm run workloads/gemm.txt --plugin examples/exported_backend.py --backend eager --backend exported
"""

import torch

from farm.backend import Backend, CompileError, Kernel, Pipeline, register_backend


class Call(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


class Exported(Pipeline):
    def identity(self):
        return {"torch": torch.__version__}

    def compile(self, program, folder):
        device = "cpu" if self.target.kind == "cpu" else "cuda"
        examples = tuple(
            torch.empty_strided(spec.shape, spec.strides, dtype=getattr(torch, spec.dtype), device=device)
            for spec in program.signature.inputs()
        )
        try:
            graph = torch.export.export(Call(program.function), examples)
        except Exception as error:
            raise CompileError(f"torch.export failed: {error}") from None
        graph.example_inputs = None
        torch.export.save(graph, folder / "graph.pt2")

    def load(self, program, folder):
        return Kernel(torch.export.load(folder / "graph.pt2").module())


register_backend(Backend(name="exported", pipeline=Exported, needs_device=True))
