"""Chooses the tables that an export of a rule is for, fits the rules, and says what is known about them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from farm.core.config_table import ConfigTable, TimedCase, Value
from farm.core.errors import FarmError, check_choice
from farm.core.formatting import counted
from farm.exporters._base import Sources
from farm.kernels.plugin_sources import plugin_files
from farm.kernels.triton.knobs import options_in, triton_knobs, value_of
from farm.stats.config_rule import DEFAULT_MAX_CONFIGS, Rule, expected_loss, fit
from farm.store.database.changed_code import CodeHere
from farm.store.database.evidence import Evidence
from farm.store.database.implementation_results import TunedTable
from farm.store.database.tables import still_sound, tables_in
from registry.implementations import TRITON

_MOST_LISTED_VALUES = 12


@dataclass(frozen=True)
class ShippedRule:
    """A ShippedRule holds all that a language's writer needs for one function."""

    name: str
    """This is the op's name, which need not be an identifier."""
    rule: Rule
    configs: list[dict[str, Value]]
    """These are the rule's configs, with each option of a Triton kernel as a knob."""
    flags: dict[str, list[Value]]
    """These are all the op's flags, each with the values that it is known to take."""
    notes: list[str]
    """These sentences say where the rule was measured, and what it is expected to lose."""


def shipped_rules(sources: Sources) -> list[ShippedRule]:
    """Returns the chosen implementation's rule for each op and direction."""
    tables = sorted(_tables_of_implementation(sources), key=_order)
    _refuse_several_places(tables)
    code = CodeHere(plugin_files(sources.plugins, may_travel=False))
    for tuned in tables:
        if change := code.change_since(tuned):
            raise FarmError(f"nothing to export: {change}")
    max_configs = sources.max_configs or DEFAULT_MAX_CONFIGS
    return [_shipped(tuned, _name_among(tuned.table, tables), max_configs) for tuned in tables]


def _order(tuned: TunedTable) -> tuple[object, ...]:
    return tuned.table.op, tuned.table.direction != "fwd", tuned.table.backend != "eager", tuned.subject


def _tables_of_implementation(sources: Sources) -> list[TunedTable]:
    before_merging, name = tables_in(sources.unmerged), sources.implementation
    names = sorted({tuned.table.implementation for tuned in before_merging})
    searched = {best.implementation for entry in sources.unmerged for best in entry.best_configs or ()}
    if name not in names and (name in searched or (searched and not names)):
        raise FarmError(
            f"nothing to export: {name if name in searched else ' and '.join(sorted(searched))} was searched, but "
            "no config is known to be right at every size. If farm tune ran out of time before it had checked "
            "them, repeat it with --resume. Otherwise, its output names the sizes at which they are wrong."
        )
    if not names:
        raise FarmError(
            "nothing to export: no implementation's configs were measured at every size. Either none with knobs "
            "passed, or an earlier farm did the tuning. Run farm tune on an implementation that has a space."
        )
    if name is None and len(names) > 1:
        raise FarmError(f"a rule is for one implementation; pass --implementation {'|'.join(names)}")
    name = names[0] if name is None else name
    check_choice(name, names, "no configs were tuned for the implementation")
    kept = [tuned for tuned in tables_in(sources.entries) if tuned.table.implementation == name]
    evidence, subjects = Evidence(sources.unmerged, sources.faults), {tuned.subject for tuned in kept}
    # A file that lacked one op's function would fail only in the user's program.
    for tuned in before_merging:
        if tuned.table.implementation == name and tuned.subject not in subjects:
            reason = still_sound(tuned, evidence)[1] or "no case has a confirmed result"
            raise FarmError(f"the configs of {tuned.table.op}/{name} are not exported: {reason}; tune again")
    return kept


def _refuse_several_places(tables: Sequence[TunedTable]) -> None:
    for field in ("target", "device"):
        if len(values := sorted({getattr(tuned, field) for tuned in tables})) > 1:
            raise FarmError(f"a rule is for one {field}; choose from {', '.join(values)} with --target")
    if len(threads := sorted({tuned.threads for tuned in tables})) > 1:
        raise FarmError(
            f"a rule is for one number of threads, and these are for {' and '.join(map(str, threads))}; "
            "export each run by itself"
        )


def _name_among(table: ConfigTable, tables: Sequence[TunedTable]) -> str:
    """The forward pass with eager has the op's own name. Any other gets a suffix only if it needs one."""
    rivals = [tuned.table for tuned in tables if tuned.table.op == table.op]
    words = [table.op]
    if table.direction != "fwd" and any(rival.direction != table.direction for rival in rivals):
        words.append(table.direction)
    if table.backend != "eager" and any(rival.backend != table.backend for rival in rivals):
        words.append(table.backend)
    return "_".join(words)


def _shipped(tuned: TunedTable, name: str, max_configs: int) -> ShippedRule:
    table, rule = tuned.table, fit(tuned.table, max_configs)
    flags: dict[str, list[Value]] = {}
    for known in (table.flag_defaults, *(case.flags for case in table.cases)):
        for flag, value in known.items():
            flags.setdefault(flag, []).append(value)
    threads = f", {counted(tuned.threads, 'thread')}" if tuned.target.startswith("cpu") else ""
    notes = [
        f"{name}: {counted(len(rule.configs), 'config')} of {table.implementation} "
        f"({table.direction}, {table.backend}), for {tuned.device} ({tuned.target}{threads}).",
        _describe_cases("Tuned for", [case for case in table.cases if case.was_searched]),
        _describe_cases("Also checked and timed on", [case for case in table.cases if not case.was_searched]),
        expected_loss(table, max_configs).describe(),
    ]
    return ShippedRule(name, rule, usable_knobs(rule.configs), dict(sorted(flags.items())), notes)


def _describe_cases(opening: str, cases: Sequence[TimedCase]) -> str:
    if not cases:
        return f"{opening} no other case."
    parts = []
    for flag in sorted({flag for case in cases for flag in case.flags}):
        values = {case.flags[flag] for case in cases if flag in case.flags}
        numbers = sorted(value for value in values if isinstance(value, int | float))
        if len(values) == len(numbers) > _MOST_LISTED_VALUES:
            parts.append(f"{flag}={numbers[0]}..{numbers[-1]}")
        else:
            listed = [*map(str, numbers), *sorted(map(str, values - set(numbers)))]
            parts.append(f"{flag}={','.join(listed)}")
    return f"{opening} {counted(len(cases), 'case')}: {' '.join(parts)}."


def usable_knobs(configs: Sequence[Mapping[str, Value]]) -> list[dict[str, Value]]:
    """Replaces the text of each Triton config with its options, which a launch takes as keywords.

    They are named KERNEL.OPTION if there are several kernels, or if an option has the name of a knob.
    """
    kernels = {kernel for config in configs for kernel in triton_knobs(config)}
    own = {knob for config in configs for knob in config} - kernels
    texts = [str(text) for config in configs for text in triton_knobs(config).values()]
    is_ambiguous = len(kernels) > 1 or any(own & options_in(text).keys() for text in texts)
    usable = []
    for config in configs:
        knobs = {knob: config[knob] for knob in sorted(config) if knob in own}
        for kernel, text in sorted(triton_knobs(config).items()):
            prefix = f"{kernel.removeprefix(TRITON)}." if is_ambiguous else ""
            knobs |= {prefix + option: value_of(word) for option, word in options_in(text).items() if option}
        usable.append(knobs)
    return usable
