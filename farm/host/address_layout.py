"""Turns off address randomisation. The addresses of its libraries move a kernel's time by a percent or two."""

import contextlib
import ctypes
from collections.abc import Iterator

_QUERY, _ADDR_NO_RANDOMIZE = 0xFFFFFFFF, 0x0040000


@contextlib.contextmanager
def fixed_address_layout() -> Iterator[None]:
    """Turns off address randomisation for the programs that this thread starts inside the block.

    Some containers refuse this, and then nothing changes.
    """
    personality = ctypes.CDLL(None).personality
    before = personality(ctypes.c_ulong(_QUERY))
    is_fixed = before != -1 and personality(ctypes.c_ulong(before | _ADDR_NO_RANDOMIZE)) != -1
    try:
        yield
    finally:
        if is_fixed:
            personality(ctypes.c_ulong(before))
