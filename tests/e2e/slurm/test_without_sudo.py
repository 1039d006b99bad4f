"""A user with no sudo, no Docker and no SSH to the compute hosts."""

import csv
import shlex

import pytest

from tests.harness import eventually
from tests.harness.failing import SAVING_JOB

pytestmark = pytest.mark.full

JOB = "--image /opt/lab/bpfkit-lab.sif --profile torch --steps 20 -- python train.py"
GRADIENT_BITS = 32 * (500 * 500 + 500)


def assert_valid_and_predictable(student, job):
    (record,) = student.records()
    assert (record["slurm_job"], record["result"]["reasons"]) == (job, [])
    assert [(host["runtime"], host["ranks"]) for host in record["hosts"]] == [
        ("apptainer", [0]),
        ("apptainer", [1]),
    ]
    assert record["result"]["exposed_comm_ms"] is not None
    (point,) = student.json("bpfkit predict --json --bandwidth 10mbit")["points"]
    assert point["step_ms"] == pytest.approx(50 + 1000 * GRADIENT_BITS / 10**7, rel=0.1)


def test_a_run_under_salloc_is_valid_and_can_be_predicted_from(student):
    result = student.json(f"salloc --nodes 2 bpfkit run --json {JOB}")
    assert_valid_and_predictable(student, result["slurm_job"])
    trace = next(student.folder.glob("runs/2*/hosts/*/rank0.pt.trace.json"))
    assert trace.stat().st_nlink == 2, "it was linked from the shared store, and did not go through srun"
    assert student.hosts.everywhere("ls /var/tmp") == [""] * 4
    assert "step 18" in student.run("bpfkit logs --rank 1").stdout  # the allocation has ended


def test_a_submitted_run_keeps_the_code_and_settings_that_it_was_submitted_with(student):
    student.write("bpfkit.yml", "name: first\nhosts: [elsewhere]\n")
    submitted = student.json(f"bpfkit run --json --sbatch '--nodes 2 --hold' {JOB}")
    student.write("train.py", "raise SystemExit('edited')")
    student.write("bpfkit.yml", "name: second\n")
    status = student.json("bpfkit status --json")
    assert (status["slurm_state"], status["slurm_reason"]) == ("PENDING", "JobHeldUser")
    logs = student.run(f"scontrol release {submitted['slurm_job']}; bpfkit logs -f --rank 0").stdout
    assert "step 18" in logs
    waited = student.json("bpfkit wait --json first")
    assert (waited["run"], waited["valid"]) == (submitted["run"], True)
    assert_valid_and_predictable(student, submitted["slurm_job"])
    assert not list(student.folder.glob("runs/.slurm/submitted/*/copies"))


def points_of(student):
    with (student.folder / "runs/s/results.csv").open() as table:
        return sorted((row["env:X"], row["valid"]) for row in csv.DictReader(table))


def test_a_sweep_that_is_preempted_goes_on_on_other_hosts(student):
    sweep = "--name s --var X=1,2,3,4 --steps 60 -- python train.py"
    job = student.json(f"bpfkit sweep --json --sbatch '--nodes 2' {sweep}")["slurm_job"]
    eventually(lambda: len(student.records("s/*")) == 3)
    student.wait_until_it_trains()
    student.run(
        "sbatch --partition urgent --nodelist node2 --exclusive --output /dev/null --wrap 'sleep 600'"
    )
    student.run("bpfkit wait")
    assert points_of(student) == [(value, "true") for value in "1234"]
    runs = [
        ([host["name"] for host in run["hosts"]], run["result"]["state"]) for run in student.records("s/*")
    ]
    before, after = ["node2", "node3"], ["node3", "node4"]
    assert runs == [(before, "finished")] * 2 + [(before, "cancelled")] + [(after, "finished")] * 2
    assert {record["slurm_job"] for record in student.records("s/*")} == {job}


def test_a_sweep_that_meets_its_time_limit_is_requeued(student):
    sweep = "--name s --var X=1,2,3 -- sleep 19"
    job = student.json(f"bpfkit sweep --json --sbatch '--nodes 2 --time 1' {sweep}")["slurm_job"]
    student.run("bpfkit wait", timeout=200)
    assert points_of(student) == [(value, "true") for value in "123"]
    assert "Restarts=1" in student.run(f"scontrol show job {job}").stdout


@pytest.mark.parametrize("way", ["salloc --nodes 2 bpfkit sweep", "bpfkit sweep --sbatch '--nodes 2'"])
def test_conditions_are_refused_with_the_prediction_that_answers_them(student, way):
    refused = student.run(f"{way} --bandwidth 100mbit,2.5,unlimited --latency 20ms -- touch ran", check=False)
    assert refused.returncode == 2
    assert "  bpfkit predict --bandwidth 100mbit,2.5gbit,unlimited --latency 20ms\n" in refused.stderr
    assert not (student.folder / "runs").exists()


def test_a_batch_job_sweeps_three_rates_in_apptainer_by_pacing(student):
    job = "--image /opt/lab/bpfkit-lab.sif --shared-cores --warmup 3 --steps 15 -- python train.py"
    sweep = f"--name s --repeats 1 --bandwidth 20mbit,40mbit,80mbit {job}"
    student.run(f"bpfkit sweep --sbatch '--nodes 2' {sweep}")
    student.run("bpfkit wait")
    with (student.folder / "runs/s/results.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert [(row["limiter"], row["valid"], row["reason"]) for row in rows] == [("pace", "true", "")] * 3
    for row in rows:
        wire_ms = 1000 * GRADIENT_BITS / float(row["bandwidth_bps"])
        assert 50 + wire_ms < float(row["mean_step_ms"]) < 2.5 * (50 + wire_ms)
    assert {host["runtime"] for record in student.records("s/*") for host in record["hosts"]} == {"apptainer"}
    student.run("bpfkit report s")
    assert "own TCP sockets (SO_MAX_PACING_RATE)" in (student.folder / "runs/s/report.html").read_text()
    assert not student.leftovers()


def test_slurms_refusal_is_shown_as_it_is(student):
    said = student.run("sbatch --partition nope --wrap true", check=False).stderr
    refused = student.run("bpfkit run --sbatch '--partition nope'", check=False)
    assert said in refused.stderr and refused.returncode == 2
    assert not list(student.folder.glob("runs/.slurm/submitted/*"))


def test_a_command_that_starts_with_srun_is_refused(student):
    assert "leave srun out" in student.run("salloc bpfkit run -- srun python train.py", check=False).stderr


def test_stop_cancels_a_job_that_waits(student):
    job = student.json("bpfkit run --json --sbatch '--nodes 2 --hold'")["slurm_job"]
    assert student.json("bpfkit ls --json")["submitted"][0]["slurm_job"] == job
    student.run("bpfkit stop")
    assert "JobState=CANCELLED" in student.run(f"scontrol show job {job}").stdout


@pytest.mark.parametrize(
    ("asked", "visible"),
    [
        ("--gpus 7", ["1,2,3", "0,1,2,3"]),
        ("--ntasks-per-node 2 --gpus-per-task 1", ["1,2", "0,1"]),
        ("", ["", ""]),
    ],
    ids=["in-all", "per-task", "none"],
)
def test_a_job_gets_only_the_gpus_that_slurm_gave(student, asked, visible):
    student.hosts.give("nvidia-smi", {"gpus": [{}] * 4})
    try:
        student.allocate("--nodelist node2 --gpus 1")
        _, inside = student.allocate(f"--nodes 2 --nodelist node2,node3 {asked}")
        script = 'echo "$SLURM_PROCID/$SLURM_NTASKS gpus=${CUDA_VISIBLE_DEVICES-all}"'
        student.run(f"{inside} bpfkit run -- sh -c {shlex.quote(script)}")
        refused = student.run(f"{inside} bpfkit run --gpus 0 -- true", check=False)
    finally:
        student.hosts.everywhere("rm /tmp/nvidia-smi.json")
    ranks = [gpus for gpus in visible for _ in gpus.split(",")]
    logs = sorted(log.read_text() for log in student.folder.glob("runs/2*/hosts/*/rank*.log"))
    assert logs == [f"{rank}/{len(ranks)} gpus={gpus}\n" for rank, gpus in enumerate(ranks)]
    assert "Slurm job" in refused.stderr and refused.returncode == 2


def test_without_a_shared_folder_a_run_is_refused(student):
    job, inside = student.allocate()
    there = f"mkdir /tmp/{job} && cd /tmp/{job} && export HOME=$PWD {inside} &&"
    refused = student.run(f"{there} bpfkit run -- true", check=False)
    assert "do not share your runs folder" in refused.stderr and refused.returncode == 2
    assert student.hosts.everywhere("ls /var/tmp") == [""] * 4


@pytest.mark.parametrize(("folder", "exit_code"), [("~/chosen-store", 0), ("/tmp", 2)])
def test_a_store_that_the_user_chose_must_be_shared_too(student, folder, exit_code):
    _, inside = student.allocate()
    student.write("hosts.ini", f"node2 ansible_connection=srun bpfkit_dir={folder}\n")
    assert student.run(f"{inside} bpfkit run -i hosts.ini -- true", check=False).returncode == exit_code


def test_a_batch_job_that_inherits_no_variables_runs(student):
    student.run("bpfkit run --sbatch '--nodes 2 --export NONE' --steps 12 -- python train.py")
    assert student.json("bpfkit wait --json")["reasons"] == []


def test_a_step_that_cannot_start_shows_what_slurm_or_the_shell_said(student):
    _, inside = student.allocate()
    student.write("hosts.ini", "node2 ansible_connection=srun ansible_python_interpreter=/etc/passwd\n")
    assert "Permission denied" in student.run(f"{inside} bpfkit run -i hosts.ini", check=False).stderr


def test_doctor_examines_the_allocation_and_proves_an_all_reduce(student):
    neighbour, _ = student.allocate("--nodelist node2")
    _, inside = student.allocate()
    findings = student.json(f"{inside} bpfkit doctor --json --collective --gpus none")["findings"]
    on_node2 = [
        (f["check"], f["status"], f"{f['found']}; {f['fix']}") for f in findings if f["host"] == "node2"
    ]
    warnings = "\n".join(said for _, status, said in on_node2 if status == "warning")
    assert f"job {neighbour} of researcher" in warnings and "1 core" in warnings
    assert on_node2[-1][:2] == ("collective", "ok")


def test_a_cancel_leaves_nothing_of_a_podman_job(student):
    submit = "bpfkit run --json --sbatch '--nodes 2' --runtime podman --image bpfkit-lab -- python train.py"
    job = student.json(submit)["slurm_job"]
    student.wait_until_it_trains()
    student.run(f"scancel {job}")
    eventually(lambda: not student.leftovers())
    assert student.records()[0]["result"]["reasons"] == [f"Slurm job {job} was cancelled"]
    assert student.run("srun --nodes 3 podman ps --all --quiet").stdout == ""


def test_a_job_is_paused_killed_and_restarted_inside_its_step(student):
    student.write("job.py", SAVING_JOB)
    events = "--event 'step 5 pause node2 for 1s' --event 'step 25 kill node2'"
    flags = f"--json {events} --restart job --checkpoint-every 10"

    student.run(f"salloc --nodelist node2,node3 bpfkit run {flags} -- python3 job.py")

    (record,) = student.records()
    assert (record["result"]["reasons"], record["result"]["restarts"]) == ([], 1)
    assert all(event["happened_s"] for event in record["result"]["events"])
    assert not student.leftovers()


def test_a_submitted_sweep_restarts_a_role_with_its_host(student):
    job = """
        import os, socket, time, bpfkit
        address, port = os.environ["BPFKIT_ROLE_STORE_ENDPOINT"].split(":")
        socket.create_connection((address, int(port))).close()
        for _ in bpfkit.steps(range(60), checkpoint=lambda folder: None, restore=lambda folder: None):
            time.sleep(0.05)
    """
    store = "{hosts: node3, command: 'python3 -m http.server {store.port}', ready: port}"
    student.write("job.py", job)
    student.write("bpfkit.yml", f"command: python3 job.py\nroles:\n  store: {store}\n")
    flags = "--event 'step 25 kill node3' --restart job --checkpoint-every 10,20"

    student.run(f"bpfkit sweep --name s --sbatch '--nodelist node2,node3' {flags} && bpfkit wait")

    results = [record["result"] for record in student.records("s/*")]
    assert [(result["reasons"], result["restarts"]) for result in results] == [([], 1)] * 2
    assert all(5 <= result["repeated_steps"] < 20 for result in results)
    assert not student.leftovers()
