"""Commands that start a host's ranks themselves, and the options that tell them about the cluster."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Mapping, Sequence

from bpfkit.job.launch_spec import LaunchError, Spec

_PROGRAMS = {
    "torchrun": "torchrun",
    "accelerate-launch": "accelerate",
    "deepspeed": "deepspeed",
    "ds": "deepspeed",
    "bpslaunch": "bpslaunch",
    "mpirun": "mpirun",
    "mpiexec": "mpirun",
    "horovodrun": "mpirun",
}
_MODULES = {
    "torch.distributed.run": "torchrun",
    "torch.distributed.launch": "torchrun",
    "accelerate.commands.launch": "accelerate",
    "deepspeed.launcher.runner": "deepspeed",
}
_PYTHON = re.compile(r"python[0-9.]*")
_PYTHON_FLAGS = re.compile(r"-[uBEIOsS]+")

# Programs that run the rest of the command, each with its options that are followed by a name.
_CONDA_OPTIONS = ("-n", "--name", "-p", "--prefix", "--cwd")
_WRAPPERS: dict[str, tuple[str, ...]] = {
    "chrt": (),
    "conda": _CONDA_OPTIONS,
    "env": ("-u", "--unset", "-C", "--chdir"),
    "ionice": (),
    "mamba": _CONDA_OPTIONS,
    "micromamba": _CONDA_OPTIONS,
    "nice": (),
    "nohup": (),
    "numactl": ("-i", "--interleave", "-m", "--membind", "-N", "--cpunodebind", "-C", "--physcpubind"),
    "pixi": ("-e", "--environment", "--manifest-path"),
    "poetry": ("-C", "--directory"),
    "stdbuf": ("-i", "-o", "-e"),
    "taskset": (),
    "time": ("-f", "-o"),
    "timeout": ("-s", "--signal"),
    "uv": ("--with", "--extra", "--group", "--package", "--project", "--directory", "-p", "--python"),
}
# A wrapper's other words: an option, a variable, a number or a list of them, a duration, or `run`.
_WRAPPERS_WORD = re.compile(r"-.*|\w+=.*|[\d.,-]+[smhd]?|0x[\da-fA-F]+|run", re.DOTALL)

_TORCHRUN_SWITCHES = (
    "--standalone",
    "-m",
    "--module",
    "--no-python",
    "--run-path",
    "--use-env",
    "--virtual-local-rank",
)
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[?::1\]?)(:\d+)?")

_ACCELERATE_MODES = ("--cpu", "--tpu", "--multi_gpu", "--config_file", "--use_deepspeed", "--use_fsdp")
_DEEPSPEED_PLACEMENT = ("-H", "--hostfile", "--include", "--exclude", "--num_nodes", "--num_gpus")


def is_python(program: str) -> bool:
    return _PYTHON.fullmatch(os.path.basename(program)) is not None


def recognise(command: Sequence[str]) -> tuple[str | None, int]:
    """Name the launcher that `command` runs, if any, and give the index at which its options begin."""
    for index in range(_end_of_wrappers(command), len(command)):
        word = command[index]
        name = os.path.basename(word)
        following = command[index + 1] if index + 1 < len(command) else ""
        if is_python(word) or _PYTHON_FLAGS.fullmatch(word):
            continue
        if name in _PROGRAMS:
            return _PROGRAMS[name], index + 1
        if (name, following) == ("accelerate", "launch"):
            return "accelerate", index + 2
        if word == "-m" and following in _MODULES:
            return _MODULES[following], index + 2
        break
    return None, 0


def _end_of_wrappers(command: Sequence[str]) -> int:
    """Find where the real command starts in one like `nice -n 5 conda run -n ml torchrun train.py`."""
    named_options: tuple[str, ...] = ()
    index = 0
    while index < len(command):
        word = command[index]
        if word in named_options:
            index += 1
        elif word == "-m":  # as in `uv run -m torch.distributed.run`
            break
        elif os.path.basename(word) in _WRAPPERS:
            named_options = _WRAPPERS[os.path.basename(word)]
        elif not _WRAPPERS_WORD.fullmatch(word):
            break
        index += 1
    return index


def why_hosts_cannot_meet(command: Sequence[str], host_count: int, may_stay_apart: bool) -> str | None:
    """Object to torchrun's options for one machine. With them, hosts train alone or wait until a timeout."""
    launcher, start = recognise(command)
    if launcher != "torchrun" or host_count < 2:
        return None
    given = _torchrun_options(command[start:])
    is_alone = given.get("--nnodes") in ("1", "1:1")
    if is_alone and may_stay_apart:
        return None
    culprits = ["--standalone"] if "--standalone" in given else []
    if is_alone:
        culprits.append(f"--nnodes={given['--nnodes']}")
    for name in ("--rdzv-endpoint", "--master-addr"):
        if _LOOPBACK.fullmatch(given.get(name, "")):
            culprits.append(f"{name}={given[name]}")
    if not culprits:
        return None
    return (
        f"with `{' '.join(culprits)}`, torchrun keeps to one machine, so the {host_count} hosts would never "
        "meet. Leave that out: bpfkit tells torchrun about the cluster"
    )


def _torchrun_options(words: Sequence[str]) -> dict[str, str]:
    """Read torchrun's own options, which end at the script."""
    options = {}
    rest = iter(words)
    for word in rest:
        if word == "--" or not word.startswith("-"):
            break
        name, equals, value = word.partition("=")
        name = name.replace("_", "-")
        options[name] = value if equals or name in _TORCHRUN_SWITCHES else next(rest, "")
    return options


def complete(spec: Spec, environ: Mapping[str, str]) -> tuple[list[str], dict[Path, str]]:
    """Add the cluster's options to a launcher's command. Returns it, and the files that they name.

    They go ahead of the user's own options, so that those win.
    """
    if objection := why_hosts_cannot_meet(spec.command, len(spec.hosts), may_stay_apart=True):
        raise LaunchError(objection)
    launcher, start = recognise(spec.command)
    given = {word.partition("=")[0] for word in spec.command[start:]}
    options: list[str] = []
    files: dict[Path, str] = {}
    if launcher == "accelerate":
        options = _accelerate(spec, given)
    elif launcher == "deepspeed":
        options, files = _deepspeed(spec, environ, given)
    return [*spec.command[:start], *options, *spec.command[start:]], files


def _accelerate(spec: Spec, given: set[str]) -> list[str]:
    options = [
        f"--num_machines={len(spec.hosts)}",
        f"--machine_rank={spec.host_index}",
        # It only divides this by the machines, so this also works where hosts differ in size.
        f"--num_processes={spec.host.nproc * len(spec.hosts)}",
        f"--main_process_ip={spec.master_address}",
        f"--main_process_port={spec.port}",
        "--rdzv_backend=static",
        "--same_network",
    ]
    if spec.world_size > 1 and given.isdisjoint(_ACCELERATE_MODES):
        options.append("--multi_gpu")  # its name for "one process per rank", on CPUs too
    return options


def _deepspeed(spec: Spec, environ: Mapping[str, str], given: set[str]) -> tuple[list[str], dict[Path, str]]:
    options = [f"--master_addr={spec.master_address}", f"--master_port={spec.port}"]
    if len(spec.hosts) == 1:
        return options, {}
    options += ["--no_ssh", f"--node_rank={spec.host_index}"]
    if not given.isdisjoint(_DEEPSPEED_PLACEMENT):
        return options, {}
    # DeepSpeed overwrites CUDA_VISIBLE_DEVICES with slot numbers. Only a container renumbers its GPUs.
    renumbered = "CUDA_VISIBLE_DEVICES" not in environ
    slots = {
        host.name: range(host.nproc) if renumbered or not host.gpus else host.gpus[: host.nproc]
        for host in spec.hosts
    }
    hostfile = spec.control / "deepspeed" / "hostfile"
    include = "@".join(f"{name}:{','.join(map(str, numbers))}" for name, numbers in slots.items())
    lines = "".join(f"{name} slots={max(numbers) + 1}\n" for name, numbers in slots.items())
    return [*options, f"--hostfile={hostfile}", f"--include={include}"], {hostfile: lines}
