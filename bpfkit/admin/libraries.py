"""The findings about what a job with GPUs would miss where it runs. Pure."""

import re
import shlex
from collections.abc import Iterator, Sequence

from bpfkit.admin.findings import Finding, Status
from bpfkit.assets import asset
from bpfkit.config.job import Job
from bpfkit.host import rdma
from bpfkit.host.conditions.kinds import kind_for
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.protocol.admin import Health, Libraries

_CHECK = "libraries"


def diagnose(host: str, health: Health, job: Job, *, has_peers: bool) -> list[Finding]:
    found, runtime, gpus = health.get("libraries"), health["runtime"], health["gpus"]
    if trouble := health["troubles"].get("libraries"):
        return [Finding(host, _CHECK, "warning", trouble["found"], "try it in `bpfkit shell`")]
    if not runtime or not gpus or not gpus["chosen"]:
        return []
    if not found:
        pull = RUNTIMES[health["runtime_name"]].how_to_pull(runtime.get("image_name", ""))
        fix = f"run {pull}, and doctor again"
        return [Finding(host, _CHECK, "warning", "not looked at, as the image is not here", fix)]
    capabilities = gpus.get("capabilities", [])
    faults = [*_lacking(host, health, found, job, has_peers), *_unfit_torch(host, found, capabilities)]
    return faults or [Finding(host, _CHECK, "ok", _summary(found, capabilities))]


def has_kernels_for(capability: str, architectures: Sequence[str]) -> bool:
    """Binary code runs on later GPUs of its generation, and PTX on all later ones, unless it is marked."""
    wanted = int(capability.replace(".", ""))
    for form, digits, mark in re.findall(r"(sm|compute)_(\d+)([af]?)", " ".join(architectures)):
        built = int(digits)
        if mark == "a":
            fits = built == wanted
        elif form == "sm" or mark == "f":
            fits = built // 10 == wanted // 10 and built <= wanted
        else:
            fits = built <= wanted
        if fits:
            return True
    return False


def _lacking(host: str, health: Health, found: Libraries, job: Job, has_peers: bool) -> Iterator[Finding]:
    place = "the image" if RUNTIMES[health["runtime_name"]].is_container else "the host"
    offered = health["rdma"]["offered"] if has_peers else []
    if any(map(rdma.is_slingshot, offered)):
        if not found["has_net_plugin"]:
            said = (
                f"{place} has no network plugin for NCCL, which leaves Slingshot unused and takes TCP sockets"
            )
            fix = "load the site's module for aws-ofi-nccl; in a container, mount it too"
            yield Finding(host, _CHECK, "warning", said, fix)
    elif offered and not found["has_verbs"]:
        status: Status = "problem" if kind_for(BANDWIDTH, job.limiter).data_path == "rdma" else "warning"
        said = f"{place} has no libibverbs, so NCCL leaves RDMA unused and takes TCP sockets"
        yield Finding(host, _CHECK, status, said, _how_to_add("rdma-core", health))
    if not found["has_compiler"]:
        said = f"{place} has no C compiler, which torch.compile and Triton need"
        yield Finding(host, _CHECK, "warning", said, _how_to_add("gcc and g++", health))


def _how_to_add(packages: str, health: Health) -> str:
    runtime = RUNTIMES[health["runtime_name"]]
    if not runtime.is_container:
        return f"install {packages}"
    if runtime.installs_as_root:
        return "run `bpfkit image build torch --push`, which adds it, and use that image"
    definition = shlex.quote(str(asset("images") / "torch" / "apptainer.def"))
    return (
        f"run `apptainer build --ignore-fakeroot-command torch.sif {definition}`, which adds it without "
        "root, and use that image; for another base, change `From:` in a copy of the file"
    )


def _unfit_torch(host: str, found: Libraries, capabilities: Sequence[str]) -> Iterator[Finding]:
    if not (torch := found["torch"]):
        return
    name, architectures = f"torch {torch['version']}", torch["architectures"]
    if not architectures:  # a job in JAX may well have such a torch, for its data loaders
        said = f"{name} is built without CUDA, so it cannot use the GPUs"
        yield Finding(host, _CHECK, "warning", said, "use a build for CUDA, or set `gpus: none`")
    elif unfit := [one for one in capabilities if not has_kernels_for(one, architectures)]:
        said = (
            f"{name} has no kernels for compute capability {', '.join(unfit)}, only {' '.join(architectures)}"
        )
        fix = "use a torch that is built for these GPUs; Blackwell needs one for CUDA 12.8 or later"
        yield Finding(host, _CHECK, "problem", said, fix)


def _summary(found: Libraries, capabilities: Sequence[str]) -> str:
    parts = ["a C compiler", *(["libibverbs"] if found["has_verbs"] else [])]
    if found["torch"]:
        fits = f" with kernels for compute capability {', '.join(capabilities)}" if capabilities else ""
        parts.append(f"torch {found['torch']['version']}{fits}")
    else:
        parts.append("no torch")
    return ", ".join(parts)
