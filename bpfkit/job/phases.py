"""Which steps of a run warm up, which are profiled, and which are measured."""

from __future__ import annotations

from typing import NamedTuple


class Phases(NamedTuple):
    last_warmup: int
    window: range  # the steps that the profiler records

    @classmethod
    def plan(cls, last_warmup: int, profile_steps: int, steps: int | None) -> Phases:
        """Put the window last if the end is known: a GPU's profiler slows all that follows it."""
        first = max(last_warmup, (steps or 0) - profile_steps) + 1
        return cls(last_warmup, range(first, first + profile_steps))

    def of(self, step: int) -> str:
        if step <= self.last_warmup:
            return "warmup"
        # The step before the window starts the profiler, and the one after it waits for the traces.
        if self.window and self.window.start - 1 <= step <= self.window.stop:
            return "profiled"
        return "measured"
