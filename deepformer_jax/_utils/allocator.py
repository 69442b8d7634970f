"""glibc's allocator options. The commands set them; importing the package does not."""

import ctypes
import platform

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8


def keep_freed_memory() -> None:
    """By default glibc unmaps large blocks, and XLA pays their page faults at every step."""
    _set_malloc_options({M_MMAP_MAX: 0, M_TRIM_THRESHOLD: -1, M_ARENA_MAX: 1})


def return_large_blocks() -> None:
    """Unmap blocks of 32 MiB or more. It is slower, but stops fragmentation of the heap."""
    _set_malloc_options({M_MMAP_MAX: 2**16, M_MMAP_THRESHOLD: 2**25})


def _set_malloc_options(options: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for option, value in options.items():
            ctypes.CDLL(None).mallopt(option, value)
