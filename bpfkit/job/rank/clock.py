"""Step times. A GPU runs behind the Python that feeds it, so there they come from CUDA events."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import deque
from typing import Any, Generic, Iterator, NamedTuple, TypeVar

Label = TypeVar("Label")

_MOST_ASIDES = 10_000
_devices_in_use: set[int | None] = set()


class ClockMark(NamedTuple):
    host_s: float
    device: int | None
    event: Any


class Span(NamedTuple):
    start: ClockMark
    end: ClockMark
    before_s: float = 0

    @property
    def is_on_device(self) -> bool:
        return self.end.event is not None and self.start.device == self.end.device

    def has_passed(self) -> bool:
        return not self.is_on_device or (self.start.event.query() and self.end.event.query())

    def ms(self) -> float:
        """Measure it, waiting for the device if that has not got through it."""
        if not self.is_on_device:
            return (self.before_s + self.end.host_s - self.start.host_s) * 1000
        self.start.event.synchronize()
        self.end.event.synchronize()
        return self.before_s * 1000 + float(self.start.event.elapsed_time(self.end.event))


class LapTime(NamedTuple):
    ms: float
    asides: int | None  # passes without gradients, and saves
    aside_ms: float | None
    late_ms: float | None  # the most that a GPU can have been behind


class StepClock(Generic[Label]):
    """A stopwatch whose laps are read once the device has got through them."""

    def __init__(self) -> None:
        self._last = _mark()
        self._aside_since: ClockMark | None = None
        self._loading_s = 0.0
        self._asides: list[Span] = []
        self._laps: deque[tuple[Label, Span, list[Span]]] = deque()

    def restart(self) -> None:
        self._last, self._asides = _mark(), []

    def begin_aside(self, loading_s: float = 0) -> None:
        """Begin work that is no training. `loading_s` has already gone into fetching its batch."""
        self._aside_since, self._loading_s = _mark(), loading_s

    def end_aside(self) -> None:
        if self._aside_since:
            self._asides.append(Span(self._aside_since, _mark(), self._loading_s))
            self._aside_since = None
            if len(self._asides) > _MOST_ASIDES:  # a job that never trains must not fill the memory
                self._asides = [Span(self._asides[0].start, self._asides[-1].end)]

    def lap(self, label: Label) -> None:
        start, asides = self._last, self._asides
        self.restart()
        self._laps.append((label, Span(start, self._last), asides))

    def finished(self, wait: bool = False) -> Iterator[tuple[Label, LapTime]]:
        """Yield each lap that the device has got through. It stalls nothing unless told to wait."""
        while self._laps and (wait or self._laps[0][1].has_passed()):
            label, span, asides = self._laps.popleft()
            ms, aside_ms = span.ms(), sum(aside.ms() for aside in asides) if asides else None
            late_ms = (time.perf_counter() - span.end.host_s) * 1000 if span.is_on_device else None
            yield label, LapTime(ms, len(asides) or None, aside_ms, late_ms)


def wait_for_jax() -> float:
    """Let JAX finish what it has been given, and return the ms that this took. It has no events to time."""
    jax = sys.modules.get("jax")
    bridge = sys.modules.get("jax._src.xla_bridge")
    if not hasattr(jax, "live_arrays") or not (bridge and bridge.backends_are_initialized()):
        return 0
    assert jax is not None
    arrays = jax.live_arrays()
    began = time.perf_counter()
    for array in arrays:
        with contextlib.suppress(RuntimeError):  # it was donated meanwhile, or its error is the script's
            array.block_until_ready()
    return (time.perf_counter() - began) * 1000


def active_cuda() -> Any:
    """Return torch.cuda if this process uses it, without ever creating a CUDA context."""
    cuda = sys.modules.get("torch.cuda")
    return cuda if cuda and cuda.is_initialized() else None


def _mark() -> ClockMark:
    cuda = active_cuda()
    device = cuda.current_device() if cuda else None
    # A script may put its model on cuda:1 and never make that current: device 0 then says nothing.
    if cuda and device not in _devices_in_use and cuda.memory_reserved():  # which is slow to ask
        _devices_in_use.add(device)
    if not cuda or device not in _devices_in_use:
        return ClockMark(time.perf_counter(), None, None)
    event = cuda.Event(enable_timing=True)
    event.record()
    return ClockMark(time.perf_counter(), device, event)
