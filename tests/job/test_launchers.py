"""Other launchers, for real, across two loopback hosts."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from bpfkit.job.launcher.children import read_ps


def test_a_bare_torchrun_spans_hosts_of_different_sizes(start):
    hosts = start(nproc=(2, 1), command=["torchrun", "-m", "bpfkit.job.workloads.allreduce"])
    for host, log, rank in (hosts[0], 0, 0), (hosts[0], 0, 1), (hosts[1], 2, 2):
        assert f"rank {rank} of 3: all-reduce correct" in host.ends().text(f"rank{log}.log")
        assert host.json(f"rank{rank}.info.json")["world_size"] == 3


def test_an_unchanged_trainer_script_under_a_bare_accelerate_launch(start):
    script = """
        import torch
        from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

        model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=16, n_layer=1, n_head=2))
        passes = []
        model.register_forward_hook(lambda *_: passes.append(1))
        data = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (512, 8))]
        arguments = TrainingArguments(
            "saved", per_device_train_batch_size=4, gradient_accumulation_steps=3, report_to=[]
        )
        try:
            Trainer(model=model, args=arguments, train_dataset=data).train()
        finally:
            print("forward passes:", len(passes))
    """
    command = ["accelerate", "launch", "train.py"]
    hosts = start(script, (1, 1), command=command, steps=7, profiler="torch", env={"HF_HUB_OFFLINE": "1"})

    for rank, host in enumerate(hosts):
        assert "forward passes: 21" in host.ends().text(f"rank{rank}.log")
        assert [step["samples"] for step in host.steps(f"rank{rank}")][1:] == [12] * 6
        names = {event["name"] for event in host.json(f"rank{rank}.pt.trace.json")["traceEvents"]}
        assert {"ProfilerStep#6", "ProfilerStep#7", "gloo:all_reduce"} <= names


@pytest.fixture
def mpi(tmp_path):
    if sys.platform != "linux" or not (shutil.which("mpirun") and os.path.exists("/usr/sbin/sshd")):
        pytest.skip("needs Linux, Open MPI and sshd")
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    return {
        "launch": "mpi",
        "addresses": ["127.0.0.1", "127.0.0.2"],  # mpirun takes the second for another machine
        "mpi_key": {"private": key.read_text(), "public": key.with_suffix(".pub").read_text()},
    }


def test_a_bare_mpirun_reaches_the_other_host_with_that_hosts_environment(start, mpi, tmp_path):
    script = """
        import ctypes, json, os, bpfkit
        mpi = ctypes.CDLL("libmpi.so.40", ctypes.RTLD_GLOBAL)
        named = lambda name: ctypes.byref(ctypes.c_char.in_dll(mpi, "ompi_mpi_" + name))
        mpi.MPI_Init(None, None)
        mine, total = ctypes.c_int(int(os.environ["RANK"]) + 1), ctypes.c_int()
        handles = map(named, ["int", "op_sum", "comm_world"])
        mpi.MPI_Allreduce(ctypes.byref(mine), ctypes.byref(total), 1, *handles)
        mpi.MPI_Finalize()
        with open(os.path.expandvars("$BPFKIT_OUT/seen$RANK.json"), "w") as seen:
            json.dump([total.value, os.environ["ODD"], os.getcwd(), sorted(os.sched_getaffinity(0))], seen)
        for _ in bpfkit.steps(range(2)):
            pass
    """
    odd, core = "it's $HOME\n`id`", max(os.sched_getaffinity(0))
    command = ["mpirun", "python", "train.py"]
    hosts = start(script, (1, 2), command=command, env={"ODD": odd}, numa_cpus=[[core]] * 2, **mpi)

    for host, rank in (hosts[0], 0), (hosts[1], 1), (hosts[1], 2):
        assert host.ends().json(f"seen{rank}.json") == [6, odd, str(tmp_path), [core]]
        assert len(host.steps(f"rank{rank}")) == 2
        assert not (host.control / "mpi").exists()


def test_an_mpi_job_starts_again_on_all_hosts(start, mpi):
    rank = "echo rank $OMPI_COMM_WORLD_RANK life $BPFKIT_RESTARTS; [ $BPFKIT_RESTARTS = 1 ]"
    first, second = start(nproc=(1, 1), command=["mpirun", "sh", "-c", rank], restart="job", **mpi)

    second.ends()
    assert {"rank 0 life 1", "rank 1 life 1"} <= set(first.ends().text("rank0.log").splitlines())


def test_the_other_hosts_end_when_the_first_fails(start, mpi):
    first, second = start(nproc=(1, 1), command=["no-such-mpirun"], **mpi)
    assert "no-such-mpirun: command not found" in first.ends(127, "failed").text("rank0.log")
    second.ends()


def test_the_jobs_sshd_admits_the_runs_key_and_no_other(start, mpi, tmp_path):
    first, second = start(nproc=(1, 1), command=["sh", "-c", "ssh host1 echo in; exec sleep 600"], **mpi)
    first.wait_for("rank0.log", "in\n")
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "other"], check=True)
    config = (first.control / "mpi/ssh_config").read_text()
    (tmp_path / "config").write_text(config.replace(f"{first.control}/mpi/key", f"{tmp_path}/other"))
    refused = subprocess.run(
        ["ssh", "-F", tmp_path / "config", "host1", "true"], capture_output=True, text=True
    )
    assert "Permission denied (publickey)" in refused.stderr

    groups = set(json.loads((second.control / "groups.json").read_text()))
    first.close()
    second.ends()
    assert groups and groups.isdisjoint(row.group for row in read_ps())
