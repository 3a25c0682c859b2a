"""This exporter writes an implementation's rule as a header for C99 and C++ that includes nothing."""

import ast
import copy
import dataclasses
import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePath

from farm.core.conditions import as_c, flags_in
from farm.core.conditions.grammar import parse
from farm.core.config_table import Value
from farm.exporters._base import Export, Exporter, Sources
from farm.exporters._c_text import LONG, NOT_FINITE, TEXT, CType, inside_comment, is_reserved
from farm.exporters._rule_text import (
    INDENT,
    Branch,
    always_returns,
    as_export,
    branches_of,
    comment_lines,
    identifiers,
    tests_in,
)
from farm.exporters._rules import ShippedRule, shipped_rules
from farm.kernels.native.binding.macros import macros_of
from farm.store.own_files import C_RULE

_COMPARE = """/* This is strcmp, which would need an include. A null pointer comes before every text. */
static inline int {name}(const char *a, const char *b) {{
    if (!a || !b) return !!a - !!b;
    for (; *a && *a == *b; a++) b++;
    return (unsigned char)*a - (unsigned char)*b;
}}"""
# Any other text could end the macro's line or open a comment.
_MACRO_TEXT = re.compile(r"[\w:<>(), .+-]*", re.ASCII)


class _Struct:
    """A _Struct has a field for each knob or flag, and a second one for a number that may be None."""

    def __init__(self, values: Mapping[str, Sequence[Value]], *, is_wide: bool = False) -> None:
        self.types = {name: CType.of(own, is_wide=is_wide) for name, own in values.items()}
        self.fields = identifiers(values, is_reserved)
        markers = {name: f"{self.fields[name]}_is_none" for name in values if self.types[name].needs_marker}
        spelt = identifiers(markers.values(), lambda word: word in self.fields.values())
        self.markers = {name: spelt[marker] for name, marker in markers.items()}

    def declaration(self, name: str) -> Iterator[str]:
        yield "typedef struct {"
        for own, kind in self.types.items():
            yield f"{INDENT}{kind.name}{self.fields[own]};"
            if own in self.markers:
                yield f"{INDENT}int {self.markers[own]};"
        if not self.types:
            yield f"{INDENT}int unused; /* C has no empty struct. */"
        yield f"}} {name};"

    def literals(self, values: Mapping[str, Value]) -> dict[str, str]:
        """Returns each field's constant. A value that is left out is None."""
        literals = {}
        for name, kind in self.types.items():
            literals[self.fields[name]] = kind.literal(values.get(name))
            if name in self.markers:
                literals[self.markers[name]] = str(int(values.get(name) is None))
        return literals or {"unused": "0"}


def _encode(sources: Sources) -> Export:
    """Every name begins with the file's, so that a program can include the exports for several devices."""
    rules, stem = shipped_rules(sources), PurePath(sources.output_name).stem
    wanted = {rule.name: stem if stem == rule.name else f"{stem}_{rule.name}" for rule in rules}
    prefixes = identifiers(wanted.values(), lambda word: word.startswith("_"))
    named = [(rule, prefixes[wanted[rule.name]]) for rule in rules]
    definitions = [line for rule, prefix in named for line in _definitions(rule, prefix)]
    code = [
        *_without_knob_macros(definitions, rules),
        *(line for rule, prefix in named for line in _macros_of_one_config(rule, prefix)),
    ]
    # Another export with the same names must be an error of the compiler's, and not be skipped by the guard.
    guard = "FARM_RULE_" + hashlib.sha256("\n".join(code).encode()).hexdigest()[:12].upper()
    first, *rest = map(inside_comment, comment_lines(rules))
    comment = [f"/* {first}", *(f" * {line}" for line in rest), " */"]
    exported = as_export([*comment, f"#ifndef {guard}", f"#define {guard}", *code, "", "#endif"], rules)
    return dataclasses.replace(exported, advice=f"{exported.advice}\n{_usage(*named[0])}")


def _knobs_of(shipped: ShippedRule) -> _Struct:
    names = dict.fromkeys(knob for config in shipped.configs for knob in config)
    return _Struct({knob: [config.get(knob) for config in shipped.configs] for knob in names})


def _usage(shipped: ShippedRule, prefix: str) -> str:
    """The names depend on the file's and the op's, so the user could not guess them."""
    required = ", ".join(flag for flag in shipped.flags if flag not in shipped.rule.flag_defaults)
    knobs = ", ".join(f"config.{field}" for field in _knobs_of(shipped).fields.values())
    return (
        "To use it in C++:\n"
        f"  auto flags = {prefix}_defaults({required});  // Then set your sizes.\n"
        f"  {prefix}_dispatch(flags, [&](auto config) {{ /* Use {knobs}. */ }});"
    )


def _without_knob_macros(lines: Sequence[str], rules: Sequence[ShippedRule]) -> Iterator[str]:
    """A native kernel's knobs are macros. If its source is included first, they would replace the fields' names."""
    fields = sorted({field for rule in rules for field in _knobs_of(rule).fields.values()})
    yield ""
    for field in fields:
        yield from (f'#pragma push_macro("{field}")', f"#undef {field}")
    yield from (*lines, "")
    yield from (f'#pragma pop_macro("{field}")' for field in fields)


def _macros_of_one_config(shipped: ShippedRule, prefix: str) -> Iterator[str]:
    """Lets a kernel that is no template be compiled once for each config, with the macros that tuning gave it."""
    if any(name != field for name, field in _knobs_of(shipped).fields.items()):
        return
    configs = [macros_of(config) for config in shipped.configs]
    if not all(_MACRO_TEXT.fullmatch(text) for macros in configs for text in macros.values()):
        return
    yield from (
        "",
        f"/* With -D{prefix}_build=INDEX, that config's knobs are macros, as they were in tuning. */",
    )
    yield f"#ifndef {prefix}_build"
    for index, macros in enumerate(configs):
        yield f"#elif {prefix}_build == {index}"
        yield from (f"#define {name} {text}" for name, text in macros.items())
    yield from ("#else", f'#error "{prefix}_build must be from 0 to {len(configs) - 1}"', "#endif")


def _definitions(shipped: ShippedRule, prefix: str) -> Iterator[str]:
    knobs, flags = _knobs_of(shipped), _Struct(_flag_values(shipped), is_wide=True)
    rows = [", ".join(knobs.literals(config).values()) for config in shipped.configs]
    yield from ("", *flags.declaration(f"{prefix}_flags"), "", *knobs.declaration(f"{prefix}_config"), "")
    yield f"/* This calls X(index, {', '.join(knobs.literals({}))}) for each config, as to instantiate a template. */"
    yield f"#define {prefix}_each_config(X) \\"
    for index, row in enumerate(rows):
        yield f"{INDENT}X({index}, {row})" + " \\" * (index < len(rows) - 1)
    yield from ("", f"enum {{ {prefix}_config_count = {len(rows)} }};", "")
    yield f"static const {prefix}_config {prefix}_configs[{prefix}_config_count] = {{"
    yield from (*(f"{INDENT}{{{row}}}," for row in rows), "};", "")
    yield from (*_defaults_function(shipped, flags, prefix), "")
    yield from (*_index_function(shipped, flags, prefix), "")
    yield "/* Returns the config to use, or a null pointer if none is allowed. */"
    yield f"static inline const {prefix}_config *{prefix}_choose({prefix}_flags flags) {{"
    yield f"{INDENT}const int index = {prefix}_index(flags);"
    yield from (f"{INDENT}return index < 0 ? 0 : &{prefix}_configs[index];", "}")
    yield from ("", *_dispatch_function(shipped, knobs, prefix))


def _dispatch_function(shipped: ShippedRule, knobs: _Struct, prefix: str) -> Iterator[str]:
    """This gives the knobs by name. With `each_config`, knobs in the wrong order would run an unchecked config."""
    types = {field: knobs.types[name].name for name, field in knobs.fields.items()}
    yield from ("#ifdef __cplusplus", 'extern "C++" {')
    for index, config in enumerate(shipped.configs):
        yield f"struct {prefix}_config_{index} {{"
        for field, literal in knobs.literals(config).items():
            if literal not in NOT_FINITE.values():  # C++ does not take those as constants.
                yield f"{INDENT}static constexpr {types.get(field, 'int ')}{field} = {literal};"
        yield "};"
    yield from (
        "",
        "/* Calls launch(config), whose knobs are constants. Returns false if no config is allowed. */",
    )
    yield "template <class Launch>"
    yield f"static inline bool {prefix}_dispatch({prefix}_flags flags, Launch &&launch) {{"
    yield f"{INDENT}switch ({prefix}_index(flags)) {{"
    for index in range(len(shipped.configs)):
        yield f"{INDENT * 2}case {index}: launch({prefix}_config_{index}()); return true;"
    yield from (f"{INDENT * 2}default: return false;", f"{INDENT}}}", "}", "}", "#endif")


def _flag_values(shipped: ShippedRule) -> dict[str, list[Value]]:
    """A flag that was None on every case is a number, unless the rule compares it with a text."""
    trees = map(parse, tests_in(branches_of(shipped.rule, shipped.rule.tree)))
    comparisons = [
        ast.unparse(node) for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Compare)
    ]
    texts = {name for test in comparisons if re.search(r"['\"]|\bstr\(", test) for name in flags_in(test)}
    return {
        name: [None, "" if name in texts else 0] if set(values) == {None} else values
        for name, values in shipped.flags.items()
    }


class _WithoutNone(ast.NodeTransformer):
    """Turns each test for None into one of the field that says so."""

    def __init__(self, flags: _Struct) -> None:
        self._flags = flags

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        match node:
            case ast.Compare(left=ast.Name(id=name), ops=[op], comparators=[ast.Constant(value=None)]):
                test: ast.expr = ast.Constant(False)
                if name in self._flags.markers:
                    test = ast.Name(self._flags.markers[name])
                elif self._flags.types[name].name == TEXT:
                    test = ast.UnaryOp(ast.Not(), node.left)
                return test if isinstance(op, ast.Is | ast.Eq) else ast.UnaryOp(ast.Not(), test)
        return self.generic_visit(node)


def _test_in_c(test: str, flags: _Struct, compare: str) -> str:
    """Returns the test in brackets. It reads the fields of the parameter `flags`."""
    names = {name: f"flags.{field}" for name, field in flags.fields.items()}
    names |= {marker: f"flags.{marker}" for marker in flags.markers.values()}
    code = as_c(ast.unparse(_WithoutNone(flags).visit(copy.deepcopy(parse(test)))), names)
    code = re.sub(r'("[^"]*")|strcmp\(', lambda found: found[1] or f"{compare}(", code)
    for name in (name for name, kind in flags.types.items() if kind.name == LONG):
        code = code.replace(f"(1LL * {names[name]})", names[name])  # The field has 64 bits already.
    return code if code.startswith("(") else f"({code})"


def _defaults_function(shipped: ShippedRule, flags: _Struct, prefix: str) -> Iterator[str]:
    defaults = shipped.rule.flag_defaults
    required = {flags.fields[name]: kind for name, kind in flags.types.items() if name not in defaults}
    values = flags.literals(dict.fromkeys(flags.types, 0) | defaults) | {field: field for field in required}
    parameters = ", ".join(kind.name + field for field, kind in required.items()) or "void"
    result = "flags_" if "flags" in required else "flags"
    yield "/* Returns the default flags, for you to change. A flag that has no default is a parameter. */"
    yield f"static inline {prefix}_flags {prefix}_defaults({parameters}) {{"
    yield f"{INDENT}{prefix}_flags {result};"
    yield from (f"{INDENT}{result}.{field} = {value};" for field, value in values.items())
    yield from (f"{INDENT}return {result};", "}")


def _index_function(shipped: ShippedRule, flags: _Struct, prefix: str) -> Iterator[str]:
    body, compare = branches_of(shipped.rule, shipped.rule.tree), f"{prefix}_compare"
    tests = {test: _test_in_c(test, flags, compare) for test in tests_in(body)}

    def statements(body: int | list[Branch], indent: str) -> Iterator[str]:
        if isinstance(body, int):
            yield f"{indent}return {body};"
            return
        for position, arm in enumerate(body):
            test = f"if {tests[arm.test]} " if arm.test else ""
            yield f"{indent}{'} else ' if position else ''}{test}{{"
            yield from statements(arm.body, indent + INDENT)
        yield from [f"{indent}}}"] * bool(body)

    if any(compare in test for test in tests.values()):
        yield from (_COMPARE.format(name=compare), "")
    yield f"/* Returns an index into {prefix}_configs, or -1 if no config is allowed. */"
    yield f"static inline int {prefix}_index({prefix}_flags flags) {{"
    yield from [f"{INDENT}(void)flags;"] * (not any("flags." in test for test in tests.values()))
    yield from statements(body, INDENT)
    yield from [f"{INDENT}return -1;"] * (not always_returns(body))
    yield "}"


EXPORTERS = [Exporter("c-header", _encode, (".h", ".hpp", ".cuh"), file_kind=C_RULE, holds_rule=True)]
