"""Declares the IREE backend.

The function is exported, compiled by `iree-compile`, and run by IREE's runtime.
"""

from farm.kernels.backend import Backend, Pipeline
from farm.kernels.backends.iree.knobs import space
from registry import Target


def _pipeline(target: Target, threads: int) -> Pipeline:
    from farm.kernels.backends.iree.pipeline import Iree

    return Iree(target, threads)


BACKEND = Backend(
    name="iree",
    pipeline=_pipeline,
    packages=("iree-base-compiler", "iree-base-runtime"),
    install="pip install 'kernel-farm[iree]'",
    space=space,
)
