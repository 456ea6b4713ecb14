"""Keeping a fit independent of the process around it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from threadpoolctl import ThreadpoolController

_LOCK = threading.Lock()


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def isolated() -> Iterator[None]:
    """Run on one thread with gradients on, and restore both after.

    Sums round differently on more threads, so the result would depend on ``n_jobs``. Fits in one process take
    turns, because the thread counts and Pyro's stack of effect handlers belong to the whole process.
    """
    with _LOCK, torch.inference_mode(False), torch.enable_grad(), _thread_pools().limit(limits=1, user_api="blas"):
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield
        finally:
            torch.set_num_threads(threads)
