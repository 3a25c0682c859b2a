"""The values that a search stores in its rows, and its verdicts."""

# Column `stage`
BASELINE = "baseline"
"""The default by itself, as `farm run` measures it."""
SEARCH = "search"
FINAL = "final"
"""The best of several races, against each other."""
CONFIRM = "confirm"
"""The chosen candidate against the default, in a process that took no part in choosing it."""
RANGE = "range"
"""Winners against the default, at a size between those that they were chosen for."""
RECHECK = "recheck"
"""A night measures a doubtful case again."""

# Column `role`
DEFAULT = "default"
DEFAULT_COPY = "control"
"""The default, built a second time. Its distance from the default is the race's own error."""
CANDIDATE = "candidate"

# Column `stop_reason`
REJECTED = "rejected"
"""The compiler itself refused the kernel, as it would on any slot. Only rows of compiling ahead have it."""
DUPLICATE = "duplicate"
EXPANDED = "expanded"
"""It met an autotuned Triton kernel, whose configs take its place as candidates."""
OUTPACED = "outpaced"

# The verdict on a case
WIN = "win"
TIE = "tie"
"""No candidate was shown to beat the default, which stays."""
UNCONFIRMED = "unconfirmed"
"""A candidate seemed faster, but the run stopped before it was measured afresh."""
UNTRIED = "untried"
"""Only the default was measured."""
UNRANKED = "unranked"
"""Its candidates ran under Triton's interpreter, which checks them and no more."""
BETWEEN = "between"
"""One of many sizes, which was not searched. Its winner is that of the range that holds it, if any does."""
DROPPED = "dropped"
"""A candidate won the case, but was not kept in the model."""
NO_DEFAULT = "no_default"
"""The default failed or is unsupported. The winner is the fastest candidate that passed, and has no gain."""

# Column `timer`
INTERPRETER = "interpreter"
"""Triton's, whose time says nothing of a GPU's."""

BASE, NEW = "base", "new"
"""The roles in a pair. The base side's rows have that stage too, so a run's plain rows are the new side's."""
