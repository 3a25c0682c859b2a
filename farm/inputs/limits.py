"""Bounds on input, far above real use. Those on a problem's size are in `registry.dialects.check_size`."""

MAX_LINE = 100_000
"""Characters in a line, with its continuations. A longer one is rejected."""
MAX_DISCARDED = 100_000_000
"""Characters of one overlong line that are passed over before the whole file is given up."""
MAX_COMMANDS_PER_LINE = 100
MAX_COUNT = 10**9
MAX_CASES = 1_000_000
MAX_MESSAGES = 1_000
"""Rejections, and warnings, that are kept in full. The rest are counted."""
MAX_EXCERPT = 300
"""Characters kept of a rejected line."""
