"""Ends a rank in the middle of its script, as a success, whatever the script has left running."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import threading
import time
from typing import NoReturn

from bpfkit.job.rank.rank_settings import torch_group

_EXIT_PATIENCE_S = 10.0


def leave(step_s: float) -> NoReturn:
    """Wait for the other ranks, for a few steps' time at most, and exit."""
    _meet_the_others(_EXIT_PATIENCE_S + 3 * step_s)
    if threading.current_thread() is not threading.main_thread():
        exit_now()
    _leave_torch_group_at_exit()
    threading.Thread(target=_exit_despite_other_threads, daemon=True).start()
    raise SystemExit(0)


def _meet_the_others(within_s: float) -> None:
    """Whoever leaves first would cut the connections of those still in their last collective.

    A rank that has counted fewer steps never comes: it waits for this one in its next collective.
    """
    group = torch_group()
    if group:
        give_up = threading.Timer(within_s, exit_now)
        give_up.start()
        try:
            with contextlib.suppress(RuntimeError):
                group.barrier()
        finally:
            give_up.cancel()


def _leave_torch_group_at_exit() -> None:
    """Have the exit destroy torch's process group, and give up on that if it hangs.

    NCCL waits for CUDA graphs that the script never got to release.
    """
    begun = threading.Event()
    done = threading.Event()

    def leave() -> None:
        begun.set()
        try:
            group = torch_group()
            if group:
                group.destroy_process_group()
        finally:
            done.set()

    def guard() -> None:
        begun.wait()
        if not done.wait(_EXIT_PATIENCE_S):
            exit_now()

    threading.Thread(target=guard, daemon=True).start()  # now, as no thread can start during the exit
    atexit.register(leave)


def _exit_despite_other_threads() -> None:
    """End the process if other threads keep it alive after the main one has ended.

    The script never reached the code that stops them, and Python would wait for them for ever.
    """
    threading.main_thread().join()
    time.sleep(_EXIT_PATIENCE_S)
    if any(thread.is_alive() and not thread.daemon for thread in threading.enumerate()):
        exit_now()


def exit_now() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    os._exit(1 if hasattr(sys, "last_value") else 0)  # set when the script has died of an exception
