"""`farm.native` makes a C, C++, CUDA or HIP file the implementation of a problem."""

from __future__ import annotations

import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from farm.core.arguments import type_checked
from farm.core.errors import FarmError
from farm.kernels.native.binding.macros import macros_of
from farm.kernels.native.binding.native_code import NativeCode
from farm.kernels.native.description import CUDA, HIP, LANGUAGES, NativeBuild, shell_words
from registry import Target
from registry.problems.case import ProblemCase
from registry.problems.declaring import KernelSource

_LINK_FLAG = re.compile(r"-l(?!ineinfo$).+|-L.*|-Wl,.+|[^-].*\.(a|o|so[.\d]*)")
_PREPROCESSOR_FLAG = re.compile(r"-[DUI].*|-isystem|-include")
_TAKES_A_VALUE = re.compile(r"-[DUIL]|-isystem|-include|-X\w+")
_NAMES_A_CPU = ("-march=", "-mcpu=")


class Native(NativeCode, KernelSource):
    """A Native is what `farm.native` returns. Nothing is compiled until a case needs one of its configs."""

    def __call__(self, *arguments: Any) -> Native:
        """Decorates a wrapper, which gets the built function and then the problem's arguments."""
        if self.wrapper or len(arguments) != 1 or not inspect.isfunction(wrapper := arguments[0]):
            raise FarmError(
                f"{self.name} is built for a case, so it cannot be called here; pass it to a problem's "
                ".implementation or to farm.check, or get it from farm.load_kernel"
            )
        return replace(self, name=wrapper.__name__, wrapper=wrapper)

    def builder(self, reference: Callable[..., Any], flags: Mapping[str, Any]) -> Callable[..., Any]:
        def build(case: ProblemCase, target: Target, /, **knobs: Any) -> Callable[..., Any]:
            from farm.kernels.native.binding.case_building import build_for_case

            function = build_for_case(self, reference, {**flags, **case.flags()}, case, target, knobs)
            vars(function)["is_native"] = True  # No backend can trace it.
            return function

        return build


@type_checked
def native(
    sources: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    *,
    function: str | None = None,
    flags: str | Sequence[str] = (),
    macros: Mapping[str, Any] | None = None,
) -> Native:
    """Returns C, C++, CUDA or HIP files as a kernel, for a problem's `.implementation` or for `farm.check`.

    The kernel is named after the first file.
    Paths start at the folder of the calling file, also those in `flags`. Each knob becomes a macro, and `macros` are
    fixed ones. `function` names the function to call, if the sources export several. As a decorator, the result
    passes the built function to a wrapper, as its first argument. That function takes a strided tensor only as its
    `data_ptr()`.
    """
    folder = _callers_folder()
    paths = tuple(
        folder / path for path in ([sources] if isinstance(sources, str | os.PathLike) else sources)
    )
    if not paths:
        raise FarmError("farm.native: name at least one source")
    for path in paths:
        if path.suffix not in LANGUAGES:
            raise FarmError(
                f"farm.native: a source's name ends in {', '.join(LANGUAGES)}, and {path.name} does not"
            )
        if not path.is_file():
            raise FarmError(f"farm.native: there is no file {path}")
    macros_of(macros or {})
    build = NativeBuild(name=paths[0].name, sources=paths, base_folder=folder)
    words = shell_words([flags]) if isinstance(flags, str) else list(flags)
    return Native(paths[0].stem, _with_flags(build, words), function, dict(macros or {}))


def _callers_folder() -> Path:
    """A notebook has no file, so its paths start at the current folder."""
    frame: Any = sys._getframe()
    while frame.f_globals.get("__name__") in (__name__, type_checked.__module__):
        frame = frame.f_back
    return Path(os.path.abspath(frame.f_globals.get("__file__") or "notebook")).parent


def _with_flags(build: NativeBuild, words: Sequence[str]) -> NativeBuild:
    """Sorts the user's flags by the program that takes them. `-g` lets farm read the function's prototype."""
    linking: list[str] = []
    compiling: list[str] = []
    preprocessing: list[str] = []
    remaining = iter(words)
    for word in remaining:
        flag = [word, next(remaining, "")] if _TAKES_A_VALUE.fullmatch(word) else [word]
        is_for_linker = _LINK_FLAG.fullmatch(word) or word == "-Xlinker"
        (linking if is_for_linker else compiling).extend(flag)
        preprocessing += flag if _PREPROCESSOR_FLAG.fullmatch(word) else []
    build = replace(build, link_flags=(*linking, "-lm"))
    if not build.languages & {CUDA, HIP}:
        this_cpu = [] if any(word.startswith(_NAMES_A_CPU) for word in words) else ["-march=native"]
        return replace(build, flags=("-O3", *this_cpu, *compiling, "-g"))
    host_debug = ("-g",) if CUDA in build.languages else ("-Xarch_host", "-g")
    optimising = () if any(word.startswith("-O") for word in words) else ("-O3",)
    return replace(
        build, flags=("-O3", *preprocessing, "-g"), gpu_flags=(*optimising, *compiling, *host_debug)
    )
