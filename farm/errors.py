"""The error that users see."""


class FarmError(Exception):
    """farm cannot go on, for a reason that the user can fix. The command line prints it without a trace."""
