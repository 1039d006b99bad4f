"""Hooks that show the steps, samples and backend of a torch script that knows nothing of bpfkit.

`step` is wrapped on the optimizer's class. torch's own step hooks run inside the `Optimizer.step` span,
so that a step begun from one would overlap that span in the trace.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
from typing import Any, Callable, Iterator

from bpfkit.job.rank import rank_info, recorder
from bpfkit.job.rank.step_counter import StepCounter
from bpfkit.job.writing import harmless


def install(torch: Any) -> None:
    Hooks(torch).install()


class Hooks:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._counter = StepCounter(torch)
        # `import torch` loads none of these. A script that uses one has done so by its first optimizer.
        self._awaited: dict[str, Callable[[Any], None]] = {
            "accelerate.data_loader": self._hook_accelerate,
            "torch.distributed.fsdp.fully_sharded_data_parallel": self._hook_fsdp1,
            "torch.distributed.fsdp._fully_shard._fsdp_state": self._hook_fsdp2,
            "torch.distributed.pipelining.stage": self._hook_pipelines,
        }

    def install(self) -> None:
        self._hook_optimizers()
        self._hook_loaders()
        if self._torch.distributed.is_available():
            self._hook_ddp()
            self._hook_first_send()
            _hook_process_group(self._torch.distributed.init_process_group)

    def _hook_what_was_imported(self) -> None:
        for name in self._awaited.keys() & sys.modules.keys():
            with contextlib.suppress(AttributeError):  # another version's internals; the other hooks remain
                self._awaited.pop(name)(sys.modules[name])

    def _untraced(self, function: Callable[..., None]) -> Any:
        """Hide a function from torch.compile, which would recompile whenever a count changes."""
        function = harmless(function)
        if not hasattr(self._torch, "_disable_dynamo"):
            return function
        # It cannot mark a bound method.
        return self._torch._disable_dynamo(lambda *args, **kwargs: function(*args, **kwargs))

    def _before(self, owner: Any, name: str, watch: Callable[..., None]) -> None:
        """Show `watch` the arguments of each call of a method."""
        method = getattr(owner, name)

        @self._untraced
        def show(*args: Any, **kwargs: Any) -> None:
            with contextlib.suppress(AttributeError, TypeError):  # another version's internals
                watch(*args, **kwargs)

        @functools.wraps(method)
        def watched(*args: Any, **kwargs: Any) -> Any:
            show(*args, **kwargs)
            return method(*args, **kwargs)

        setattr(owner, name, watched)

    def _hook_optimizers(self) -> None:
        counter, base = self._counter, self._torch.optim.Optimizer
        initialise = base.__init__

        def after_step(optimizer: Any) -> None:
            self._hook_what_was_imported()
            counter.stepped(optimizer)

        entering, leaving = self._untraced(counter.entering), self._untraced(counter.leaving)
        stepped = self._untraced(after_step)

        def counted(step: Any) -> Any:
            @functools.wraps(step)
            def counted_step(optimizer: Any, *args: Any, **kwargs: Any) -> Any:
                entering()
                try:
                    result = step(optimizer, *args, **kwargs)
                finally:
                    leaving()
                stepped(optimizer)
                return result

            counted_step.counted_by_bpfkit = True  # type: ignore[attr-defined]
            return counted_step

        @functools.wraps(initialise)
        def initialise_and_hook(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            initialise(optimizer, *args, **kwargs)
            kind = type(optimizer)
            if not hasattr(kind.step, "counted_by_bpfkit"):
                kind.step = counted(kind.step)
            self._hook_what_was_imported()
            counter.optimizer_made(optimizer)

        base.__init__ = initialise_and_hook

    def _hook_loaders(self) -> None:
        iterators = self._torch.utils.data.dataloader._BaseDataLoaderIter
        fetch = iterators.__next__

        @functools.wraps(fetch)
        def fetch_and_count(iterator: Any) -> Any:
            batch = fetch(iterator)
            self._counter.batch_loaded(iterator._index_sampler, batch)  # the same in every epoch
            return batch

        iterators.__next__ = fetch_and_count

    def _hook_accelerate(self, module: Any) -> None:
        def counted(batches: Any) -> Any:
            @functools.wraps(batches)
            def counted_batches(loader: Any) -> Iterator[Any]:
                for batch in batches(loader):
                    self._counter.batch_accelerated(loader, batch)
                    yield batch

            return counted_batches

        for loaders in (module.DataLoaderShard, module.DataLoaderDispatcher):
            loaders.__iter__ = counted(loaders.__iter__)

    def _hook_ddp(self) -> None:
        def watch(model: Any, /, *args: Any, **kwargs: Any) -> None:
            self._counter.batch_forwarded(model, model.process_group.size(), [*args, kwargs])

        self._before(self._torch.nn.parallel.DistributedDataParallel, "forward", watch)

    def _hook_fsdp1(self, module: Any) -> None:
        def watch(model: Any, /, *args: Any, **kwargs: Any) -> None:
            if model._is_root is not False:  # None before its first batch
                across_hosts = getattr(model, "_inter_node_pg", None)
                replicas = model.world_size * (across_hosts.size() if across_hosts else 1)
                self._counter.batch_forwarded(model, replicas, [*args, kwargs])

        self._before(module.FullyShardedDataParallel, "forward", watch)

    def _hook_fsdp2(self, module: Any) -> None:
        def watch(state: Any, _model: Any, args: Any, kwargs: Any) -> None:
            if state._state_ctx.iter_forward_root is None:  # else this is a layer inside the model
                self._counter.batch_sharded(state, _fsdp2_replicas(state), [*args, kwargs])

        self._before(module.FSDPState, "_root_pre_forward", watch)

    def _hook_pipelines(self, module: Any) -> None:
        def watch(stage: Any, _number: int, args: Any, kwargs: Any = None, *_: Any, **__: Any) -> None:
            self._counter.microbatch_piped(stage.stage_index, [*(args or ()), kwargs])

        self._before(module._PipelineStageBase, "forward_one_chunk", watch)

    def _hook_first_send(self) -> None:
        groups = self._torch.distributed.ProcessGroup
        send = vars(groups)["send"]

        def watch(*_: Any, **__: Any) -> None:
            groups.send = send
            self._counter.tensor_sent()

        self._before(groups, "send", watch)


def _fsdp2_replicas(root: Any) -> int:
    """Find the size of FSDP2's mesh. The root may have no parameters of its own, and so no mesh."""
    for state in (root, *root._state_ctx.all_states):
        groups = getattr(state, "_fsdp_param_groups", None) or [state._fsdp_param_group]  # new torch, or old
        if groups[0]:
            return int(max(group.mesh_info.mesh.size() for group in groups))
    return 1


def _hook_process_group(initialise: Any) -> None:
    @functools.wraps(initialise)
    def init_process_group(backend: Any = None, *args: Any, **kwargs: Any) -> Any:
        chosen = os.environ.get("BPFKIT_BACKEND")
        if chosen == "gloo" and backend != chosen:
            kwargs.pop("device_id", None)  # these two are meant for NCCL
            kwargs.pop("pg_options", None)
        if steps := recorder.current():
            steps.watch_for_stalls()
        result = initialise(chosen or backend, *args, **kwargs)
        rank_info.note()
        return result

    for name in ("torch.distributed", "torch.distributed.distributed_c10d", "torch.distributed.device_mesh"):
        module = sys.modules.get(name)
        if module is not None and vars(module).get("init_process_group") is initialise:
            vars(module)["init_process_group"] = init_process_group
