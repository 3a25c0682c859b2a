"""Calls a problem's functions with flat input tensors, and flattens their outputs."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from registry.problems.arguments import Template, flattened
from registry.problems.results import Structure, WrongStructure


@dataclass(frozen=True)
class Convention:
    """A Convention says how to call a problem's functions on flat tensors.

    The outputs are the function's results, then the inputs that it updates, then any gradients.
    """

    template: Template
    count: int
    """The number of tensors that the function takes. Any further inputs are the gradients of `graded`."""
    is_flat: bool = False
    """Whether the function returns a tensor, or a plain sequence of tensors."""
    updated: tuple[int, ...] = ()
    differentiated: tuple[int, ...] = ()
    """The positions of the inputs whose gradients are computed."""
    graded: tuple[int, ...] = ()
    """The positions of the results that receive an incoming gradient."""
    structure: Structure | None = None
    """How the reference nests and names its results, if that is known."""

    def adapted(
        self, function: Callable[..., Any], knobs: dict[str, Any] | None = None
    ) -> Callable[..., Any]:
        """Returns the function in a form that takes and returns flat tensors, with the knobs passed as keywords."""
        call = self.template.applied(function, knobs or {})
        if self.differentiated:
            flat_call = _with_gradients(self._flat(call), self.count, self.differentiated, self.graded)
            return _returning_faults(flat_call)
        if self.updated or not self.is_flat:
            call = _returning_faults(self._flat(call))
        if call is not function:
            _USERS_CALLS[call] = UsersCall(self, function, knobs or {})
        return call

    def flat_outputs(self, result: Any, tensors: Sequence[Any]) -> tuple[Any, ...]:
        """Returns the result's tensors, and then the updated inputs. It may raise `WrongStructure`."""
        flatten = self.structure.flattened if self.structure else flattened
        return *flatten(result), *[tensors[at] for at in self.updated]

    def _flat(self, call: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *tensors: self.flat_outputs(call(*tensors), tensors)


@dataclass(frozen=True)
class UsersCall:
    """A UsersCall gives the three steps of an adapted function apart, so that only the middle one need be timed."""

    convention: Convention
    function: Callable[..., Any]
    knobs: dict[str, Any]

    def arguments(self, tensors: Sequence[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Returns the positional and named arguments, exactly as the adapted function would pass them."""
        return self.convention.template.applied(lambda *args, **named: (args, named), self.knobs)(*tensors)

    def outputs(self, result: Any, tensors: Sequence[Any]) -> Any:
        """Returns what the adapted function would return for this result."""
        if self.convention.is_flat and not self.convention.updated:
            return result
        return _returning_faults(self.convention.flat_outputs)(result, tensors)


# This is no attribute of the adapted function, because `functools.wraps` would copy it to a wrapper that does more.
_USERS_CALLS: weakref.WeakKeyDictionary[Callable[..., Any], UsersCall] = weakref.WeakKeyDictionary()


def users_call_of(function: Callable[..., Any]) -> UsersCall | None:
    """Returns the steps of a function that `Convention.adapted` has wrapped. A backward pass has none."""
    return _USERS_CALLS.get(function) if type(function) is FunctionType else None


def _returning_faults(call: Callable[..., Any]) -> Callable[..., Any]:
    """A wrong structure is a wrong answer and no crash, so it goes to the check in the place of the outputs."""

    def answer(*tensors: Any) -> Any:
        try:
            return call(*tensors)
        except WrongStructure as fault:
            return (fault.with_traceback(None),)

    return answer


def _with_gradients(
    call: Callable[..., Any], count: int, differentiated: tuple[int, ...], graded: tuple[int, ...]
) -> Callable[..., Any]:
    import torch

    def both_passes(*tensors: Any) -> tuple[Any, ...]:
        def forward(*variables: Any) -> tuple[list[Any], list[Any]]:
            own = list(tensors[:count])
            for at, variable in zip(differentiated, variables, strict=True):
                own[at] = variable
            results = list(call(*own))
            return [results[at] for at in graded], results

        variables, given = [tensors[at] for at in differentiated], list(tensors[count:])
        # Dynamo traces only vjp whole, and vjp refuses most hand-written autograd functions.
        if torch.compiler.is_compiling():
            _, pull_back, results = torch.func.vjp(forward, *variables, has_aux=True)  # type: ignore[misc]
            return *results, *pull_back(given)
        # A GPU's backward pass would run on another thread, where no Triton kernel gets its chosen config.
        with torch.enable_grad(), torch.autograd.set_multithreading_enabled(False):
            variables = [variable.detach().requires_grad_() for variable in variables]
            roots, results = forward(*variables)
            gradients = torch.autograd.grad(roots, variables, given, materialize_grads=True)
        return *(result.detach() for result in results), *gradients

    return both_passes
