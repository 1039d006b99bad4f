"""Adds to a torch trace what gloo leaves out of it: each collective's group, and where it is waited for."""

from __future__ import annotations

import contextlib
import functools
import itertools
import os
import weakref
from pathlib import Path
from typing import Any, Callable, Iterator

from bpfkit.job.rank.compiler import never_compile

_COLLECTIVES = ("allreduce", "allgather", "alltoall", "reduce", "broadcast", "gather", "scatter", "barrier")

# Each gloo group starts its own worker threads, so a span's thread tells its group.
GROUP_OF_THREAD: dict[str, str] = {}


def note_threads_of_groups(c10d: Any) -> None:
    make_group = c10d._new_process_group_helper

    @functools.wraps(make_group)
    def make_group_and_note(*args: Any, **kwargs: Any) -> Any:
        before = _threads()
        made = make_group(*args, **kwargs)
        with contextlib.suppress(AttributeError, TypeError):  # This rank is no member.
            GROUP_OF_THREAD.update(dict.fromkeys(_threads() - before, made[0].group_name))
        return made

    c10d._new_process_group_helper = make_group_and_note


def metadata() -> dict[str, object]:
    """Give the threads' groups, and the most that Linux lets a socket's send buffer grow to."""
    found: dict[str, object] = {"group_of_thread": GROUP_OF_THREAD}
    with contextlib.suppress(OSError):
        found["tcp_wmem_max"] = int(Path("/proc/sys/net/ipv4/tcp_wmem").read_text().split()[-1])
    return found


def _threads() -> set[str]:
    try:
        return set(os.listdir("/proc/self/task"))
    except OSError:
        return set()


@contextlib.contextmanager
def marking_waits(torch: Any) -> Iterator[None]:
    """Put a span `Collective#N` around each call from Python, and `Wait#N` around the wait for its result."""
    span, counter = torch.profiler.record_function, itertools.count()
    numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
    groups, works = torch.distributed.ProcessGroup, torch._C._distributed_c10d.Work

    def marked_call(call: Callable[..., Any]) -> Callable[..., Any]:
        def call_in_span(*args: Any, **kwargs: Any) -> Any:
            number = next(counter)
            root = getattr(args[-1], "rootRank", None)  # from the options
            with span(f"Collective#{number}" if root is None else f"Collective#{number} root {root}"):
                work = call(*args, **kwargs)
            if isinstance(work, works):
                numbers[work] = number
            return work

        return call_in_span

    def marked_wait(wait: Callable[..., Any]) -> Callable[..., Any]:
        def wait_in_span(work: Any, *args: Any, **kwargs: Any) -> Any:
            with span(f"Wait#{numbers.get(work, '')}"):  # A send or a receive has no number.
                return wait(work, *args, **kwargs)

        return wait_in_span

    calls = [name for name in vars(groups) if name.replace("_", "").startswith(_COLLECTIVES)]
    marks = [(works, "wait", marked_wait), *((groups, name, marked_call) for name in calls)]
    with contextlib.ExitStack() as undoing:
        for owner, name, mark in marks:
            undoing.callback(setattr, owner, name, vars(owner)[name])
            marked = mark(getattr(owner, name))
            never_compile(torch, marked, nor_its_callees=True)
            setattr(owner, name, marked)
        yield
