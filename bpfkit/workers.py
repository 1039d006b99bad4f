"""Maps a function over files in fresh interpreters.

multiprocessing would fork a threaded caller, or run an unguarded script a second time.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar, cast

from bpfkit.errors import BpfkitError

Job = TypeVar("Job")
Result = TypeVar("Result")

MOST_WORKERS = 16
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(cores, MOST_WORKERS)


def map_in_workers(function: Callable[[Job], Result], jobs: Sequence[Job], workers: int) -> list[Result]:
    """Results in the order of `jobs`. `function` must be importable, or a partial of one that is."""
    workers = min(workers, len(jobs))
    if workers <= 1:
        return [function(job) for job in jobs]
    results: dict[int, Result] = {}
    waiting = list(enumerate(jobs))[::-1]
    with ExitStack() as stack:
        free = [stack.enter_context(_worker()) for _ in range(workers)]
        busy: dict[Connection, int] = {}
        while waiting or busy:
            while waiting and free:
                number, job = waiting.pop()
                worker = free.pop()
                with suppress(ConnectionError):  # A dead worker shows when it is read.
                    worker.send((function, job))
                busy[worker] = number
            for worker in cast(list[Connection], wait(list(busy))):
                results[busy.pop(worker)] = _receive(worker)
                free.append(worker)
    return [results[number] for number in range(len(jobs))]


def _receive(worker: Connection) -> Any:
    try:
        result, error = worker.recv()
    except (EOFError, OSError):
        raise BpfkitError("a worker process died, perhaps for lack of memory; try --workers 1") from None
    if error:
        raise error
    return result


@contextmanager
def _worker() -> Iterator[Connection]:
    ours, theirs = Pipe()
    with ours:
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the caller, which then ends its workers.
            )
        try:
            yield ours
        finally:
            process.kill()
            process.wait()


def serve(descriptor: int) -> None:
    with Connection(descriptor) as caller, suppress(EOFError, ConnectionError):
        while True:
            function, job = caller.recv()
            try:
                reply: tuple[object, Exception | None] = function(job), None
            except Exception as error:
                reply = None, error
            caller.send(reply)
