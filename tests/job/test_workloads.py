import gzip
import json
import os
import re
import subprocess
import sys

TRAIN = ["python", "-m", "bpfkit.job.workloads.train"]


def losses(log):
    return [float(loss) for loss in re.findall(r"loss ([0-9.]+)", log)]


def test_the_sample_job_trains_on_two_hosts_and_leaves_its_traces(start):
    command = [*TRAIN, "--slow-rank=1", "--slow-ms=20"]
    hosts = start(nproc=(1, 1), command=command, steps=20, profiler="torch")

    for rank, host in enumerate(hosts):
        host.ends()
        log, steps = host.text(f"rank{rank}.log"), host.steps(f"rank{rank}")
        assert losses(log)[-1] < 0.9 * losses(log)[0]
        assert [step["step"] for step in steps] == list(range(1, 21))
        assert [step["phase"] for step in steps] == ["warmup"] * 2 + ["measured"] * 15 + ["profiled"] * 3
        assert {step["samples"] for step in steps} == {192}
        assert sum(step["ms"] for step in steps[2:17]) > 14 * 20
        info = host.json(f"rank{rank}.info.json")
        assert (info["backend"], info["world_size"]) == ("gloo", 2)
        assert info["versions"]["torch"]

        trace = host.json(f"rank{rank}.pt.trace.json")
        names = [event["name"] for event in trace["traceEvents"]]
        assert sorted(name for name in names if "Step#" in name) == ["ProfilerStep#19", "ProfilerStep#20"]
        assert ("slowed on purpose" in names) == (rank == 1)
        assert trace["distributedInfo"]["rank"] == rank
        reduced = [
            e["args"]["Input Dims"][0][0] for e in trace["traceEvents"] if e["name"] == "gloo:all_reduce"
        ]
        assert 4 * sum(reduced) == 2 * int(re.search(r"(\d+) bytes of gradients", log)[1])
        assert not list(host.out.glob(".*"))
    assert len({re.search(r"weights after step 20: (\w+)", host.logs())[1] for host in hosts}) == 1


def test_the_sample_job_also_runs_as_a_plain_process():
    options = ["--model=transformer", "--width=32", "--layers=1", "--steps=30"]
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}  # On a busy machine, threads spin for each other.
    log = subprocess.check_output([sys.executable, *TRAIN[1:], *options], env=one_thread, text=True)
    assert losses(log)[-1] < 0.5 * losses(log)[0]


def test_a_missing_framework_is_named(start):
    host = start(command=["python", "-S", *TRAIN[1:]]).ends(1, "failed")
    assert "needs torch" in host.text("rank0.log")
    assert "Traceback" not in host.text("rank0.log")


def test_jax_ranks_join_train_and_are_profiled(start):
    command = ["python", "-m", "bpfkit.job.workloads.train_jax", "--width=64"]
    hosts = start(nproc=(1, 1), command=command, steps=30, profiler="jax", env={"JAX_PLATFORMS": "cpu"})

    for rank, host in enumerate(hosts):
        log = host.ends().text(f"rank{rank}.log")
        assert f"rank {rank} of 2: all-reduce correct" in log
        assert losses(log)[-1] < 0.9 * losses(log)[0]
        assert len(host.steps(f"rank{rank}")) == 30
        assert host.json(f"rank{rank}.info.json")["versions"]["jax"]
        events = json.loads(gzip.decompress((host.out / f"rank{rank}.jax.trace.json.gz").read_bytes()))
        marks = [event.get("args", {}).get("step_num") for event in events["traceEvents"]]
        assert {int(mark) for mark in marks if mark} == {29, 30}
