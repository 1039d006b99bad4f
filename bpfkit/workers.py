"""Maps a function over jobs in fresh interpreters.

multiprocessing would fork a threaded caller, or run an unguarded script a second time.
"""

import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar, cast

from bpfkit.errors import BpfkitError

Job = TypeVar("Job")
Result = TypeVar("Result")

_STDERR = 2
_START = f"import sys; sys.path[:] = sys.argv[2:]; from {__name__} import serve; serve(int(sys.argv[1]))"


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def map_in_workers(
    function: Callable[[Job], Result],
    jobs: Sequence[Job],
    workers: int,
    on_result: Callable[[int, Result], None] = lambda number, result: None,
) -> list[Result]:
    """Call `function` on each job, and return the results in the order of the jobs.

    `function` must be importable, or a partial of one that is. `on_result` gets each job's number and result
    as soon as it is done. With at most one worker, all happens in this process.
    """
    results: dict[int, Result] = {}

    def keep(number: int, result: Result) -> None:
        results[number] = result
        on_result(number, result)

    workers = min(workers, len(jobs))
    if workers <= 1:
        for number, job in enumerate(jobs):
            keep(number, function(job))
    else:
        _hand_out(function, jobs, workers, keep)
    return [results[number] for number in range(len(jobs))]


def _hand_out(
    function: Callable[[Job], Result], jobs: Sequence[Job], workers: int, keep: Callable[[int, Result], None]
) -> None:
    """Give the next job to whichever worker is free. An error or Ctrl-C ends all workers at once."""
    waiting = deque(enumerate(jobs))
    with ExitStack() as stack:
        free = [stack.enter_context(_worker()) for _ in range(workers)]
        busy: dict[Connection, int] = {}
        while waiting or busy:
            while waiting and free:
                number, job = waiting.popleft()
                worker = free.pop()
                with suppress(ConnectionError):  # A dead worker shows when it is read.
                    worker.send((function, job))
                busy[worker] = number
            for worker in cast(list[Connection], wait(list(busy))):
                keep(busy.pop(worker), _receive(worker))
                free.append(worker)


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
                [sys.executable, "-u", "-c", _START, str(theirs.fileno()), *map(str, sys.path)],
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,  # What a user's policy prints must not end up among the results.
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,  # Ctrl-C is for the caller, which then ends its workers.
            )
        try:
            yield ours
        finally:
            process.kill()
            process.wait()


def serve(descriptor: int) -> None:
    """Do the jobs that the caller sends, until it hangs up. This is all that a worker does."""
    with Connection(descriptor) as caller, suppress(EOFError, ConnectionError):
        while True:
            function, job = caller.recv()
            try:
                reply: tuple[object, Exception | None] = function(job), None
            except Exception as error:
                reply = None, error
            caller.send(reply)
