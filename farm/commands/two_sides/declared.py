"""This module reads the implementations from the source of plugins that only a side's own process can load.

It misses an implementation whose op or name is computed, or that an installed package registers. A case with a --knob
gets only its default. The user must name the others with --implementation.
"""

import ast
import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from farm.commands.two_sides.matching import SideJobs
from farm.inputs.workload import Case
from farm.kernels.plugin_sources import Plugin


def with_declared(
    side: Sequence[SideJobs], cases: Sequence[Case], plugins: Sequence[Plugin]
) -> list[SideJobs]:
    """Returns the side's jobs, with the implementations that the plugins' source declares as the user's own."""
    declarations = list(_declarations(plugins))
    result = []
    for jobs in side:
        settings, is_eager = jobs.settings, jobs.default.candidate.backend == "eager"
        found = {
            name: keywords
            for op, name, keywords in declarations
            if op == cases[jobs.default.position].signature.op and (is_eager or "drop_in" not in keywords)
        }
        if not found or settings.implementation or settings.tuning_db or settings.knob:
            result.append(jobs)
            continue
        is_default = len(found) == 1 and not {"drop_in", "level"} & next(iter(found.values()))
        result.append(replace(jobs, own=list(found), is_default_own=is_default))
    return result


def _declarations(plugins: Sequence[Plugin]) -> Iterator[tuple[str, str, set[str]]]:
    """Yields the op, the name and the keywords of each call of `implementation` that spells out the first two."""
    for text in (text for plugin in plugins for text in plugin.sources.values()):
        with contextlib.suppress(SyntaxError, ValueError):
            for node in ast.walk(ast.parse(text)):
                match node:
                    case ast.Call(
                        func=ast.Name(id="implementation") | ast.Attribute(attr="implementation"),
                        args=[ast.Constant(value=str(op))],
                    ):
                        keywords = {keyword.arg or "": keyword.value for keyword in node.keywords}
                        if isinstance(name := keywords.get("name"), ast.Constant):
                            yield op, str(name.value), set(keywords)
