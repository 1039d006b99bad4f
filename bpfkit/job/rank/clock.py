"""Step times. A GPU runs behind the Python that feeds it, so there they come from CUDA events."""

from __future__ import annotations

import contextlib
import sys
import time
from collections import deque
from typing import Any, Generic, Iterator, NamedTuple, TypeVar

Label = TypeVar("Label")


class ClockMark(NamedTuple):
    host_s: float
    device: int | None
    event: Any


class StepClock(Generic[Label]):
    """A stopwatch whose laps are read once the device has got through them."""

    def __init__(self) -> None:
        self._last = _mark()
        self._laps: deque[tuple[Label, ClockMark, ClockMark]] = deque()

    def restart(self) -> None:
        self._last = _mark()

    def lap(self, label: Label) -> None:
        start = self._last
        self._last = _mark()
        self._laps.append((label, start, self._last))

    def finished(self, wait: bool = False) -> Iterator[tuple[Label, float, float | None]]:
        """Yield each lap that the device has got through. It stalls nothing unless told to wait.

        A lap comes with its ms, and on a GPU with the most ms that the device can have been behind.
        """
        while self._laps:
            label, start, end = self._laps[0]
            if end.event is None or start.device != end.device:
                ms, late_ms = (end.host_s - start.host_s) * 1000, None
            elif wait or (start.event.query() and end.event.query()):
                start.event.synchronize()
                end.event.synchronize()
                ms, late_ms = start.event.elapsed_time(end.event), (time.perf_counter() - end.host_s) * 1000
            else:
                return
            self._laps.popleft()
            yield label, ms, late_ms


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
    # A script may put its model on cuda:1 and never make that current: device 0 then says nothing.
    if cuda is None or not cuda.memory_reserved():
        return ClockMark(time.perf_counter(), None, None)
    event = cuda.Event(enable_timing=True)
    event.record()
    return ClockMark(time.perf_counter(), cuda.current_device(), event)
