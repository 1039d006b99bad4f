"""Starts this host's share of a job. It ends by itself unless all hosts have started and it is confirmed."""

from __future__ import annotations

import hashlib
import os
import time

from bpfkit.host import nvidia, queue_ops, topology
from bpfkit.host.base import Json, Problem, write_file, write_json
from bpfkit.host.conditions.ledger import conditions_in_force
from bpfkit.host.jobs import assignment, data_path, monitor, runtimes, trees
from bpfkit.host.jobs.folders import RunFolder, store, store_path
from bpfkit.host.jobs.spec import job_of
from bpfkit.host.timing import grace_s, refuse_if_late


def start_job(request: Json) -> Json:
    job, folder, checked = job_of(request), RunFolder(request), topology.own_probe(request)
    document = _instructions(request, job, folder, checked)
    place = document["hosts"][document["host_index"]]
    launch = launch_of(request, job, folder, place["gpus"])
    runtime = (
        runtimes.Container(launch, checked["image"])
        if job["runtime"] == "docker"
        else runtimes.Process(launch)
    )
    reply = {"changed": True, "commands": [str(runtime.command)]}
    if request.get("dry_run"):
        return {**reply, **place}

    store(request, os.path.relpath(folder.path, store_path(request)))
    with folder.locked():
        if folder.started():
            return {**folder.started(), "changed": False}
        if os.path.exists(folder.cancelled_file):
            raise Problem("the start was refused: the run had been stopped before it arrived")
        refuse_if_late(request)
        _lay_out(launch, document)
        sampler = monitor.Sampler(folder, checked["gpus"])
        sampler.sample()
        started = {
            "format": 1,
            **place,
            **{key: checked[key] for key in ("hostname", "user", "runtime")},
            **runtime.start(),
            "gpu_details": checked["gpus"],
            "port": document["port"],
            "out": folder.out,
            "time": time.time(),
            "stop_grace_s": job["stop_grace_s"],
            "network_variables": {
                name: value for name, value in launch.env.items() if name.startswith("NCCL_")
            },
            "env": runtime.env if job["runtime"] == "process" else {},
        }
        write_json(folder.started_file, started)
        write_json(folder.started_file, {**started, "monitor": monitor.start(sampler, started)})
    return {**reply, **started, "env": None}


def confirm_job(request: Json) -> Json:
    folder = RunFolder(request)
    write_file(f"{folder.control}/confirmed", "")
    if time.time() > folder.started()["time"] + grace_s(request):
        raise Problem(
            f"the other hosts took over {grace_s(request):g} s longer to start; raise bpfkit_grace_s"
        )
    return {"changed": False}


def launch_of(request: Json, job: Json, folder: RunFolder, gpus: list[int]) -> runtimes.Launch:
    pinned = data_path.data_adapters(request) if job["data_adapters_only"] else []
    env = assignment.environment(job, request["peers"], gpus, conditions_in_force(), pinned)
    env.update(BPFKIT_RUN=folder.run, BPF_INSTALL=str(int(bool(request.get("install")))))
    version = hashlib.sha256(repr(request["library"]).encode()).hexdigest()[:16]
    return runtimes.Launch(request, job, folder, f"{store_path(request)}/lib/{version}", env, gpus)


def _instructions(request: Json, job: Json, folder: RunFolder, checked: Json) -> Json:
    near = [nvidia.near_cpus(gpu) for gpu in checked["gpus"]] or [None]
    lease = {"seconds": job["lease_s"], "checkpoint_dir": folder.checkpoint} if job["lease_s"] else None
    return {
        **assignment.launch_document(job, request["peers"], checked["name"]),
        "run": folder.run,
        "out": folder.out,
        "control": folder.control,
        "numa_cpus": [near[rank % len(near)] for rank in range(checked["nproc"])],
        "confirm_within_s": grace_s(request),
        "lease": lease,
    }


def lay_out_files(launch: runtimes.Launch) -> None:
    request, folder = launch.request, launch.folder
    for name, source in request["library"].items():
        if not os.path.exists(f"{launch.library}/{name}"):
            os.makedirs(os.path.dirname(f"{launch.library}/{name}"), exist_ok=True)
            write_file(f"{launch.library}/{name}", source, 0o644)
    for path in (folder.out, folder.control):
        os.makedirs(path, exist_ok=True)
    trees.copy_out(request, launch.job["tree"] or {}, folder.work)
    trees.copy_out(request, launch.job["checkpoint"] or {}, folder.checkpoint)


def _lay_out(launch: runtimes.Launch, document: Json) -> None:
    lay_out_files(launch)
    folder = launch.folder
    write_file(folder.laid_out_file, "")
    if document["lease"]:
        queue_ops.stamp_checkpoint(folder)
        write_file(f"{folder.control}/lease", "")
    write_json(f"{folder.control}/launch.json", document)
