"""Checks the number of threads that a Python program asks for."""

from packtrain.errors import PacktrainError

MAX_THREADS = 512


def checked_threads(threads: int | None) -> int | None:
    if threads is not None and not (isinstance(threads, int) and 0 < threads <= MAX_THREADS):
        raise PacktrainError(f"threads is {threads!r}", f"give a number from 1 to {MAX_THREADS}")
    return threads
