"""Sets limits on input, far above real use. The limits on a case's size are in `registry.dialects.check_size`."""

MAX_LINE = 100_000
"""A line may have this many characters, with its continuations. A longer line is rejected."""
MAX_DISCARDED = 100_000_000
"""farm skips this many characters of an overlong line before it gives up on the whole file."""
MAX_COMMANDS_PER_LINE = 100
MAX_COUNT = 10**9
MAX_CASES = 1_000_000
MAX_MESSAGES = 1_000
"""This many rejections, and this many warnings, are kept in full. The rest are only counted."""
MAX_EXCERPT = 300
"""This many characters of a rejected line are kept."""
