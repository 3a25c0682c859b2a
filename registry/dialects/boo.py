"""The flags of iree-boo-driver itself, which may appear anywhere and never change the problem."""

from collections.abc import Sequence

from registry.errors import ParseError

_SWITCHES = {
    "--verbose",
    "--no-verbose",
    "--verify-numerics",
    "--numerics-verbose",
    "--skip-structured-tests",
}
_WITH_VALUE = {"--backend", "--csv", "--commands-file", "--gpu-id", "--cache-dir", "--splat-input-value"}
_TIMING = {"-t", "--time", "--iter"}


def without_driver_flags(tokens: Sequence[str]) -> list[str]:
    """Returns the tokens without iree-boo-driver's own flags and their values."""
    kept: list[str] = []
    remaining = iter(tokens)
    for token in remaining:
        if token in _SWITCHES:
            continue
        name, equals, _ = token.partition("=")
        # After the command name, the op reads the timing flags.
        if not (name in _WITH_VALUE or name.startswith("--numerics-") or (name in _TIMING and not kept)):
            kept.append(token)
        elif not equals and next(remaining, "-").startswith("-") and name != "--splat-input-value":
            raise ParseError(f"{name[:40]} has no value; is the line cut short?")
    return kept
