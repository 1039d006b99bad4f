"""Turns what the hooks in torch see into steps, their samples, and the rank's part in the job."""

from __future__ import annotations

from typing import Any, Hashable, Iterator

from bpfkit.job.rank import rank_info, recorder
from bpfkit.job.rank.clock import active_cuda
from bpfkit.job.rank.samples import LoaderTally, StepSamples, count_samples
from bpfkit.job.rank.sharing import Sharing
from bpfkit.job.writing import harmless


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
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._pacemaker = Pacemaker()
        self._leading_sort: type | None = None
        self._depth = 0  # optimizers wrap each other, and only the outermost call is a step
        self._samples = StepSamples()

    # Optimizers

    @harmless
    def optimizer_made(self, optimizer: Any) -> None:
        sharing = _sharing()
        sharing.has_optimizer = True
        meshes = (getattr(parameter, "device_mesh", None) for parameter in _parameters(optimizer))
        sizes = [mesh.size() for mesh in meshes if mesh is not None]
        sharing.mesh_size = max([*sizes, sharing.mesh_size or 0]) or None
        if type(optimizer) is self._leading_sort:  # a script that makes its optimizer anew for each round
            self._pacemaker = Pacemaker()
        steps = _implicit_recorder()
        if steps and steps.count == 0:
            steps.begin_step()
            steps.restart_clock()

    def entering(self) -> None:
        self._depth += 1

    def leaving(self) -> None:
        self._depth -= 1

    def stepped(self, optimizer: Any) -> None:
        steps = None if self._depth else _implicit_recorder()
        cuda = active_cuda()
        if steps is None or (cuda and cuda.is_current_stream_capturing()):
            return
        # With what it updates, because DeepSpeed steps one optimizer once for each group of parameters.
        if not self._pacemaker.counts((id(optimizer), id(next(_parameters(optimizer), None)))):
            return
        self._leading_sort = type(optimizer)
        if steps.count == 0:
            steps.sharing.replicas = steps.sharing.replicas or rank_info.horovod_size()
        steps.end_step(self._samples.take())
        steps.begin_step()

    # Batches

    def batch_loaded(self, loader: object, batch: object) -> None:
        self._tally(self._samples.loaded, loader, batch)

    def batch_accelerated(self, loader: object, batch: object) -> None:
        self._tally(self._samples.accelerated, loader, batch)

    def batch_forwarded(self, model: object, replicas: int, batch: object) -> None:
        if self._torch.is_grad_enabled():
            self._samples.forwarded[id(model)] += count_samples(batch) or 0
            sharing = _sharing()
            sharing.replicas = replicas
            sharing.saw_batch(batch)

    def batch_sharded(self, model: object, replicas: int, batch: object) -> None:
        """Take a batch of FSDP2, whose parameters' meshes span its replicas too."""
        _sharing().sharded_over = replicas
        self.batch_forwarded(model, replicas, batch)

    def microbatch_piped(self, stage: int, batch: object) -> None:
        sharing = _sharing()
        sharing.stage = stage if sharing.stage is None else min(stage, sharing.stage)
        if stage == 0 and self._torch.is_grad_enabled():
            self._samples.piped += count_samples(batch) or 0
            sharing.saw_batch(batch)

    def tensor_sent(self) -> None:
        _sharing().has_sent = True

    @harmless
    def _tally(self, tally: LoaderTally, loader: object, batch: object) -> None:
        if self._torch.is_grad_enabled():
            tally.add(id(loader), count_samples(batch) or 0)
            _sharing().saw_batch(batch)


def _parameters(optimizer: Any) -> Iterator[Any]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _sharing() -> Sharing:
    """Return this rank's, or in a helper process one that nobody reads."""
    steps = recorder.current()
    return steps.sharing if steps else Sharing(first_batch=0)


def _implicit_recorder() -> recorder.Recorder | None:
    """Return the recorder, unless the script marks its own steps with `bpfkit.steps`."""
    steps = recorder.current()
    return None if steps is None or steps.explicit else steps
