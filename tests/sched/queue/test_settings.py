"""No setting of a job is dropped on its way through the queue."""

import json
from pathlib import Path

import pytest
import yaml

from bpfkit.cli.run import run
from bpfkit.config.project import KEYS

NOT_OF_A_JOB = {"format", "hosts", "limit", "connection", "runs", "sweep", "figures"}
# A value that is not the default, and how the record's `job` has it. The last two are elsewhere in it.
CARRIED = {
    "name": ("every-key", {"name": "every-key"}),
    "command": ("python job.py", {"command": ["python", "job.py"]}),
    "background": ("sleep 600", {"background": ["sleep", "600"]}),
    "runtime": ("process", {"runtime": "process"}),
    "image": ("mine:1", {"image": "mine:1"}),
    "mounts": (["/tmp:/tmp:ro"], {"mounts": [{"source": "/tmp", "target": "/tmp", "read_only": True}]}),
    "env": ({"NCCL_ALGO": "Ring"}, {"env": {"NCCL_ALGO": "Ring"}}),
    "install": ({"shell": ["true"]}, {"install": {"pip": [], "requirements": None, "shell": ["true"]}}),
    "launch": ("per-host", {"launch": "per-host"}),
    "servers": (2, {"servers": 2}),
    "shm_size": ("1G", {"shm_bytes": 1 << 30}),
    "backend": ("gloo", {"backend": "gloo"}),
    "profile": ("byteps", {"profile": "byteps"}),
    "profile_steps": (2, {"profile_steps": 2}),
    "steps": (50, {"steps": 50}),
    "timeout": ("1h", {"timeout_s": 3600}),
    "metrics": ({"loss": "loss (.+)"}, {"metrics": {"loss": "loss (.+)"}}),
    "until": ("loss <= 2", {"until": {"metric": "loss", "relation": "<=", "bound": 2}}),
    "warmup": (1, {"warmup": 1}),
    "batch_size": (4, {"batch_size": 4}),
    "global_batch_size": (8, {"global_batch_size": 8}),
    "tokens_per_sample": (64, {"tokens_per_sample": 64}),
    "separate_groups": (True, {"separate_groups": True}),
    "shared_cores": (True, {"shared_cores": True}),
    "collect": ({"exclude": ["*.pt"]}, {"collect": {"include": [], "exclude": ["*.pt"]}}),
    "limiter": ("ip", {"limiter": "ip"}),
    "workdir": ("code", {}),
    "interface": ("lo", {}),
}
SITES = {"east": "localhost", "west": "node2"}
REFUSED = {
    "runtime": "docker",
    "image": "mine:1",
    "nproc": 2,
    "gpus": "0-1",
    "cpus": 1,
    "memory": "1G",
    "port": 29555,
    "before": "tasks.yml",
    "after": "tasks.yml",
    "bandwidth": 10,
    "latency": "20ms",
    "jitter": "2ms",
    "loss": "1%",
    "gpu_clock": 900,
    "gpu_power": 250,
    "sites": SITES,
    "between": [{"sites": ["east", "west"], "bandwidth": 1}],
    "events": ["5s kill localhost"],
    "bandwidth_trace": "trace.csv",
    "fail_every": "1m",
    "fail_seed": 7,
    "restart": "job",
    "checkpoint_every": 50,
    "spare_ports": [29510],
    "roles": {"server": {"command": "sleep 600"}},
}
# Its loss is 100 less its step. With a hook, it goes on from the step at which it was preempted.
LEARNER = """
import time
import bpfkit

for step in bpfkit.steps(range(1, 100_000), checkpoint=lambda folder: None):
    time.sleep(0.05)
    bpfkit.log(loss=100 - step)
"""


def record_of(run):
    return json.loads(Path(run["path"], "run.json").read_text())


def test_every_key_is_in_the_runs_record_or_is_refused(serve):
    assert set(KEYS) == CARRIED.keys() | REFUSED.keys() | NOT_OF_A_JOB
    queue = serve("--slots", 1)
    project = queue.workspace
    project.write("tasks.yml", "[]")
    project.write("trace.csv", "time_s,rate_mbit\n0,100\n5,50\n")
    project.write("code/job.py", "print('loss 3')")

    for key, value in REFUSED.items():
        needed = {"sites": SITES} if key == "between" else {}
        project.write("bpfkit.yml", yaml.safe_dump({key: value, **needed}))
        refusal = project.in_process("queue", "submit", "--dir", queue.folder, "--", "true")
        assert (refusal.returncode, f" {key}: " in refusal.stderr) == (2, True), refusal.stderr
    assert queue.client.ask("ls")["jobs"] == []

    project.write("bpfkit.yml", yaml.safe_dump({key: value for key, (value, _) in CARRIED.items()}))
    record = record_of(queue.until(queue.submit(), "finished")["runs"][0])
    expected = {field: value for _, fields in CARRIED.values() for field, value in fields.items()}
    assert {field: record["job"][field] for field in expected} == expected
    assert record["code"]["folder"] == str(project.folder / "code")
    assert record["hosts"][0]["interface"] == "lo"


def test_a_flag_of_run_is_one_of_submit_unless_its_key_is_refused(here):
    offered = here.in_process("queue", "submit", "--help").stdout.split()
    for option in run.params:
        if option.name in {*CARRIED, *REFUSED} - {"command", "gpus"}:  # its --gpus is a count
            assert (max(option.opts, key=len) in offered) == (option.name in CARRIED), option.name
    assert here.in_process("queue", "submit", "--bandwidth", 10, "--", "true").returncode == 2


def preempt_once(queue, job_id):
    queue.until_stepping(job_id)
    queue.client.ask("drain", hosts=["localhost"], now=True)
    queue.until(job_id, "waiting")
    queue.client.ask("join", hosts=["localhost"])


def test_the_time_limit_counts_all_of_a_jobs_runs(serve):
    queue = serve("--slots", 2)
    queue.workspace.write("job.py", LEARNER)
    job_id = queue.submit("--timeout", "8s", "--", "python", "job.py")
    preempt_once(queue, job_id)
    trying = queue.submit("--timeout", "3s", "--until", "loss<=-1e6", "--", "python", "job.py")

    job = queue.until(job_id, "failed")
    first, second = (record_of(run)["job"]["timeout_s"] for run in job["runs"])
    assert second < first == 8 <= job["run_s"]
    assert (job["exit_code"], job["detail"]) == (143, "it has used up its time limit")
    job = queue.until(trying, "finished")
    assert (len(job["runs"]), job["exit_code"], job["valid"]) == (1, 0, True)
    assert "was not reached" in job["detail"]


@pytest.mark.parametrize("has_hook", [True, False])
def test_a_resumed_job_ends_at_its_target_and_has_no_time_to_it(serve, has_hook):
    by_itself = """
        import os, pathlib, time
        import bpfkit

        state = pathlib.Path(os.environ["BPFKIT_CHECKPOINT"], "step")
        for step in bpfkit.steps(range(int(state.read_text()) if state.exists() else 1, 100_000)):
            state.with_name("draft").write_text(str(step))
            state.with_name("draft").replace(state)
            time.sleep(0.05)
            bpfkit.log(loss=100 - step)
    """
    queue = serve("--slots", 1)
    queue.workspace.write("job.py", LEARNER if has_hook else by_itself)
    job_id = queue.submit("--until", "loss<=20", "--restartable", "--", "python", "job.py")
    preempt_once(queue, job_id)
    job = queue.until(job_id, "finished")
    assert [run["ending"] for run in job["runs"]] == ["preempted", "finished"]
    result = record_of(job["runs"][1])["result"]
    assert (result["target"], result["time_to_target_s"]) == ("reached", None)
    assert "time_to_target_s" in result["withheld"]
