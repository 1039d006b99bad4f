"""Keeps bpfkit's hooks out of torch.compile."""

from __future__ import annotations

from typing import Any


def never_compile(torch: Any, function: Any, *, nor_its_callees: bool = False) -> None:
    """Have torch.compile pass over a function's own frames. Since torch 2.7, it can skip their calls too."""
    frames, code = torch._C._dynamo.eval_frame, function.__code__
    if hasattr(frames, "skip_code"):  # torch before 2.7
        frames.skip_code(code)
    else:
        actions = frames._FrameAction
        for_callees = actions.SKIP if nor_its_callees else actions.DEFAULT
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(actions.SKIP, for_callees))
