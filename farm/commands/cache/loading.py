"""This module makes a cached kernel a function in the user's own process, with no Ray."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import torch

from farm.apply_runtime.gpu_settings import check_options_here
from farm.apply_runtime.guarded_kernel import GuardedKernel, Part
from farm.apply_runtime.input_checks import with_input_checks
from farm.commands.cache.tuned_configs import TunedConfig, config_of, config_of_nearest_winner
from farm.commands.kernel_choice import KernelChoice, KernelChooser, check_kernel_flags
from farm.core.candidate import Candidate
from farm.core.environment import Place, nearest_place
from farm.core.errors import FarmError, log
from farm.core.jobs import Winner, winner_at
from farm.core.settings import SETTINGS, Settings
from farm.engine.native_kernels import NativeHints
from farm.inputs.capture.recorder import is_capturing_graph
from farm.kernels.backend import CompileError
from farm.kernels.building import cached_kernel, recipe_for
from farm.kernels.devices import device_here
from farm.kernels.failed_checks import earlier_failure
from farm.kernels.native.context import building_for
from farm.kernels.plugin_sources import Plugin
from farm.kernels.plugins import plugins_loaded
from farm.kernels.recipe import Recipe
from farm.kernels.vendor_searches import prepare_replay
from farm.store.cache.cached_kernel import backend_of
from farm.store.cache.folder import Cache, cache_root
from farm.store.cache.lookup import Miss
from farm.store.database.changed_code import CodeHere
from farm.store.database.entry import Entry
from farm.store.database.implementation_results import TunedTable
from farm.store.database.reading import read_database
from registry import ParseError, Signature, Target, Unsupported, parse_command
from registry.catalog import ops, ops_in_view
from registry.identity import adapted
from registry.implementations import implementations, implementations_for

Function = Callable[..., Any]


def load_kernel(command: str, settings: Settings, *, names_backend: bool = False) -> Function:
    """Returns the kernel that `farm run` would choose, except that the default backend is the cached one.

    If a kernel that a database chose fails its check, or its code has changed, the default takes its place. Any other
    kernel was asked for by name, so it is refused.
    """
    if is_capturing_graph():
        raise FarmError("checking a kernel would disturb the graph capture; load it before that begins")
    cache = Cache(cache_root(settings.cache))
    target, device = device_here(settings.device)
    with building_for(target=target, cache=cache, seconds=settings.build_timeout):
        return _checked_kernel(command, settings, cache, target, device, names_backend)


def _checked_kernel(
    command: str, settings: Settings, cache: Cache, target: Target, device: str, names_backend: bool
) -> Function:
    with plugins_loaded(settings) as plugins:
        signature = _only_case(command, settings.dialect or "miopen")
        choice = _only_choice(
            signature, settings, cache, names_backend or _names_native_code(signature, settings, plugins)
        )
        place = Place(str(target), device, settings.threads)
        winner = winner_at(choice.winners, place)
        entry: Entry | TunedTable | None = _entry_of(winner, choice, place, settings) if winner else None
        tuned = _tuned_config(signature, choice, place, settings)
        if tuned:
            winner, entry = Winner(signature.key, signature.command(), tuned.candidate), tuned.record
        default = _default_function(signature, target)
        scale = _tolerance_scale(entry) if entry else settings.tolerance_scale
        if not (reason := CodeHere(plugins).change_since(entry) if entry else None):
            try:
                function, recipe = _load(signature, choice, winner, target, settings, cache)
                reason = earlier_failure(recipe, cache, scale)
            except FarmError as error:
                if not tuned or settings.implementation:
                    raise
                reason = str(error)  # Nobody has built this kernel for this size.
        if reason:
            function = _fall_back(signature, default if winner else None, reason)
        is_thread_safe = not reason and recipe.is_plain_pytorch
        inputs, outputs = range(len(signature.inputs())), range(len(signature.outputs()))
        part = Part(signature, function, inputs, outputs, check_options_here(signature, target, scale))
        known_ops = ops()
    is_loading = True

    def report(reason: str) -> None:
        _fall_back(signature, None if is_loading and not winner else default, reason)

    @functools.cache
    def kernel_on(device: torch.device) -> GuardedKernel:
        with ops_in_view(known_ops):
            return GuardedKernel(
                [part], default, len(inputs), len(outputs), report, is_thread_safe=is_thread_safe
            )

    here = torch.device("cpu") if target.kind == "cpu" else torch.device("cuda", torch.cuda.current_device())
    with torch.no_grad():
        kernel_on(here).check_on_random_values(here)
    is_loading = False
    return with_input_checks(kernel_on, signature, here.type)


def _tuned_config(
    signature: Signature, choice: KernelChoice, here: Place, settings: Settings
) -> TunedConfig | None:
    """Returns the config that the database gives a named implementation, or a case that has no entry."""
    if not settings.tuning_db or nearest_place(choice.winners, here):
        return None
    database, (backend, name) = (
        read_database(settings.tuning_db),
        (choice.candidate.backend, settings.implementation),
    )
    if name:
        tuned = config_of(database, signature, here, backend, name)
        has_knobs = any(known.space for known in implementations_for(signature) if known.name == name)
        if not tuned and has_knobs:
            log.warning(
                "%s has no config of %s for %s, which will run its first",
                database.file,
                name,
                signature.command(),
            )
    elif not (tuned := config_of_nearest_winner(database, signature, here)):
        log.warning("%s has no entry for %s, which will run the default", database.file, signature.command())
    return tuned


def _tolerance_scale(record: Entry | TunedTable) -> Any:
    return (record.settings or {}).get("tolerance_scale", SETTINGS["tolerance_scale"].default)


def _load(
    signature: Signature,
    choice: KernelChoice,
    winner: Winner | None,
    target: Target,
    settings: Settings,
    cache: Cache,
) -> tuple[Function, Recipe]:
    """Returns the function of the winner, or else of the chosen candidate, with its recipe."""
    candidate = winner.candidate if winner else choice.candidate
    tuned_for = parse_command(winner.command)[0] if winner else signature
    try:
        recipe = recipe_for(tuned_for, candidate, target, settings.threads)
        recipe = prepare_replay(recipe, winner.solution if winner else None)
        kernel = cached_kernel(recipe, cache)
    except (Unsupported, CompileError) as cause:
        raise FarmError(
            f"there is no {candidate.backend} kernel for {signature.command()}: {cause}"
        ) from None
    except Miss as cause:
        Cache.existing(settings.cache)
        raise FarmError(
            f"{cache.root} has no {candidate.backend} kernel for {signature.command()}: {cause}"
        ) from None
    return adapted(lambda *inputs: kernel.outputs(kernel.bind(inputs)()), tuned_for, signature), recipe


def _entry_of(winner: Winner, choice: KernelChoice, here: Place, settings: Settings) -> Entry | None:
    assert settings.tuning_db
    tuned_at = nearest_place(choice.winners, here) or here
    return read_database(settings.tuning_db).entry_for(winner.searched_key or winner.key, tuned_at)


def _default_function(signature: Signature, target: Target) -> Function | None:
    """Returns PyTorch's own kernel for the case, or a problem's reference. No plugin's level changes this choice."""
    for known in implementations(signature.op, target):
        if not known.is_users_own and not known.drop_in:
            try:
                return known.build(signature, target)
            except Unsupported:
                continue
    return None


def _fall_back(signature: Signature, default: Function | None, reason: str) -> Function:
    """Returns the default with a warning, or raises `FarmError` if there is none to use."""
    if default is None:
        raise FarmError(f"the kernel for {signature.command()} is refused, as {reason}")
    log.warning("farm.load_kernel runs the default for %s: %s", signature.command(), reason)
    return default


def _only_case(command: str, dialect: str) -> Signature:
    try:
        signature, *others = parse_command(command, dialect)
    except ParseError as error:
        raise FarmError(f"{command}: {error}") from None
    if others:
        raise FarmError(
            f"{command} stands for {1 + len(others)} cases; choose one, such as {signature.command()}"
        )
    return signature


def _names_native_code(signature: Signature, settings: Settings, plugins: Sequence[Plugin]) -> bool:
    """Says whether the named implementation is native code, which runs under eager whatever the cache has."""
    name = settings.implementation
    return bool(name and NativeHints(plugins).may_build(signature.op, Candidate.of("eager", name, {})))


def _only_choice(signature: Signature, settings: Settings, cache: Cache, names_backend: bool) -> KernelChoice:
    if settings.backend == ("eager",) and not (names_backend or settings.tuning_db):
        settings = replace(settings, backend=(_only_backend(Cache.existing(settings.cache), signature),))
    if settings.implementation and not settings.knob:  # No other implementation's winner may take its place.
        settings = replace(settings, tuning_db=None)
    check_kernel_flags([signature], settings)
    choice, *others = KernelChooser([signature], settings).choices_for(signature)
    if others:
        raise FarmError("a kernel has one backend and one implementation; name one of each")
    return choice


def _only_backend(cache: Cache, signature: Signature) -> str:
    backends = sorted({backend_of(name) for name in cache.names([signature.key])})
    if not backends:
        raise FarmError(f"{cache.root} has no kernel for {signature.command()}; farm cache build adds it")
    if len(backends) > 1:
        raise FarmError(f"{cache.root} has kernels of {' and '.join(backends)} for this case; pass backend=")
    return backends[0]
