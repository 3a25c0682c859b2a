"""The values that a search stores in its rows, and its verdicts."""

# These are the values of the column `stage`.
BASELINE = "baseline"
"""The default is measured alone, as `farm run` measures it."""
SEARCH = "search"
"""New candidates are timed against the best so far."""
FINAL = "final"
"""The best candidates of several races are timed against each other."""
CONFIRM = "confirm"
"""The chosen candidate is timed against the default, in a process that took no part in choosing it."""
RANGE = "range"
"""Winners are timed against the default, at a size between the sizes that they were chosen for."""
RECHECK = "recheck"
"""A night measures a doubtful case again."""

# These are the values of the column `role`.
DEFAULT = "default"
DEFAULT_COPY = "control"
"""This is the default, built a second time. Its difference from the default shows the error of the race."""
CANDIDATE = "candidate"

# These are values of the column `stop_reason`.
REJECTED = "rejected"
"""The compiler itself refused the kernel, as it would on any slot. Only rows of compiling ahead have it."""
DUPLICATE = "duplicate"
"""The candidate compiled to the same code as an earlier one, so it was not timed."""
EXPANDED = "expanded"
"""The candidate called an autotuned Triton kernel, whose configs replace it as candidates."""
OUTPACED = "outpaced"
"""The candidate was clearly slower than a rival, and left the race early."""
LEFT_OPEN = "left_open"
"""A busy machine left the confirmation open, so another process repeats it."""
UNCHECKED = "unchecked"
"""The candidate was faster, but time ran out before it had passed all of --winner-checks."""

# These are the verdicts on a case.
WIN = "win"
TIE = "tie"
"""No candidate was shown to beat the default, which stays."""
UNCONFIRMED = "unconfirmed"
"""A candidate seemed faster, but the run stopped before it was measured afresh and fully checked."""
UNTRIED = "untried"
"""Only the default was measured."""
UNRANKED = "unranked"
"""The candidates ran under Triton's interpreter, which checks them but gives no useful time."""
BETWEEN = "between"
"""The case is one of many sizes, and was not searched. If a range covers it, it uses that range's winner."""
DROPPED = "dropped"
"""A candidate won the case, but was not kept in the model, or proved wrong on another case."""
NO_DEFAULT = "no_default"
"""The default failed or is unsupported. The winner is the fastest candidate that passed, and has no gain."""

# This is a value of the column `timer`.
INTERPRETER = "interpreter"
"""The kernel ran under Triton's interpreter, so its time says nothing about a GPU."""

BASE, NEW = "base", "new"
"""These are the roles in a pair. Base rows also have the stage `base`, so rows with no stage are the new side's."""
