"""What holds for any command of any op."""

import contextlib
import random
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import registry
from registry import ParseError, parse_command
from registry.catalog import ops
from registry.dialects import DIALECTS, DRIVERS, check_size, read_tokens
from tests.mutations import HOSTILE_VALUES, SMALL_VALUES, mutated

each_op = pytest.mark.parametrize("op", [op for op in ops() if op.examples], ids=lambda op: op.name)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)


def valid_mutants(op, values=SMALL_VALUES, tries=300):
    """Pairs of tokens and what they were read as, with the dialect."""
    rng, found = random.Random(0), []
    for _ in range(tries):
        tokens, dialect = mutated(op, rng, values), rng.choice(DIALECTS)
        with contextlib.suppress(ParseError):
            found.append((tokens, dialect, read_tokens(tokens, dialect)))
    assert len(found) >= 10
    return found


@each_op
def test_canonical_commands_parse_back_and_keys_tell_problems_apart(op):
    by_key = {}
    for tokens, _, reading in valid_mutants(op, SMALL_VALUES * 3 + HOSTILE_VALUES):
        for case in reading.signatures:
            for dialect in DIALECTS:
                assert [again.key for again in parse_command(case.command(), dialect)] == [case.key], tokens
            check_size(case)
            assert by_key.setdefault(case.key, case) == case
    assert len(set(by_key.values())) == len({case.command() for case in by_key.values()}) == len(by_key)


@each_op
def test_a_line_whose_op_never_asked_for_the_dialect_reads_alike_in_both(op):
    for tokens, _, reading in valid_mutants(op):
        if not reading.may_depend_on_dialect:
            assert len({read_tokens(tokens, dialect).signatures for dialect in DIALECTS}) == 1, tokens


@each_op
@seeded
@given(rng=st.randoms(use_true_random=True))
def test_spelling_never_changes_a_key(op, rng):
    line = rng.choice(op.examples)
    tokens = shlex.split(line)
    driver = tokens.pop(0) if tokens[0] in DRIVERS else rng.choice(["", "MIOpenDriver"])
    name = tokens.pop(0)
    starts = [at for at, token in enumerate(tokens) if token[0] == "-" and not token[1].isdigit()]
    groups = [tokens[start:end] for start, end in zip(starts, [*starts[1:], len(tokens)], strict=False)]
    positional = [token.replace(", ", rng.choice([",", " ,  "])) for token in tokens[: (starts or [None])[0]]]
    long_names = {f"-{flag.short}": f"--{flag.name}" for flag in op.flags.flags} if op.flags else {}
    if len({long_names.get(group[0], group[0]) for group in groups}) == len(groups):
        rng.shuffle(groups)
    words = [*driver.split(), name, *positional]
    for flag, *values in groups + [["-i", str(rng.randint(1, 99))]] * (not op.draw):
        spelling = rng.choice([flag, long_names.get(flag, flag)])
        words += (
            [f"{spelling}={values[0]}"] if len(values) == 1 and rng.random() < 0.3 else [spelling, *values]
        )
    assert [case.key for case in parse_command(shlex.join(words))] == [
        case.key for case in parse_command(line)
    ]


@each_op
@seeded
@given(rng=st.randoms(use_true_random=True), junk=st.lists(st.text(), max_size=5))
def test_no_text_raises_anything_but_parse_error(op, rng, junk):
    for _ in range(10):
        tokens = mutated(op, rng, HOSTILE_VALUES + junk)
        for line in (shlex.join(tokens), " ".join(tokens)):
            with contextlib.suppress(ParseError):
                assert parse_command(line, rng.choice(DIALECTS))


def test_the_public_ops_function_outlives_the_scan_of_the_ops_package():
    assert ops() == registry.ops()
