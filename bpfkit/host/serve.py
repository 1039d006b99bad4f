"""Answers JSON requests, one at a time, until the controller has no more."""

from __future__ import annotations

import importlib
import json
import os
from collections.abc import Iterable
from contextlib import suppress

from bpfkit.host import channel
from bpfkit.host.base import BadInput, Json, Problem

# Module -> its operations, each a function from a request to a reply.
OPERATIONS = {
    "probe": ["probe", "read_clock"],
    "conditions.changes": ["apply_conditions", "confirm_conditions", "undo_conditions", "reset_conditions"],
    "conditions.info": ["describe_conditions"],
    "jobs.check": ["check_job"],
    "jobs.containers": ["pull_image"],
    "jobs.trees": ["missing_blobs", "put_blob"],
    "jobs.install": ["install_job"],
    "jobs.start": ["start_job", "confirm_job"],
    "jobs.state": ["job_status", "follow_job"],
    "jobs.stop": ["stop_job", "signal_job", "clean_job"],
    "jobs.measurements": ["job_result"],
    "queue_ops": ["survey_host", "tend_job", "settle_start", "prune_checkpoint", "drop_blobs"],
    "jobs.shell": ["prepare_shell"],
    "execute": ["execute"],
    "health": ["examine"],
    "images": ["describe_engine", "find_image", "tag_image"],
    "archive": ["list_files", "send_files", "spool_files"],
    "throughput": ["open_sink", "drain_sink", "flood_sink"],
}


def module_of(op: str) -> str:
    for module, operations in OPERATIONS.items():
        if op in operations:
            return module
    raise BadInput(f"the host program has no operation {op!r}")


def answer(request: Json) -> Json:
    name = request["op"]
    try:
        module = importlib.import_module(f".{module_of(name)}", __package__)
        return {"reply": getattr(module, name)(request)}
    except Problem as problem:
        return {"error": str(problem), "bad_input": isinstance(problem, BadInput)}
    except OSError as error:
        return {"error": f"{error.filename}: {error.strerror}" if error.filename else str(error)}
    except Exception as error:
        import traceback

        place = traceback.extract_tb(error.__traceback__)[-1]
        return {"error": f"a fault in bpfkit's {name} ({place.filename}:{place.lineno}): {error!r}"}


def serve(requests: Iterable[bytes]) -> None:
    channel.take_over_stdout()
    for request in requests:
        channel.send(answer(json.loads(request)))
        with suppress(ChildProcessError):  # reap the watchers and jobs that have ended meanwhile
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
    os._exit(0)  # all is flushed, and tearing the interpreter down would take longer than most operations
