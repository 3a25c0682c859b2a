"""The base of the built-in problems. Their functions import torch only when called, so that parsing stays fast."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from registry.dtypes import COMMON_FLOATS
from registry.errors import ParseError, Unsupported, is_out_of_memory
from registry.flags import natural, positive
from registry.implementations import BUILT_IN_LEVEL, EMULATED, implementation
from registry.op import Op
from registry.problems.analysis import Analysis
from registry.problems.case import BOTH_PASSES, ProblemCase
from registry.problems.declaring import FunctionProblem
from registry.problems.keywords import DtypeReader
from registry.problems.problem import Values
from registry.target import Target
from registry.tensors import Tensor, TensorSpec

Size = Annotated[int, positive]
Count = Annotated[int, natural]
Float = Annotated[Any, DtypeReader(*COMMON_FLOATS)]
Layout = Literal["row", "column"]

Function = Callable[..., Any]


class BuiltIn(FunctionProblem):
    """A BuiltIn is a problem that ships with farm.

    Its keys hold no digest of its code, so its defaults, and what it computes for given flags, must never
    change.
    """

    batch_flags = ("batch", "tokens")

    def __init__(
        self,
        name: str,
        reference: Function,
        inputs: Function,
        *,
        canonical: Callable[[dict[str, Any]], dict[str, Any]] = dict,
        flops: Callable[[Values], int] | None = None,
        weights: tuple[str, ...] = ("weight",),
        recount: Callable[[Values, Analysis], Analysis] | None = None,
    ) -> None:
        """`recount` corrects the amount of work where it depends on values, which meta tensors do not have."""
        super().__init__(name, reference, inputs)
        self._weights, self._recount = weights, recount
        self._canonical, self._flops = canonical, flops

    def code(self) -> str:
        return ""

    def canonical(self, values: dict[str, Any]) -> dict[str, Any]:
        return self._canonical(values)

    def as_op(self, **more: Any) -> Op:
        """Returns the op.

        It offers --backward only if one of its examples uses that, because the tests run those.
        """
        self._has_backward = any("--backward" in example for example in more["examples"])
        directions = ("fwd", BOTH_PASSES) if self._has_backward else ("fwd",)
        return super().as_op(overridable=True, directions=directions, **more)

    def _analysis(self, items: tuple[tuple[str, Any], ...], backward: bool) -> Analysis:  # type: ignore[override]
        require(self._has_backward or not backward, f"{self.name} has no backward pass")
        found = super()._analysis(items, backward)
        # The reference only states the values. PyTorch's own kernels choose their layouts by device.
        outputs = (TensorSpec(spec.name, spec.shape, spec.dtype, any_layout=True) for spec in found.outputs)
        found = replace(found, outputs=tuple(outputs), weights=self._weights, held_bytes=0)
        found = self._recount(dict(items), found) if self._recount else found
        return (
            replace(found, flops=(3 if backward else 1) * self._flops(dict(items))) if self._flops else found
        )

    def runs_as(self, function: Function, *, is_probed: bool = False) -> None:
        """Registers a function as the `torch` implementation.

        If `is_probed` is true, it declines a case for which the device has no kernel.
        """
        self.built_by(lambda case, target: function, is_probed=is_probed)

    def built_by(self, choose: Callable[[ProblemCase, Target], Function], *, is_probed: bool = False) -> None:
        """Registers the `torch` implementation, whose function `choose` picks for every case and target."""

        def build(case: ProblemCase, target: Target) -> Function:
            call = case.analysis.convention.adapted(choose(case, target))
            if is_probed:
                self.probe(call, case, target)
            return call

        self._register(build, "torch", BUILT_IN_LEVEL)

    def emulated_by(self, function: Function, *, targets: Sequence[str] = ("any",)) -> None:
        """Registers the function that runs on these targets when PyTorch has no kernel for a case."""

        def build(case: ProblemCase, target: Target) -> Function:
            return case.analysis.convention.adapted(function)

        for target in targets:
            self._register(build, EMULATED, BUILT_IN_LEVEL - 5, target)

    def _register(self, build: Function, name: str, level: int, target: str = "any") -> None:
        build.__module__ = self.reference.__module__  # The module tells a built-in from a plugin.
        implementation(self.name, name=name, level=level, target=target)(build)

    def probe(self, call: Function, case: ProblemCase, target: Target) -> None:
        """Makes one call, and raises `Unsupported` if PyTorch has no kernel for it.

        Which formats and sizes have a kernel differs by device and by release, so only a call can tell.
        """
        import torch

        try:
            device = torch.empty(0, device=target.torch_device).device  # It has an index, as a slot's has.
            call(*self._draw(case, 0, device))
        except (RuntimeError, ValueError, AttributeError, AssertionError) as error:
            if is_out_of_memory(error):
                raise
            reason = str(error).partition("\n")[0][:200]
            raise Unsupported(f"PyTorch has no kernel for this: {reason}") from None
        finally:
            # A fault on the device is no missing kernel. It must not surface in the next implementation.
            if target.torch_device == "cuda" and torch.cuda.is_available():
                torch.cuda.synchronize()


def require(condition: object, message: str) -> None:
    """Raises `ParseError` with the message unless the condition holds."""
    if not condition:
        raise ParseError(message)


def normal(*shape: int, dtype: Any, deviation: float = 1.0) -> Tensor:
    """Returns a tensor of normally distributed values with a mean of 0."""
    import torch

    return torch.randn(shape).mul_(deviation).to(dtype)


def laid_out(matrix: Tensor, layout: str) -> Tensor:
    """Returns a row-major matrix in the given layout, `row` or `column`."""
    return matrix if layout == "row" else matrix.mT.contiguous().mT


def layout_of(strides: Sequence[int]) -> str:
    """Returns the layout, `row` or `column`, of a matrix with these strides."""
    return "row" if strides[-1] == 1 else "column"


def even_split(total: int, parts: int) -> tuple[int, ...]:
    """Splits a total into parts whose sizes differ by at most 1."""
    return tuple(total // parts + (at < total % parts) for at in range(parts))
