"""Turns an implementation's `where` into a condition, by running it down every branch with symbols for flags."""

import ast
import itertools
import keyword
import random
from collections.abc import Callable, Mapping
from typing import Any

from farm.core.conditions.grammar import flags_in, holds, parse
from farm.core.conditions.symbols import DtypeSymbol, Inexpressible, Path, Symbol
from farm.core.errors import FarmError
from registry import RegistryError, Signature, flag_defaults
from registry.dtypes import DTYPES
from registry.implementation_record import Implementation
from registry.where import spelled_values

_MOST_PATHS = 20_000
_VERIFIED_CASES = 400
_OPPOSITES: dict[type, type] = {
    ast.Eq: ast.NotEq,
    ast.Lt: ast.GtE,
    ast.Gt: ast.LtE,
    ast.Is: ast.IsNot,
    ast.In: ast.NotIn,
}
_OPPOSITES |= {opposite: comparison for comparison, opposite in _OPPOSITES.items()}

Flags = Mapping[str, Any]


def condition_of(implementation: Implementation, config: Mapping[str, Any], signature: Signature) -> str:
    """Returns the condition on `signature.flags()` under which `where` allows the config.

    It serves every case that has the signature's op, direction and names of flags. It is false where the function
    would raise. Raises `FarmError` if no condition can say what the function does.
    """
    if not (where := implementation.where):
        return "True"
    knobs = {knob: config.get(knob, implementation.default_config[knob]) for knob in where.knobs}
    flags, defaults = signature.flags(), flag_defaults(signature)
    optional = {name for name, value in flags.items() if value is None or defaults.get(name, ...) is None}
    try:
        if where.seen_as:
            # The function reads the flags of the twin, which this case's own flags do not give.
            signature, flags = (twin := where.seen_as(signature)), twin.flags()
        arguments_for = where.binder(signature)

        def allows(values: Flags) -> bool:
            try:
                return bool(where.function(**knobs, **arguments_for(values)))
            except (ZeroDivisionError, LookupError, AssertionError):
                return False

        read = flags if where.takes_all else {name: flags[name] for name in where.flags_taken(signature)}
        text = ast.unparse(_Tracer(allows, read, optional).explore([]))
        if where.seen_as and flags_in(text):
            raise Inexpressible(
                f"it reads the flags of {signature.op}; tune those cases as {signature.op} lines"
            )
        _verify(text, allows, read, optional)
    except RegistryError as error:
        raise FarmError(str(error)) from None
    except Inexpressible as cause:
        raise FarmError(
            f"{where.owner}: its where= cannot be written as a condition, because {cause}"
        ) from None
    return text


class _Tracer:
    """A _Tracer runs the function once for each way through it, and joins the answers into one expression."""

    def __init__(self, allows: Callable[[Flags], bool], flags: Flags, optional: set[str]) -> None:
        self._allows, self._flags, self._optional = allows, flags, optional
        self._runs = itertools.count()

    def explore(self, planned: list[int]) -> ast.expr:
        """Returns the condition for the paths that start with these answers."""
        path, result = self._run(planned)
        tree: ast.expr = ast.Constant(result)
        questions, answers = list(path.answers), list(path.answers.values())
        for at in reversed(range(len(planned), len(questions))):
            count = len(DTYPES) if questions[at] in path.dtype_flags else 2
            branches = [tree, *(self.explore([*answers[:at], answer]) for answer in range(1, count))]
            if questions[at] in path.dtype_flags:
                tree = _by_dtype(questions[at], branches)
            else:
                tree = _either(ast.parse(questions[at], mode="eval").body, *branches)
        return tree

    def _run(self, planned: list[int]) -> tuple[Path, bool]:
        if next(self._runs) >= _MOST_PATHS:
            raise Inexpressible("it has too many branches")
        path = Path(planned)
        try:
            return path, self._allows({name: self._symbol(path, name) for name in self._flags})
        except Exception as error:
            # A function that computes with a flag that is None raises this for the real case too.
            if isinstance(error, TypeError | AttributeError) and "NoneType" in str(error):
                return path, False
            raise Inexpressible(f"for some flags it raises {type(error).__name__}: {error}") from None

    def _symbol(self, path: Path, name: str) -> Any:
        """No object can notice `is None` or `is True`, so a path settles those flags before the function runs."""
        value = self._flags[name]
        if keyword.iskeyword(name) or not name.isidentifier():
            raise Inexpressible(f"the flag {name} has no name in Python")
        if name in self._optional and path.is_true(f"{name} is None"):
            return None
        if isinstance(value, bool):
            return path.is_true(name)
        if _is_dtype(name, value):
            return DtypeSymbol(path, name)
        return Symbol(path, name, None if value is None else type(value))


def _is_dtype(name: str, value: Any) -> bool:
    return value in DTYPES or (value is None and name.endswith("dtype"))


def _by_dtype(flag: str, branches: list[ast.expr]) -> ast.expr:
    """Returns the expression that takes each dtype's branch. A name that is no dtype gets the commonest one."""
    groups: dict[str, tuple[ast.expr, list[ast.expr]]] = {}
    for dtype, branch in zip(DTYPES, branches, strict=True):
        groups.setdefault(ast.dump(branch), (branch, []))[1].append(ast.Constant(dtype))
    (tree, _), *others = sorted(groups.values(), key=lambda group: -len(group[1]))
    for branch, names in others:
        comparison, other = (ast.Eq(), names[0]) if len(names) == 1 else (ast.In(), ast.Tuple(names))
        tree = _either(ast.Compare(ast.Name(flag), [comparison], [other]), branch, tree)
    return tree


def _either(test: ast.expr, yes: ast.expr, no: ast.expr) -> ast.expr:
    """Returns the plainest spelling of `yes if test else no`."""
    if ast.dump(yes) == ast.dump(no):
        return yes
    if isinstance(yes, ast.Constant) and isinstance(no, ast.Constant):
        return test if yes.value else _negated(test)
    if isinstance(no, ast.Constant):
        return _joined(ast.Or, _negated(test), yes) if no.value else _joined(ast.And, test, yes)
    if isinstance(yes, ast.Constant):
        return _joined(ast.Or, test, no) if yes.value else _joined(ast.And, _negated(test), no)
    # Both branches of `(a or b) and c` end in c, which is written only once.
    for word in (ast.And, ast.Or):
        (*ours, last), (*theirs, other_last) = _terms(word, yes), _terms(word, no)
        if ast.dump(last) == ast.dump(other_last):
            return _joined(word, _either(test, _joined(word, *ours), _joined(word, *theirs)), last)
    return ast.IfExp(test, yes, no)


def _terms(word: type, node: ast.expr) -> list[ast.expr]:
    return node.values if isinstance(node, ast.BoolOp) and isinstance(node.op, word) else [node]


def _joined(word: type, *parts: ast.expr) -> ast.expr:
    terms = [term for part in parts for term in _terms(word, part)]
    return (
        ast.BoolOp(word(), terms) if len(terms) > 1 else terms[0] if terms else ast.Constant(word is ast.And)
    )


def _negated(test: ast.expr) -> ast.expr:
    if isinstance(test, ast.Compare):
        return ast.Compare(test.left, [_OPPOSITES[type(test.ops[0])]()], test.comparators)
    return ast.UnaryOp(ast.Not(), test)


def _verify(text: str, allows: Callable[[Flags], bool], flags: Flags, optional: set[str]) -> None:
    """Compares the condition with the function on real values, since a function can tell them from symbols."""
    try:
        constants: list[Any] = [
            node.value for node in ast.walk(parse(text)) if isinstance(node, ast.Constant)
        ]
    except FarmError:
        raise Inexpressible("the condition would be too long") from None
    generator = random.Random(0)

    def other_value(name: str, value: Any) -> Any:
        if name in optional and generator.random() < 0.25:
            return None
        if isinstance(value, bool):
            return generator.random() < 0.5
        if _is_dtype(name, value):
            return generator.choice(list(DTYPES))
        texts = [word for word in constants if isinstance(word, str) and word not in DTYPES]
        if isinstance(value, str) or (value is None and texts):
            return generator.choice([value or "", *texts, "other"])
        numbers = [number for number in (*constants, value, 1) if type(number) in (int, float)]
        near = generator.choice(
            [generator.choice(numbers), 1 << generator.randrange(16), generator.randrange(70)]
        )
        near = near * generator.choice((1, 1, 1, 2, 3)) + generator.choice((0, 0, 0, -1, 1))
        return float(near) if isinstance(value, float) else int(near)

    others = (
        {name: other_value(name, value) for name, value in flags.items()} for _ in range(_VERIFIED_CASES)
    )
    for values in (flags, *others):
        try:
            expected = allows(values)
        except Exception:
            expected = False
        if holds(text, values) != expected:
            raise Inexpressible(
                f"it does more than compute with the flags and compare them, as at {spelled_values(values)}"
            )
