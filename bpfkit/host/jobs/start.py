"""Starts this host's share of a job. It ends by itself unless all hosts have started and it is confirmed."""

from __future__ import annotations

import hashlib
import os
import time
from functools import partial
from typing import TYPE_CHECKING

from bpfkit.common.files import make_folder, write_file, write_json
from bpfkit.errors import Problem
from bpfkit.host import numa, slurm_step, topology
from bpfkit.host.conditions.changes import entries_for
from bpfkit.host.conditions.info import conditions_in_force, summaries
from bpfkit.host.conditions.kinds.pace import pacing_of
from bpfkit.host.jobs import assignment, checkpoint, data_path, install, monitor, trees
from bpfkit.host.jobs.folders import RunFolder, store_path
from bpfkit.host.jobs.spec import job_on
from bpfkit.host.runtimes import RUNTIMES, Launch
from bpfkit.host.timeline.cues import cues_of
from bpfkit.host.timing import grace_s, refuse_if_late

if TYPE_CHECKING:
    from bpfkit.protocol.hosts import HostSettings, Outcome
    from bpfkit.protocol.jobs import JobRequest, LaunchDocument, PacingSpec, RunRequest, Started, StartReply


def start_job(host: HostSettings, request: JobRequest) -> StartReply:
    launch, checked = launch_of(host, request), topology.own_probe(host, request["peers"])
    folder, runtime = launch.folder, RUNTIMES[launch.job.runtime]
    own_conditions = entries_for(
        host,
        {"run": request["run"], "conditions": request["conditions"], "peers": request["peers"]},
        needing_root=False,
    )
    document = launch_document(launch, checked["name"], pacing_of(own_conditions))
    share, command = document["hosts"][document["host_index"]], runtime.command(launch)
    reply: StartReply = {"changed": True, "commands": [str(command)], "share": share, "started": None}
    if request.get("dry_run"):
        return {**reply, "conditions": summaries(own_conditions)}

    folder.make()
    with folder.locked():
        if before := folder.started():
            return {**reply, "changed": False, "started": without_variables(before)}
        if os.path.exists(folder.cancelled_file):
            raise Problem("the start was refused: the run had been stopped before it arrived")
        refuse_if_late(host, request["sent"])
        lay_out_files(launch, request["library"])
        _write_instructions(folder, document)
        if document["slurm_job"]:
            slurm_step.prepare_for_job(f"{folder.control}/step")
        sampler = monitor.Sampler(
            folder, share, checked["gpus"], document["hosts"], own_conditions, launch.job.spare_ports
        )
        sampler.take_first({**(checked["job"]["nccl_variables"] if checked["job"] else {}), **launch.env})
        try:
            launched = runtime.start(launch, command)
        except BaseException:
            os.unlink(folder.launch_file)  # it holds the command, and no monitor will clear it
            raise
        started: Started = {
            "format": 1,
            **share,
            **launched,
            "hostname": checked["hostname"],
            "user": checked["user"],
            "runtime": runtime.name,
            "gpu_details": checked["gpus"],
            "port": document["port"],
            "out": folder.out,
            "time": time.time(),
            "stop_grace_s": launch.job.stop_grace_s,
            "network_variables": data_path.only_nccl(launch.env),
            "sockets_only": assignment.needs_sockets(launch.job, launch.peers),
            "uses_install": launch.installed is not None,
            "monitor": None,
        }
        write_json(folder.started_file, started)
        if document["slurm_job"]:
            slurm_step.pass_on_termination(started["process"], partial(runtime.send_signal, started))
        write_json(folder.started_file, {**started, "monitor": monitor.start(sampler, started)})
    return {**reply, "started": without_variables(started)}


def confirm_job(host: HostSettings, request: RunRequest) -> Outcome:
    """Tell the launcher that all hosts have started, so that it stays."""
    folder = RunFolder(host, request["run"])
    write_file(f"{folder.control}/confirmed", "")
    started = folder.started()
    if not started or time.time() > started["time"] + grace_s(host):
        raise Problem(
            f"the other hosts took over {grace_s(host):g} s longer to start", "raise bpfkit_grace_s"
        )
    return {"changed": False}


def without_variables(started: Started) -> Started:
    """Copy a start for the controller. The job's variables may hold secrets, and stay here."""
    return {**started, "env": {}}


def launch_of(host: HostSettings, request: JobRequest) -> Launch:
    job, peers = job_on(host, request["job"]), request["peers"]
    checked = topology.own_probe(host, peers)
    gpus = [gpu["index"] for gpu in checked["gpus"]]
    adapters = [adapter for held in conditions_in_force() for adapter in held.get("adapters", [])]
    if not adapters and assignment.needs_data_adapters(job, peers):
        adapters = data_path.data_adapters(host, peers)
    env = assignment.environment(job, peers, gpus, adapters, in_container=RUNTIMES[job.runtime].is_container)
    env.update(BPFKIT_RUN=request["run"], BPF_INSTALL="1" if request["install"] else "0")
    version = hashlib.sha256(repr(request["library"]).encode()).hexdigest()[:16]
    return Launch(
        job=job,
        folder=RunFolder(host, request["run"]),
        library=f"{store_path(host)}/lib/{version}",
        env=env,
        gpus=gpus,
        image=checked["image"],
        installed=install.installed(host, job),
        peers=peers,
    )


def launch_document(launch: Launch, host_name: str, pacing: PacingSpec | None = None) -> LaunchDocument:
    job, folder, peers = launch.job, launch.folder, launch.peers
    index = [peer["name"] for peer in peers].index(host_name)
    shares = assignment.roster(peers)
    port, spare_ports = assignment.ports(job.port, peers)
    slurm = folder.host.get("slurm")
    # Of a part of a host's cores, hardly any may be near a GPU.
    has_some_cores = slurm and peers[index]["cores"] < (os.cpu_count() or 1)
    bound = [] if job.env.get("BPFKIT_BIND") == "0" or has_some_cores else peers[index]["gpus"]
    near = [numa.near_cpus(gpu["bus_id"]) for gpu in bound] or [None]
    return {
        **job.for_launcher,
        "format": 1,
        "run": folder.run,
        "out": folder.out,
        "control": folder.control,
        "profiler": job.profiler,
        "manual": job.manual,
        "stop_grace_s": job.stop_grace_s,
        "hosts": shares,
        "host_index": index,
        "port": port,
        "spare_ports": spare_ports,
        "role_ports": assignment.role_ports(job, peers, [port, *spare_ports]),
        "mpi_key": peers[0]["mpi_key"],
        "channel_secret": peers[0]["channel_secret"],
        "numa_cpus": [near[rank % len(near)] for rank in range(peers[index]["nproc"])],
        "confirm_within_s": grace_s(folder.host),
        "lease": {"seconds": job.lease_s, "checkpoint_dir": folder.checkpoint} if job.lease_s else None,
        "pacing": pacing,
        "cues": cues_of(job.timeline, [share["name"] for share in shares if share["ranks"]]),
        "slurm_job": slurm["job"] if slurm else None,
    }


def lay_out_files(launch: Launch, library: dict[str, str]) -> None:
    """Put bpfkit's library, the job's code and its checkpoint in their places."""
    folder = launch.folder
    for name, source in library.items():
        path = f"{launch.library}/{name}"
        if not os.path.exists(path):
            make_folder(os.path.dirname(path))
            write_file(path, source, 0o644)
    make_folder(folder.out)
    make_folder(folder.control)
    trees.copy_out(folder.host, launch.job.tree or {}, folder.work)
    checkpoint.restore(folder, launch.job.resumes_from or {})


def _write_instructions(folder: RunFolder, document: LaunchDocument) -> None:
    write_file(folder.laid_out_file, "")
    if document["lease"]:
        write_file(f"{folder.control}/lease", "")
    write_json(folder.launch_file, document)
