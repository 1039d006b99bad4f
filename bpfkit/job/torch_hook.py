"""Steps, samples and the backend of a torch script that knows nothing of bpfkit.

`step` is wrapped on the optimizer's class. torch's own step hooks run inside the `Optimizer.step` span,
so that a step begun from one would overlap that span in the trace.
"""

from __future__ import annotations

import functools
import os
import sys
from typing import Any, Callable, Hashable

from bpfkit.job import recorder
from bpfkit.job.clock import active_cuda
from bpfkit.job.rank_settings import write_info
from bpfkit.job.samples import count_samples


class Pacemaker:
    """Of several optimizers, the one whose updates count as steps.

    That is the first to step, until another has stepped twice without it.
    """

    def __init__(self) -> None:
        self._leader: Hashable = None
        self._others: set[Hashable] = set()

    def counts(self, optimizer: Hashable) -> bool:
        if self._leader not in (None, optimizer) and optimizer not in self._others:
            self._others.add(optimizer)
            return False
        self._leader = optimizer
        self._others.clear()
        return True


class StepCounter:
    """Turns what the hooks see into steps and their samples."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._pacemaker = Pacemaker()
        self._depth = 0  # optimizers wrap each other, and only the outermost call is a step
        self._loaded = self._forwarded = 0

    def optimizer_made(self) -> None:
        steps = _implicit_recorder()
        if steps and steps.count == 0:
            steps.begin_step()
            steps.restart_clock()

    def batch_loaded(self, batch: object) -> None:
        if self._torch.is_grad_enabled():
            self._loaded += count_samples(batch) or 0

    def batch_forwarded(self, batch: object) -> None:
        if self._torch.is_grad_enabled():
            self._forwarded += count_samples(batch) or 0

    def entering(self) -> None:
        self._depth += 1

    def leaving(self) -> None:
        self._depth -= 1

    def stepped(self, optimizer: Any) -> None:
        steps = None if self._depth else _implicit_recorder()
        cuda = active_cuda()
        if steps is None or (cuda and cuda.is_current_stream_capturing()):
            return
        # Known by what it updates, because DeepSpeed steps one optimizer once for each group of parameters.
        parameters = (id(parameter) for group in optimizer.param_groups for parameter in group["params"])
        if self._pacemaker.counts(next(parameters, 0)):
            samples = self._loaded or self._forwarded
            self._loaded = self._forwarded = 0
            steps.end_step(samples)
            steps.begin_step()


def install(torch: Any) -> None:
    """Hook torch's optimizers, data loaders, DDP and `init_process_group`."""
    counter = StepCounter(torch)

    def untraced(method: Callable[..., None]) -> Any:
        """Hide a method from torch.compile, which would recompile whenever a count changes."""
        if not hasattr(torch, "_disable_dynamo"):
            return method
        return torch._disable_dynamo(lambda *args: method(*args))  # it cannot mark a bound method

    _hook_optimizers(torch.optim.Optimizer, counter, untraced)
    _hook_loaders(torch.utils.data.dataloader._BaseDataLoaderIter, counter.batch_loaded)
    if torch.distributed.is_available():
        _hook_ddp(torch.nn.parallel.DistributedDataParallel, untraced(counter.batch_forwarded))
        _hook_process_group(torch.distributed.init_process_group)


def _implicit_recorder() -> recorder.Recorder | None:
    """Return the recorder, unless the script marks its own steps with `bpfkit.steps`."""
    steps = recorder.current()
    return None if steps is None or steps.explicit else steps


def _hook_optimizers(base: Any, counter: StepCounter, untraced: Callable[[Any], Any]) -> None:
    entering, leaving, stepped = map(untraced, (counter.entering, counter.leaving, counter.stepped))
    initialise = base.__init__

    def counted(step: Any) -> Any:
        @functools.wraps(step)
        def counted_step(self: Any, *args: Any, **kwargs: Any) -> Any:
            entering()
            try:
                result = step(self, *args, **kwargs)
            finally:
                leaving()
            stepped(self)
            return result

        counted_step.counted_by_bpfkit = True  # type: ignore[attr-defined]
        return counted_step

    @functools.wraps(initialise)
    def initialise_and_hook(self: Any, *args: Any, **kwargs: Any) -> None:
        initialise(self, *args, **kwargs)
        kind = type(self)
        if not hasattr(kind.step, "counted_by_bpfkit"):
            kind.step = counted(kind.step)
        counter.optimizer_made()

    base.__init__ = initialise_and_hook


def _hook_loaders(iterator: Any, seen: Callable[[object], None]) -> None:
    fetch = iterator.__next__

    @functools.wraps(fetch)
    def fetch_and_count(self: Any) -> Any:
        batch = fetch(self)
        seen(batch)
        return batch

    iterator.__next__ = fetch_and_count


def _hook_ddp(ddp: Any, seen: Callable[[object], None]) -> None:
    forward = ddp.forward

    @functools.wraps(forward)
    def count_and_forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        seen([*args, kwargs])
        return forward(self, *args, **kwargs)

    ddp.forward = count_and_forward


def _hook_process_group(initialise: Any) -> None:
    @functools.wraps(initialise)
    def init_process_group(backend: Any = None, *args: Any, **kwargs: Any) -> Any:
        chosen = os.environ.get("BPFKIT_BACKEND")
        if chosen == "gloo" and backend != chosen:
            kwargs.pop("device_id", None)  # these two are meant for NCCL
            kwargs.pop("pg_options", None)
        result = initialise(chosen or backend, *args, **kwargs)
        write_info()
        return result

    for name in ("torch.distributed", "torch.distributed.distributed_c10d", "torch.distributed.device_mesh"):
        module = sys.modules.get(name)
        if module is not None and vars(module).get("init_process_group") is initialise:
            vars(module)["init_process_group"] = init_process_group
