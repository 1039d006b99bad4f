"""Keeps bpfkit's hooks out of torch.compile."""

from __future__ import annotations

from typing import Any


def never_compile(torch: Any, function: Any) -> None:
    """Have torch.compile pass over a function's own frames, but not over those of what it calls."""
    frames, code = torch._C._dynamo.eval_frame, function.__code__
    if hasattr(frames, "skip_code"):  # torch before 2.7
        frames.skip_code(code)
    else:
        actions = frames._FrameAction
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(actions.SKIP, actions.DEFAULT))
