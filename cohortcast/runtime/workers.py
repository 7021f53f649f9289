"""Running independent tasks on this machine's cores. The data that they share goes to each worker once.

This uses joblib's pool without `joblib.Parallel`, whose workers outlive the call with the participants' data in them.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing
from importlib.util import find_spec
from itertools import islice
from pickle import PicklingError
from typing import Any, TypeVar

from joblib import cpu_count
from joblib.externals.loky import BrokenProcessPool, ProcessPoolExecutor, process_executor

from cohortcast.console.progress import counted
from cohortcast.errors import UserError

Shared = TypeVar("Shared")
Task = TypeVar("Task")
Result = TypeVar("Result")
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_POOL_SECONDS = 8
_shared: list[Any] = []


class WorkerDiedError(UserError):
    """A task ended its process, or could not be handed to one."""


def cores() -> int:
    """The physical cores that this process may use, within any container or scheduler limit."""
    return cpu_count(only_physical_cores=True)


def require_dask() -> None:
    if not find_spec("prefect_dask"):
        raise UserError('--cluster needs Dask: install cohortcast with the extra, pip install ".[dask]".')


def worth_starting(workers: int | None, seconds: float, tasks: int) -> int:
    """The number of workers: as asked, else one per core if the estimated work repays starting them."""
    return min(tasks, workers or (cores() if seconds > _POOL_SECONDS else 1))


def map_tasks(
    title: str,
    work: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Sequence[Task],
    workers: int | None,
    seconds: float,
) -> list[Result]:
    """All results, in any order, with a progress bar."""
    results = run_tasks(work, shared, tasks, worth_starting(workers, seconds, len(tasks)))
    with closing(results):
        return list(counted(results, title, len(tasks)))


def run_tasks(
    work: Callable[[Shared, Task], Result],
    shared: Shared,
    tasks: Sequence[Task],
    workers: int,
    tick: Callable[[], None] = lambda: None,
    *,
    isolated: bool = False,
    in_turn: Callable[[Task], bool] = lambda _: False,
) -> Generator[Result, None, None]:
    """Results as they finish. `tick` is called about once a second. One worker is this process, unless `isolated`.

    Tasks that go `in_turn`, such as those that share a GPU, get one more worker to themselves.
    """
    if workers <= 1 and not isolated:
        yield from _run_here(work, shared, tasks, tick)
        return
    threads = dict.fromkeys(_THREAD_SETTINGS, str(max(1, cores() // workers)))
    lanes = [(workers, [task for task in tasks if not in_turn(task)]), (1, [*filter(in_turn, tasks)])]
    pools = [_Pool(work, shared, own, size, threads) for size, own in lanes if own]
    try:
        finished = set[Future]()
        while pending := [future for pool in pools for future in pool.pending_after(finished)]:
            finished = wait(pending, timeout=1, return_when=FIRST_COMPLETED).done
            yield from (future.result() for future in finished)
            tick()
    except (BrokenProcessPool, PicklingError):
        raise WorkerDiedError(
            "A worker process died: it ran out of memory, or could not import your model. Try --workers 1."
        ) from None
    finally:
        for pool in pools:
            pool.executor.shutdown(kill_workers=True)


class _Pool:
    """Tasks are handed over a few at a time: the executor cannot be stopped cleanly with a backlog."""

    def __init__(self, work: Callable, shared: object, tasks: Sequence, size: int, env: dict[str, str]) -> None:
        self.executor = ProcessPoolExecutor(size, initializer=_start_worker, initargs=(shared, os.getpid()), env=env)
        self._work, self._waiting, self._most, self._pending = work, iter(tasks), 2 * size, set[Future]()

    def pending_after(self, finished: set[Future]) -> set[Future]:
        self._pending -= finished
        for task in islice(self._waiting, self._most - len(self._pending)):
            self._pending.add(self.executor.submit(_work_on_shared, self._work, task))
        return self._pending


def _run_here(work: Callable, shared: object, tasks: Sequence, tick: Callable[[], None]) -> Iterator:
    stop = threading.Event()

    def keep_ticking() -> None:
        while not stop.wait(1):
            tick()

    threading.Thread(target=keep_ticking, daemon=True).start()
    try:
        yield from (work(shared, task) for task in tasks)
    finally:
        stop.set()


def _start_worker(shared: object, parent: int) -> None:
    def exit_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.1)
        os._exit(1)

    _shared.append(shared)
    # The pool takes a worker that has grown, as by importing torch, for one that leaks, and restarts it.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    # Ctrl-C is the parent's to handle; and if the parent is killed, nobody is left to want the result.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name != "nt":
        threading.Thread(target=exit_with_parent, daemon=True).start()


def _work_on_shared(work: Callable, task: object) -> object:
    return work(_shared[0], task)
