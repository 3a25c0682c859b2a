"""A dispatch mode that does not import Dynamo, which takes longer than a whole check."""

import functools
import sys
from typing import Any

import torch

from registry.torch_internals import TorchDispatchMode


class LightDispatchMode(TorchDispatchMode):
    """A LightDispatchMode hides its handler from Dynamo, as torch's class does, but only once Dynamo is imported."""

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        handler = cls.__torch_dispatch__
        hidden = functools.cache(lambda: torch.compiler.disable(handler))

        def dispatch(*args: Any, **kwargs: Any) -> Any:
            return (hidden() if "torch._dynamo" in sys.modules else handler)(*args, **kwargs)

        cls.__torch_dispatch__ = dispatch  # type: ignore[method-assign]
