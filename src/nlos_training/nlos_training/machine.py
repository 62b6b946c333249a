"""Parallel execution on this machine's CPU cores."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any

from threadpoolctl import threadpool_limits
from tqdm import tqdm

from nlos_perception.errors import NlosError

# Set in worker processes only. They inherit it through fork, so it may be a closure over large arrays.
_worker_function: Callable[[Any], Any]


def count_cores() -> int:
    return len(os.sched_getaffinity(0))


def map_in_parallel[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], title: str
) -> list[Result]:
    """Return `function(item)` for each item, computed in one process per core, with a progress bar."""
    items = list(items)
    with threadpool_limits(1):
        # The first call compiles kernels and fills caches, which the workers then inherit.
        results = [function(item) for item in items[:1]]
        with map_in_background(function, items[1:], count_cores()) as remaining:
            return results + list(tqdm(remaining, title, len(items), initial=1, mininterval=1))


@contextmanager
def map_in_background[Item, Result](
    function: Callable[[Item], Result], items: list[Item], process_count: int
) -> Iterator[Iterator[Result]]:
    """Start `function` on `items` in forked processes, and yield the results in order."""
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(process_count, context, _initialize_worker, (function,))
    other_children = set(multiprocessing.active_children())
    try:
        yield pool.map(_call_worker_function, items, chunksize=len(items) // (64 * process_count) + 1)
    except BrokenProcessPool:
        raise NlosError("a worker process was killed; the machine may be out of memory") from None
    except BaseException:
        for worker in set(multiprocessing.active_children()) - other_children:
            worker.kill()
        raise
    finally:
        pool.shutdown(cancel_futures=True)


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    # The parent handles Ctrl-C, and kills its workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)
