"""Serves a kernel to a user's program, for `farm.apply` and for `farm.load_kernel`.

A record of earlier checks cannot cover every size, device, version and file that the program may have. So no kernel
is trusted: each is checked again here, before the program sees any of its results.
"""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from farm.apply_runtime.handover import handed_over
from farm.apply_runtime.reentry_guard import call_unhooked
from farm.apply_runtime.result_checks import check_outputs, prove_little
from farm.core.checks import CheckOptions, Mismatch
from farm.core.errors import FarmError
from farm.core.formatting import first_line
from farm.core.torch_internals import any_requires_grad
from farm.inputs.capture.recorder import is_capturing_graph
from farm.kernels.input_values import Inputs, copy_with_strides
from farm.kernels.kernel import as_tuple
from registry import Signature
from registry.catalog import ops, ops_in_view
from registry.tensors import Shape

# A call whose values prove little is compared, and so is the next one. This limits the cost if all calls are such.
_MOST_COMPARED_CALLS = 8

# A user's kernels may share a workspace, and no check has called them from two threads at once.
_one_at_a_time = threading.RLock()


class Part(NamedTuple):
    """A Part is one case of a call, with its kernel. Most calls have one, but a backward pass may have several."""

    case: Signature
    function: Callable[..., Any]
    inputs: Sequence[int]
    """These are the positions of the case's inputs among the call's tensors."""
    outputs: Sequence[int]
    """These are the positions of the case's outputs among the call's results."""
    options: CheckOptions


class GuardedKernel:
    """A GuardedKernel runs a kernel for one form of call on one device, or the default if the kernel has failed.

    It checks the kernel on random values, and then on the values of the program's first call.
    """

    def __init__(
        self,
        parts: Sequence[Part],
        default: Callable[..., Any] | None,
        tensor_count: int,
        results: int,
        on_failure: Callable[[str], None],
        *,
        is_thread_safe: bool = False,
    ) -> None:
        """`default` takes `tensor_count` tensors, and returns `results` of them. `on_failure` gets the reason."""
        self._parts, self._default, self._results, self._on_failure = parts, default, results, on_failure
        self._lock = None if is_thread_safe else _one_at_a_time
        self._ops = ops()
        self._updated = [
            position
            for part in parts
            for position, spec in zip(part.inputs, part.case.inputs(), strict=True)
            if spec.mutated
        ]
        self._strides: dict[int, Shape] = {
            position: spec.strides
            for part in parts
            for position, spec in zip(part.outputs, part.case.outputs(), strict=True)
        }
        (first, *others), self._only_function = parts, None
        if not (others or self._updated) and results == 1 and list(first.inputs) == list(range(tensor_count)):
            self._only_function = first.function
        self._calls_to_compare = _MOST_COMPARED_CALLS
        self._has_passed_random_values = False
        self.failure: str | None = None
        """If the kernel has failed a check, this says how."""

    def __call__(self, *tensors: Tensor) -> Any:
        """Returns the call's result, which is a tuple if there are several."""
        if any_requires_grad(*tensors):  # The kernel was checked with plain tensors.
            tensors = tuple(map(Tensor.detach, tensors))
        if self._lock is None:
            return call_unhooked(self._serve, (tensors,))
        with self._lock:
            return call_unhooked(self._serve, (tensors,))

    def check_on_random_values(self, device: torch.device) -> None:
        """Checks the kernel on values like those of a run. Every argument must be one that a part reads."""
        call_unhooked(self._check_on_random_values, (device, ()))

    def leave_checks_to_caller(self, tensors: Sequence[Tensor]) -> None:
        """Only learns the default's strides. This is for a caller that compares every call by itself."""
        call_unhooked(self._expected, (tensors,))
        self._calls_to_compare = 0

    def compare_next_call(self) -> None:
        """Makes the next call pass the checks of a first call. If it does not, `failure` says why."""
        self._calls_to_compare = 1

    def _serve(self, tensors: tuple[Tensor, ...]) -> Any:
        if self._only_function and not (self._calls_to_compare or self.failure):
            # Nearly every call takes this path, which does what `_run` does in half the time.
            output = self._only_function(*tensors)
            output = (output if type(output) is Tensor else as_tuple(output)[0]).data
            return handed_over(output, self._strides[0])
        if self._calls_to_compare and not is_capturing_graph():
            outputs = self._run_and_compare(tensors)
        elif self.failure or (self._calls_to_compare and not self._has_passed_random_values):
            outputs = None
        else:
            outputs = self._run(self._parts, tensors)
        if outputs is not None:
            return outputs[0] if self._results == 1 else tuple(outputs)
        if self._default is None:
            raise FarmError(
                self.failure or "a kernel cannot be checked during a graph capture; call it once before"
            )
        return self._default(*tensors)

    def _run(self, parts: Sequence[Part], tensors: Sequence[Tensor]) -> list[Any]:
        results: list[Any] = [None] * self._results
        for _, function, inputs, positions, _ in parts:
            # No name holds what the kernel returns, so only the kernel itself can keep that alive.
            views = [output.data for output in as_tuple(function(*[tensors[at] for at in inputs]))]
            for position, view in zip(positions, views, strict=True):
                is_update = self._updated and any(view.is_set_to(tensors[at]) for at in self._updated)
                results[position] = view if is_update else handed_over(view, self._strides[position])
        return results

    def _run_and_compare(self, tensors: Sequence[Tensor]) -> list[Any] | None:
        """Returns the kernel's results if they are right. Otherwise it leaves the inputs as they were."""
        self._check_on_random_values(tensors[0].device, tensors)
        if self.failure:
            return None
        before, expected = self._with_copies_of_updated(tensors), self._expected(tensors)
        with self._catching_failure("the program's values"):
            results = self._run(self._parts, tensors)
            for part in self._parts:
                self._check(part, before, results, expected)
            is_settled = not prove_little([before[0], results[self._parts[0].outputs[0]]])
            self._calls_to_compare = 0 if is_settled else max(self._calls_to_compare - 1, 0)
            return results
        for position in self._updated:
            tensors[position].copy_(before[position])
        return None

    def _check_on_random_values(self, device: torch.device, tensors: Sequence[Tensor]) -> None:
        if self._has_passed_random_values or self.failure:
            return
        with self._lock or contextlib.nullcontext(), self._catching_failure("random values"):
            for part in self._parts:
                inputs = Inputs(part.case, device, seed=0)
                by_position = dict(enumerate(tensors)) | dict(zip(part.inputs, inputs.tensors, strict=True))
                drawn = [by_position[position] for position in sorted(by_position)]
                before, expected = self._with_copies_of_updated(drawn), self._expected(drawn)
                results = self._run([part], drawn)
                if name := inputs.first_changed():
                    raise Mismatch(f"it changes its input {name}")
                self._check(part, before, results, expected)
            self._has_passed_random_values = True

    def _expected(self, tensors: Sequence[Tensor]) -> tuple[Any, ...] | None:
        """Returns the default's results, if there is a default, and notes their strides. No input is changed."""
        if self._default is None:
            return None
        expected = as_tuple(self._default(*self._with_copies_of_updated(tensors)))
        self._strides = {position: expected[position].stride() for position in self._strides}
        return expected

    def _with_copies_of_updated(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        return [
            copy_with_strides(tensor) if position in self._updated else tensor
            for position, tensor in enumerate(tensors)
        ]

    @staticmethod
    def _check(
        part: Part, tensors: Sequence[Tensor], results: Sequence[Any], expected: Sequence[Any] | None
    ) -> None:
        check_outputs(
            part.case,
            [tensors[position] for position in part.inputs],
            [results[position] for position in part.outputs],
            expected and [expected[position] for position in part.outputs],
            part.options,
        )

    @contextlib.contextmanager
    def _catching_failure(self, values: str) -> Iterator[None]:
        """Records any error in the block as the kernel's failure."""
        try:
            with ops_in_view(self._ops):
                yield
            return
        except Mismatch as mismatch:
            self.failure = f"it failed its check on {values}: {mismatch}"
        except Exception as error:
            self.failure = f"its check on {values} raised {type(error).__name__}: {first_line(str(error))}"
        self._calls_to_compare = 0
        self._on_failure(self.failure)
