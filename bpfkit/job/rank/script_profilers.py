"""Notices the profilers that a script runs itself. A process can have one, and the script's comes first."""

from __future__ import annotations

import functools
from typing import Any, Callable


class ScriptProfilers:
    def __init__(self) -> None:
        self.give_way: Callable[[], None] = lambda: None  # ends bpfkit's profiler
        self._entered: set[tuple[int, type]] = set()

    @property
    def is_any_entered(self) -> bool:
        """Whether one is on, or waits for its turn in a schedule and meanwhile marks steps of its own."""
        return bool(self._entered)

    def watch_torch(self, torch: Any) -> None:
        older = torch.autograd.profiler
        self._watch(torch.profiler.profile, "start", "stop")
        self._watch(torch.profiler.profiler._KinetoProfile, "prepare_trace", "stop_trace")
        for kind in (older.profile, older.emit_nvtx, older.emit_itt, torch.autograd.profiler_legacy.profile):
            self._watch(kind, "__enter__", "__exit__")

    def _watch(self, kind: type, entering: str, leaving: str) -> None:
        enter, leave = getattr(kind, entering), getattr(kind, leaving)

        @functools.wraps(enter)
        def make_room_and_enter(profiler: Any, *args: Any, **kwargs: Any) -> Any:
            # Scripts leave `profile(enabled=False)` in place while they do not profile.
            if getattr(profiler, "enabled", True) and not hasattr(profiler, "belongs_to_bpfkit"):
                self.give_way()
                self._entered.add((id(profiler), kind))
            return enter(profiler, *args, **kwargs)

        @functools.wraps(leave)
        def leave_and_note(profiler: Any, *args: Any, **kwargs: Any) -> Any:
            self._entered.discard((id(profiler), kind))
            return leave(profiler, *args, **kwargs)

        setattr(kind, entering, make_room_and_enter)
        setattr(kind, leaving, leave_and_note)


SCRIPT_PROFILERS = ScriptProfilers()


class JaxProfilerLock:
    """Stands in for the lock that JAX takes to start a trace, however the script has imported that call."""

    def __init__(self, lock: Any) -> None:
        self._lock = lock

    def __enter__(self) -> None:
        SCRIPT_PROFILERS.give_way()
        self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()
