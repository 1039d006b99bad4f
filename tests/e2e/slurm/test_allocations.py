"""The ways into an allocation, and what the job gets from its step."""

import pytest

pytestmark = pytest.mark.full

IMAGE = "--image /opt/lab/bpfkit-lab.sif"


def logs_of(student):
    return sorted(log.read_text() for log in student.folder.glob("runs/2*/hosts/*/rank*.log"))


def test_a_shell_from_srun_pty_uses_all_hosts(student):
    student.write("first.sh", '[ "$SLURM_PROCID" != 0 ] || bpfkit run -- hostname')
    student.run("script --quiet --return --command 'srun --nodes 2 --pty sh first.sh' /dev/null")
    assert logs_of(student) == ["node2\n", "node3\n"]


def test_a_container_in_a_job_of_one_host_keeps_to_slurms_gpus(student):
    student.hosts.give("nvidia-smi", {"gpus": [{}] * 4})
    try:
        student.allocate("--nodelist node2 --gpus 1")
        plan = "srun --nodelist node2 --gpus 2 bpfkit start --dry-run --json --image bpfkit-lab"
        plans = [student.json(f"{plan} {choice} -- true") for choice in ("", "--gpus all")]
        refused = student.run(f"{plan} --gpus 0 -- true", check=False)
    finally:
        student.hosts.everywhere("rm /tmp/nvidia-smi.json")
    assert [plan["hosts"][0]["gpus"] for plan in plans] == [[1, 2]] * 2
    assert plans[0]["hosts"][0]["commands"][-1].split()[0].endswith("apptainer")
    assert "GPU 0 is not the Slurm job's" in refused.stderr + refused.stdout


@pytest.mark.parametrize(
    "runtime", ["", IMAGE, "--runtime podman --image bpfkit-lab"], ids=["plain", "sif", "podman"]
)
def test_ranks_get_the_jobs_vni_and_stay_in_its_cgroup(student, runtime):
    """The lab has no Slingshot, so a task prolog sets what Slurm's plugin would."""
    student.write("prolog", "#!/bin/sh\necho export SLINGSHOT_VNIS=10$SLURM_STEP_ID,77\n").chmod(0o755)
    wrapper = f'#!/bin/sh\nexec /usr/bin/srun --task-prolog={student.remote_folder}/prolog "$@"\n'
    student.write("srun", wrapper).chmod(0o755)
    _, inside = student.allocate()
    look = "echo $SLINGSHOT_VNIS $(grep -c /slurm /proc/self/cgroup)"
    student.run(f"{inside} PATH=$PWD:$PATH bpfkit run {runtime} -- sh -c '{look}'")
    assert logs_of(student) == ["77 1\n"] * 2
