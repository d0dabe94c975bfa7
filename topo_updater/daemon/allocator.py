"""Keep glibc from holding on to memory. With another C library these do nothing."""

import ctypes
from contextlib import suppress

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def be_frugal() -> None:
    """One arena for all threads, and large blocks always in mappings of their own."""
    with suppress(AttributeError):
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_ARENA_MAX, 1)
        libc.mallopt(_M_MMAP_THRESHOLD, 1 << 17)


def hand_back_memory() -> None:
    with suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)
