"""Answers requests, one at a time, until the controller has no more."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from bpfkit.errors import BadInput, Problem
from bpfkit.host import channel, slurm_step

if TYPE_CHECKING:
    from bpfkit.protocol.frames import Call, Frame
    from bpfkit.protocol.hosts import HostSettings

# The operations, by module. Each is a function from the host's settings and a request to a reply.
OPERATIONS = {
    "probe": ["probe", "read_clock"],
    "conditions.changes": ["apply_conditions", "confirm_conditions", "undo_conditions", "reset_conditions"],
    "conditions.watcher": ["undo_overdue"],
    "slurm_step": ["survey_step"],
    "cores": ["measure_load"],
    "waking": ["wake_programs"],
    "conditions.info": ["describe_conditions"],
    "jobs.check": ["check_job", "pull_image"],
    "jobs.live_code": ["stamp_mounted_code"],
    "jobs.trees": ["missing_blobs", "put_blob"],
    "jobs.install": ["install_job"],
    "jobs.start": ["start_job", "confirm_job"],
    "jobs.state": ["job_status", "follow_job"],
    "jobs.stop": ["stop_job", "interrupt_job", "clean_job"],
    "jobs.measurements": ["job_result"],
    "jobs.shell": ["prepare_shell"],
    "queue_ops": ["survey_host", "tend_job", "settle_start", "checkpoint_changes", "drop_blobs"],
    "execute": ["execute"],
    "health": ["examine", "try_sudo"],
    "images": ["describe_engine", "find_image", "tag_image"],
    "archive": ["list_files", "send_files", "spool_files"],
    "throughput": ["open_sink", "drain_sink", "flood_sink"],
}
NEEDS_ROOT = frozenset([*OPERATIONS["conditions.changes"], *OPERATIONS["conditions.watcher"]])
# After these, the processes that the program has started are meant to last.
ENDS_A_STEP = frozenset(["confirm_job", "confirm_conditions", "undo_conditions"])
# Another machine can answer these, if it sees the host's store.
NEEDS_ONLY_FILES = frozenset(
    ["probe", "job_result", "list_files", "send_files", *OPERATIONS["jobs.state"], *OPERATIONS["jobs.stop"]]
)


def operation_named(name: str) -> Callable[[HostSettings, Any], Any]:
    for module, names in OPERATIONS.items():
        if name in names:
            return getattr(importlib.import_module(f"bpfkit.host.{module}"), name)  # type: ignore[no-any-return]
    raise BadInput(f"the host program has no operation {name!r}")


def answer(call: Call) -> Frame:
    try:
        return {"reply": operation_named(call["op"])(call["host"], call["request"])}
    except Problem as problem:
        return {"error": problem.as_trouble()}
    except OSError as error:
        found = f"{error.filename}: {error.strerror}" if error.filename else str(error)
    except Exception as error:
        import traceback

        place = traceback.extract_tb(error.__traceback__)[-1]
        found = f"a fault in bpfkit's {call['op']} ({place.filename}:{place.lineno}): {error!r}"
    return {"error": Problem(found).as_trouble()}


def serve(calls: Iterable[bytes]) -> None:
    channel.take_over_stdout()
    is_a_step = False
    for call in map(json.loads, calls):
        is_a_step |= bool(call["host"].get("slurm"))
        with channel.beating():
            frame = answer(call)
        channel.send(frame)
        with suppress(ChildProcessError):  # reap the watchers and jobs that have ended meanwhile
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    if is_a_step:
        slurm_step.outlast_children()
    os._exit(0)  # all is flushed, and tearing the interpreter down would take longer than most operations
