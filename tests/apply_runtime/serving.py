"""What the tests of served kernels share with the plugins that they write."""

calls = []
"""A plugin's kernel appends a mark here, so that a test can tell its right result from the default's."""


def marked(function, mark):
    """Returns the function, which now leaves the mark on each call."""
    return lambda *inputs: calls.append(mark) or function(*inputs)


def marks_of(call):
    """Returns the marks that a call leaves once its checks are over."""
    call()
    calls.clear()
    call()
    return list(calls)
