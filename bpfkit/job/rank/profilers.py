"""The profilers that are driven from inside a rank: the values of `hook` in collect/*.yml."""

from __future__ import annotations

import contextlib
import importlib
import json
import shutil
import sys
from pathlib import Path
from typing import Any, ContextManager

from bpfkit.job.rank.clock import active_cuda
from bpfkit.job.rank.gloo_marks import GROUP_OF_THREAD, marking_waits, metadata
from bpfkit.job.rank.script_profilers import SCRIPT_PROFILERS, JaxProfilerLock
from bpfkit.job.writing import partial


class ProfilerHook:
    """Starts and stops one kind of profiler, and marks each step for it."""

    def is_taken_by_script(self) -> bool:
        return False

    def prepare(self) -> None:
        """Do what is slow a step ahead of `start`, where it cannot disturb the first profiled step."""

    def cancel(self) -> None:
        """Undo `prepare`."""

    def start(self, stem: Path) -> None:
        raise NotImplementedError

    def span(self, step: int) -> ContextManager[Any]:
        raise NotImplementedError

    def stop(self, stem: Path, unfinished_step: int | None) -> None:
        raise NotImplementedError


class TorchProfiler(ProfilerHook):
    def is_taken_by_script(self) -> bool:
        import torch

        return SCRIPT_PROFILERS.is_any_entered or torch.autograd._profiler_enabled()

    def prepare(self) -> None:
        import torch

        self._profiler = torch.profiler
        self._profile = torch.profiler.profile(record_shapes=True, **_sync_events(torch))
        self._profile.belongs_to_bpfkit = True
        self._profile.prepare_trace()

    def cancel(self) -> None:
        self._profile.start_trace()
        self._profile.stop_trace()

    def start(self, stem: Path) -> None:
        _drain_device()
        self._profile.start_trace()
        self._marks = contextlib.ExitStack()
        if GROUP_OF_THREAD and not active_cuda():
            for key, value in metadata().items():
                self._profile.add_metadata_json(key, json.dumps(value))
            with contextlib.suppress(AttributeError):  # another version's internals: waits are then inferred
                self._marks.enter_context(marking_waits(sys.modules["torch"]))

    def span(self, step: int) -> ContextManager[Any]:
        span: ContextManager[Any] = self._profiler.record_function(f"ProfilerStep#{step}")
        return span

    def stop(self, stem: Path, unfinished_step: int | None) -> None:
        self._marks.close()
        self._profile.stop_trace()
        path = stem.with_suffix(".pt.trace.json")
        draft = partial(path)
        self._profile.export_chrome_trace(str(draft))
        if unfinished_step is not None:
            draft = _rename_span(
                draft, f"ProfilerStep#{unfinished_step}", f"UnfinishedStep#{unfinished_step}"
            )
        draft.replace(path)


class CudaProfiler(ProfilerHook):
    """Marks the window for a profiler that watches from outside, such as nsys."""

    def start(self, stem: Path) -> None:
        _drain_device()
        self._switch(on=True)

    def span(self, step: int) -> ContextManager[Any]:
        cuda = active_cuda()
        return cuda.nvtx.range(f"ProfilerStep#{step}") if cuda else contextlib.nullcontext()

    def stop(self, stem: Path, unfinished_step: int | None) -> None:
        _drain_device()
        self._switch(on=False)

    @staticmethod
    def _switch(*, on: bool) -> None:
        cuda = active_cuda()
        if cuda:
            if on:
                cuda.profiler.start()
            else:
                cuda.profiler.stop()
            return
        import ctypes

        function = "cuProfilerStart" if on else "cuProfilerStop"
        code = getattr(ctypes.CDLL("libcuda.so.1"), function)()
        if code:
            raise RuntimeError(f"{function} gave CUDA error {code}")


class JaxProfiler(ProfilerHook):
    def is_taken_by_script(self) -> bool:
        return _jax_state().profile_session is not None

    def start(self, stem: Path) -> None:
        import jax

        self._folder = partial(stem)
        options = {}
        if hasattr(jax.profiler, "ProfileOptions"):
            options["profiler_options"] = jax.profiler.ProfileOptions()
            options["profiler_options"].python_tracer_level = 0  # it would slow every Python call
        jax.profiler.start_trace(str(self._folder), **options)
        _jax_state().lock = JaxProfilerLock(_jax_state().lock)

    def span(self, step: int) -> ContextManager[Any]:
        span: ContextManager[Any] = sys.modules["jax"].profiler.StepTraceAnnotation("train", step_num=step)
        return span

    def stop(self, stem: Path, unfinished_step: int | None) -> None:
        sys.modules["jax"].profiler.stop_trace()
        for suffix in (".trace.json.gz", ".xplane.pb"):
            for path in self._folder.rglob(f"*{suffix}"):
                path.replace(stem.with_suffix(f".jax{suffix}"))
        shutil.rmtree(self._folder)


HOOKS: dict[str, type[ProfilerHook]] = {"torch": TorchProfiler, "cuda": CudaProfiler, "jax": JaxProfiler}


def _jax_state() -> Any:
    return importlib.import_module("jax._src.profiler")._profile_state


def _sync_events(torch: Any) -> dict[str, Any]:
    """Ask for the records of which stream waits for which. A replay has to infer that without them."""
    if not active_cuda():
        return {}
    try:
        return {"experimental_config": torch.profiler._ExperimentalConfig(enable_cuda_sync_events=True)}
    except (AttributeError, TypeError):  # torch before 2.1
        return {}


def _drain_device() -> None:
    cuda = active_cuda()
    if cuda:
        cuda.synchronize()


def _rename_span(trace: Path, old: str, new: str) -> Path:
    """Copy a trace with one span renamed, so that a step that was cut short does not count as a fast one."""
    renamed = partial(trace)
    with trace.open("rb") as source, renamed.open("wb") as target:
        target.writelines(line.replace(f'"{old}"'.encode(), f'"{new}"'.encode()) for line in source)
    trace.unlink()
    return renamed
