"""Hooks that show the steps, samples and backend of a torch script that knows nothing of bpfkit.

They are on classes, so that none is copied or pickled with a model. `step` is wrapped, because torch's own
step hooks run inside the `Optimizer.step` span, which a step begun from one would overlap in the trace.
"""

from __future__ import annotations

import contextlib
import functools
import os
import sys
import threading
import time
from collections import deque
from typing import Any, Callable

from bpfkit.job.rank import gloo_marks, rank_info, recorder
from bpfkit.job.rank.compiler import never_compile
from bpfkit.job.rank.rank_settings import RankSettings
from bpfkit.job.rank.script_profilers import SCRIPT_PROFILERS
from bpfkit.job.rank.step_counter import StepCounter
from bpfkit.job.writing import harmless


def install(torch: Any) -> None:
    Hooks(torch).install()


class Hooks:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._counter = StepCounter(torch)

    def install(self) -> None:
        self._hook_optimizers()
        self._hook_loaders()
        with contextlib.suppress(AttributeError):  # another version's internals: samples are then withheld
            self._hook_passes()
        settings = RankSettings.read(os.environ)
        if settings and settings.profile_hook == "torch":
            SCRIPT_PROFILERS.watch_torch(self._torch)
            with contextlib.suppress(AttributeError):  # another version's internals: groups are then unnamed
                gloo_marks.note_threads_of_groups(self._torch.distributed.distributed_c10d)
        if self._torch.distributed.is_available():
            self._hook_ddp()
            self._hook_first_send()
            _hook_process_group(self._torch.distributed.init_process_group)

    def _untraced(self, function: Callable[..., None]) -> Any:
        """Hide a function from torch.compile, which would recompile whenever a count changes."""
        function = harmless(function)
        if not hasattr(self._torch, "_disable_dynamo"):
            return function
        # It cannot mark a bound method.
        return self._torch._disable_dynamo(lambda *args, **kwargs: function(*args, **kwargs))

    def _hook_optimizers(self) -> None:
        counter, base = self._counter, self._torch.optim.Optimizer
        initialise = base.__init__
        updating, done = self._untraced(counter.updating), self._untraced(counter.done_updating)
        updated, is_compiling = self._untraced(counter.updated), _is_compiling_of(self._torch)

        def counted(step: Any, optimizer_of: Callable[..., Any]) -> Any:
            @functools.wraps(step)
            def counted_step(*args: Any, **kwargs: Any) -> Any:
                if is_compiling() and _must_stay_one_graph():
                    return step(*args, **kwargs)
                updating()
                try:
                    result = step(*args, **kwargs)
                finally:
                    done()
                updated(optimizer_of(*args, **kwargs))
                return result

            counted_step.counted_by_bpfkit = True  # type: ignore[attr-defined]
            return counted_step

        @functools.wraps(initialise)
        def initialise_and_hook(optimizer: Any, *args: Any, **kwargs: Any) -> None:
            initialise(optimizer, *args, **kwargs)
            kind = type(optimizer)
            if not hasattr(kind.step, "counted_by_bpfkit"):
                kind.step = counted(kind.step, lambda optimizer, *_, **__: optimizer)
            counter.optimizer_made(optimizer)

        base.__init__ = initialise_and_hook

        # An update that the scaler skips, after an overflow, has still been a step's work.
        scalers = getattr(self._torch.amp, "GradScaler", None) or self._torch.cuda.amp.GradScaler
        scalers.step = counted(scalers.step, lambda _scaler, optimizer, *_, **__: optimizer)

    def _hook_loaders(self) -> None:
        data = self._torch.utils.data
        iterators = data.dataloader._BaseDataLoaderIter
        fetch, next_index, reset = iterators.__next__, iterators._next_index, iterators._reset
        drawn = harmless(self._counter.batch_drawn)

        def given_out(iterator: Any) -> deque[Any]:
            """The sampler's indices for each batch that is on its way, as workers run ahead."""
            queue: deque[Any] = vars(iterator).setdefault("_bpfkit_indices", deque())
            return queue

        def next_index_and_keep(iterator: Any) -> Any:
            given_out(iterator).append(indices := next_index(iterator))
            return indices

        def reset_and_forget(iterator: Any, *args: Any, **kwargs: Any) -> None:
            given_out(iterator).clear()
            reset(iterator, *args, **kwargs)

        @functools.wraps(fetch)
        def fetch_and_count(iterator: Any) -> Any:
            batch, waiting = fetch(iterator), given_out(iterator)
            has_own_collator = iterator._collate_fn is not data.default_collate
            drawn(batch, waiting.popleft() if waiting else None, has_own_collator)
            return batch

        def timed(load: Any) -> Any:
            @functools.wraps(load)
            def timed_load(source: Any) -> Any:
                began = time.perf_counter()
                loaded = load(source)
                if threading.get_ident() == self._counter.trainer:
                    self._counter.loading_s += time.perf_counter() - began
                return loaded

            return timed_load

        data.DataLoader.__iter__ = timed(data.DataLoader.__iter__)  # which may start workers
        iterators.__next__ = timed(fetch_and_count)
        iterators._next_index = next_index_and_keep
        iterators._reset = reset_and_forget

    def _hook_passes(self) -> None:
        torch, counter = self._torch, self._counter
        self._around(torch.nn.Module, "__call__", counter.entering_model, only_outermost=True)
        self._around(torch.autograd, "backward", counter.entering_backward, only_outermost=False)
        self._around(torch, "save", counter.entering_save, only_outermost=True)
        # pickle and TorchScript know these two by their identity.
        torch.serialization.save = torch.save
        torch.jit._builtins._register_builtin(torch.autograd.backward, "aten::backward")

    def _around(self, owner: Any, name: str, enter: Callable[..., None], *, only_outermost: bool) -> None:
        """Tell the counter of each call of a function, and leave what torch.compile makes of it unchanged."""
        torch, counter, function = self._torch, self._counter, getattr(owner, name)
        is_compiling, thread = _is_compiling_of(torch), threading.get_ident
        plain = harmless(enter), harmless(counter.leaving)
        untraced = self._untraced(enter), self._untraced(counter.leaving)

        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if (only_outermost and counter.pass_depth) or is_compiling() or thread() != counter.trainer:
                return function(*args, **kwargs)
            # Hiding a function imports the compiler, which takes seconds.
            entering, leaving = untraced if "torch._dynamo" in sys.modules else plain
            entering(*args, **kwargs)
            try:
                return function(*args, **kwargs)
            finally:
                leaving()

        never_compile(torch, watched)
        setattr(owner, name, watched)

    def _hook_ddp(self) -> None:
        wrappers, set_up = self._torch.nn.parallel.DistributedDataParallel, harmless(self._counter.set_up)
        initialise = wrappers.__init__

        @functools.wraps(initialise)
        def initialise_and_note(*args: Any, **kwargs: Any) -> None:
            initialise(*args, **kwargs)
            set_up()

        wrappers.__init__ = initialise_and_note

    def _hook_first_send(self) -> None:
        groups = self._torch.distributed.ProcessGroup
        send, tensor_sent = vars(groups)["send"], self._untraced(self._counter.tensor_sent)

        def send_and_unhook(group: Any, *args: Any, **kwargs: Any) -> Any:
            groups.send = send
            tensor_sent()
            return group.send(*args, **kwargs)

        groups.send = send_and_unhook


def _is_compiling_of(torch: Any) -> Callable[[], bool]:
    asks = getattr(getattr(torch, "compiler", None), "is_dynamo_compiling", None)
    return asks or getattr(torch._utils, "is_compiling", bool)


def _must_stay_one_graph() -> bool:
    """Tell, while an update is being compiled, whether the break in its graph that counts it is forbidden."""
    tracer = sys.modules["torch._dynamo.symbolic_convert"].InstructionTranslator.current_tx()
    if tracer.one_graph or getattr(tracer, "error_on_graph_break", False):
        rank_info.note(has_graphed_steps=True)
        return True
    return False


# torch.compile calls such a function once, and does not trace it. Its decorator would import the compiler.
vars(_must_stay_one_graph)["_dynamo_marked_constant"] = True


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
