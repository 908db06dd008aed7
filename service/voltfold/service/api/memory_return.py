"""Lets go of what a request held, as soon as it has been answered."""

import ctypes
import gc

# Below this, freed memory stays with the process: the next batch is quicker on pages in use.
RETURN_FROM_BYTES = 2**27
_malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it, or needs it


def drop_tracebacks(error: BaseException) -> None:
    """For an error that has been dealt with.

    Its traceback holds the frames, which hold the body and also the future that holds the error.
    Only the collector frees such a cycle, and it goes by the number of objects, not by their size.
    """
    chain: list[BaseException | None] = [error]
    while chain:
        if (each := chain.pop()) is not None:
            chain += each.__cause__, each.__context__
            each.__traceback__ = each.__cause__ = each.__context__ = None


def return_to_system() -> None:
    """glibc keeps what each thread has freed for that thread, so every worker would keep a peak."""
    gc.collect()
    if _malloc_trim:
        _malloc_trim(0)
