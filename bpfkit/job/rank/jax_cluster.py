"""`bpfkit.init_jax`: join the ranks of a job into one JAX cluster."""

from __future__ import annotations

import inspect
import os
import signal
import threading
from typing import Any

from bpfkit.job.rank import rank_info


def init_jax(**options: Any) -> None:
    """Join the job's other ranks. Call it before any other use of JAX; in a lone process it does nothing.

    `options` go to `jax.distributed.initialize`, and win over what the job's variables say.
    """
    import jax

    count = int(os.environ.get("JAX_PROCESS_COUNT", 1))
    has_joined = hasattr(jax.distributed, "is_initialized") and jax.distributed.is_initialized()
    if count > 1 and not has_joined:
        arguments: dict[str, Any] = {
            "coordinator_address": os.environ["JAX_COORDINATOR_ADDRESS"],
            "num_processes": count,
            "process_id": int(os.environ["JAX_PROCESS_ID"]),
        }
        if os.environ.get("JAX_LOCAL_DEVICE_IDS"):
            arguments["local_device_ids"] = [int(n) for n in os.environ["JAX_LOCAL_DEVICE_IDS"].split(",")]
        if "cluster_detection_method" in inspect.signature(jax.distributed.initialize).parameters:
            arguments["cluster_detection_method"] = "deactivate"  # Slurm's variables would win otherwise
        on_sigterm = signal.getsignal(signal.SIGTERM)
        jax.distributed.initialize(**{**arguments, **options})
        # JAX takes SIGTERM for a notice of preemption and runs on, so that the job could only be killed.
        if on_sigterm is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_sigterm)
    rank_info.note(backend="xla")
