"""What a job would find where it runs: RDMA's library, a C compiler, and torch's kernels."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING

from bpfkit.errors import BadInput, Problem
from bpfkit.host.jobs import install
from bpfkit.host.jobs.spec import HostJob
from bpfkit.host.runtimes import RUNTIMES

if TYPE_CHECKING:
    from bpfkit.protocol.admin import Libraries
    from bpfkit.protocol.hosts import HostSettings

_MARK = "@@libraries "
# NCCL loads the libraries by these names, and Triton looks for these compilers.
_LOOK = f"""
import ctypes, importlib.util, json, os, shutil, sys
def loads(library):
    try:
        return bool(ctypes.CDLL(library))
    except OSError:
        return False
found = dict(has_verbs=loads("libibverbs.so.1"), torch=None)
plugin = os.environ.get("NCCL_NET_PLUGIN", "libnccl-net.so")
found["has_net_plugin"] = loads(plugin) or loads("libnccl-net-" + plugin + ".so")
found["has_compiler"] = bool(os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))
if "torch" in sys.argv and importlib.util.find_spec("torch"):
    import torch
    # Unlike torch.cuda.get_arch_list, this needs no GPU.
    built_for = torch._C._cuda_getArchFlags() if torch.version.cuda else ""
    found["torch"] = dict(version=torch.__version__, architectures=(built_for or "").split())
print("\\n{_MARK}" + json.dumps(found))
"""
_RUN_PYTHON = 'exec "$(command -v python3 || echo python)" -c "$@"'


def look(host: HostSettings, job: HostJob, *, at_torch: bool) -> Libraries:
    """Ask the job's own Python. Importing torch takes seconds."""
    argv = ["sh", "-c", _RUN_PYTHON, "sh", _LOOK, *(["torch"] if at_torch else [])]
    output = RUNTIMES[job.runtime].try_out(job, install.installed(host, job), argv)
    for line in output.out.splitlines():
        if line.startswith(_MARK):
            found: Libraries = json.loads(line[len(_MARK) :])
            return found
    last = output.text.splitlines()[-1] if output.text else f"exit code {output.code}"
    raise Problem(f"the job's Python could not be asked what it has ({last})")


def refuse_without_rdma(host: HostSettings, job: HostJob, limiter: str) -> None:
    if not look(host, job, at_torch=False)["has_verbs"]:
        raise BadInput(
            f"{limiter} limits only RDMA, and {job.image} has no libibverbs, so NCCL would use sockets",
            "add it as `bpfkit doctor` says, or use --limiter tc",
        )
