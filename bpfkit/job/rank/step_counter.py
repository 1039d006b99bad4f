"""Turns what the hooks in torch see into steps, their samples, and the rank's part in the job."""

from __future__ import annotations

import io
import threading
import zlib
from typing import Any, Hashable, Iterator, Sequence

from bpfkit.job.rank import rank_info, recorder
from bpfkit.job.rank.clock import active_cuda
from bpfkit.job.rank.sharing import digest
from bpfkit.job.writing import harmless

_DATA_PARALLEL = {"DistributedDataParallel", "FullyShardedDataParallel", "FSDPModule"}
_MOST_INPUTS_DIGESTED = 4  # each waits for the GPU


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
        self.pass_depth = 0  # within a pass, a module that is called is only a layer
        self.trainer = threading.get_ident()  # other threads' passes and saves are no part of a step
        self.loading_s = 0.0  # in DataLoaders, since the last pass
        self._torch = torch
        self._pacemaker = Pacemaker()
        self._leading_sort: type | None = None
        self._update_depth = 0  # optimizers wrap each other, and only the outermost call is an update
        self._has_trained = False
        self._seen_training: set[int] = set()
        self._tried: set[int] = set()  # the models that have run before the first backward pass
        self._inputs_digested = 0
        self._first_draw: tuple[Any, Sequence[Any] | None] | None = None

    # Optimizers

    @harmless
    def optimizer_made(self, optimizer: Any) -> None:
        if type(optimizer) is self._leading_sort:  # a script that makes its optimizer anew for each round
            self._pacemaker = Pacemaker()
        if steps := recorder.current():
            weights = list(_parameters(optimizer))
            size = sum(weight.numel() * weight.element_size() for weight in weights)
            steps.sharing.trained_bytes = max(steps.sharing.trained_bytes, size)
            steps.sharing.splits_tensors |= any(map(_is_split, weights))
        self.set_up()

    def set_up(self) -> None:
        """Note that the script was still setting up, whatever it has run so far."""
        steps = recorder.current()
        if steps and not steps.explicit and steps.count == 0:
            steps.begin_first_step()

    def updating(self) -> None:
        self._update_depth += 1

    def done_updating(self) -> None:
        self._update_depth -= 1

    def updated(self, optimizer: Any) -> None:
        steps = None if self._update_depth else recorder.current()
        if steps is None:
            return
        if _is_capturing():
            rank_info.note(has_graphed_steps=True)
            return
        self.trainer = threading.get_ident()
        steps.updates += 1
        if steps.explicit:
            return
        # With what it updates, because DeepSpeed steps one optimizer once for each group of parameters.
        if self._pacemaker.counts((id(optimizer), id(next(_parameters(optimizer), None)))):
            self._leading_sort = type(optimizer)
            steps.end_step()
            steps.begin_step()
        else:
            steps.take_back_work()

    # Batches and passes

    def batch_drawn(self, batch: object, indices: object, has_own_collator: bool) -> None:
        steps = recorder.current()
        if steps is None:
            return
        batched = indices if isinstance(indices, (list, tuple)) else None  # else an item may be a batch
        steps.samples.drawn(batch, len(batched or ()))
        if not self._has_trained and steps.count == 0:
            steps.sharing.has_own_collator = has_own_collator
            self._first_draw = batch, batched

    def entering_model(self, model: Any, /, *args: Any, **kwargs: Any) -> None:
        steps = _recorder()
        if steps is None or next(model.parameters(), None) is None:  # a loss, or a transform
            return
        self.pass_depth += 1
        if model.training and id(model) not in self._seen_training:
            self._seen_training.update(id(module) for module in model.modules() if module.training)
        is_evaluated = not model.training and id(model) in self._seen_training  # some train in eval mode
        if is_evaluated or not self._torch.is_grad_enabled():
            steps.clock.begin_aside(self.loading_s)
            return
        if not self._has_trained and steps.count == 0 and not steps.explicit:
            if id(model) in self._tried:  # the earlier pass may only have checked its shapes
                steps.take_back_work()
            self._tried.add(id(model))
        steps.begin_work()
        steps.samples.forwarded(model, [*args, *kwargs.values()])
        if not self._has_trained and self._inputs_digested < _MOST_INPUTS_DIGESTED:
            self._inputs_digested += 1
            sharing = steps.sharing
            sharing.inputs = digest([*args, *kwargs.values()], sharing.inputs)
            kinds = {kind.__name__ for module in model.modules() for kind in type(module).__mro__}
            sharing.is_replica |= bool(kinds & _DATA_PARALLEL)

    def entering_backward(self, *_: Any, **__: Any) -> None:
        self.pass_depth += 1
        if steps := _recorder():
            steps.begin_work()
            steps.samples.passed_backward()
            self._has_trained = True
            if self._first_draw:
                (batch, indices), self._first_draw = self._first_draw, None
                steps.sharing.batch = digest(batch)
                steps.sharing.indices = zlib.crc32(repr(indices).encode())

    def entering_save(self, obj: object = None, f: object = None, *_: Any, **__: Any) -> None:
        self.pass_depth += 1
        steps = _recorder()
        if steps and not isinstance(f, io.BytesIO):  # which is how pickle sends a tensor
            steps.clock.begin_aside()

    def leaving(self) -> None:
        if not self.pass_depth:
            return
        self.pass_depth -= 1
        self.loading_s = 0
        if steps := recorder.current():
            steps.clock.end_aside()

    def tensor_sent(self) -> None:
        if steps := recorder.current():
            steps.sharing.has_sent = True


def _parameters(optimizer: Any) -> Iterator[Any]:
    return (parameter for group in optimizer.param_groups for parameter in group["params"])


def _is_split(weight: Any) -> bool:
    """Tell a DTensor of tensor parallelism from one of FSDP, which shards only the first dimension."""
    return hasattr(weight, "placements") and not weight.placements[-1].is_shard(0)


def _is_capturing() -> bool:
    cuda = active_cuda()
    return bool(cuda and cuda.is_current_stream_capturing())


def _recorder() -> recorder.Recorder | None:
    """Return this rank's recorder, unless a CUDA graph is being captured, and so no work is being done."""
    return None if _is_capturing() else recorder.current()
