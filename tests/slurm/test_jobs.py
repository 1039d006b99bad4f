import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bpfkit.config.inventory import allocation
from bpfkit.errors import InputError
from bpfkit.slurm.batch import check_options
from bpfkit.slurm.jobs import Grant, parse_job
from bpfkit.slurm.switch import parse_switch

# As Slurm 22.05 prints it, less the lines that say nothing to us.
SHOWN = """JobId={id} JobName={name}
   JobState={state} Reason={reason} Dependency=(null)
   Requeue=1 Restarts={restarts} BatchFlag=1 Reboot=0 ExitCode=0:0
   StartTime=1000 EndTime=2000 Deadline=N/A
   PreemptEligibleTime=1000 PreemptTime={preempted}
   SuspendTime=None SecsPreSuspend=0 LastSchedEval=1000 Scheduler=Main
   ReqNodeList=(null) ExcNodeList=n9
   NodeList=n[1-3]
   JOB_GRES=gpu:6
     Nodes=n[1-2] CPU_IDs=0-3,8,10-11 Mem=500 GRES=gpu:a100:2(IDX:0,2),gpu:v100:1(IDX:3),nic:1(IDX:0)
     Nodes=n3 CPU_IDs=5 Mem=0 GRES=
   Comment={name}

"""


def shown(id=7, name="job", state="RUNNING", reason="None", restarts=0, preempted="None"):
    return SHOWN.format(**locals())


def test_each_host_has_its_own_share():
    job = parse_job(7, shown())
    assert job.hosts == "n[1-3]"
    assert job.grants == [Grant("n[1-2]", 7, 500 * 2**20, 3), Grant("n3", 1, 0, 0)]


def test_a_heterogeneous_job_is_refused(monkeypatch):
    first = shown().replace("JobName", "HetJobId=7 HetJobOffset=0 JobName")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setattr(allocation, "look_up", lambda job: parse_job(job, first))
    with pytest.raises(InputError, match="heterogeneous"):
        allocation.running_job()


@pytest.mark.parametrize(
    ("switch", "parameters", "has_step_manager", "network", "obstacle"),
    [
        ("(null)", "(null)", False, None, None),
        (
            "hpe_slingshot",
            "vnis=1024-65535,job_vni,single_node_vni=user",
            False,
            "single_node_vni,job_vni",
            None,
        ),
        ("hpe_slingshot", "job_vni=all,single_node_vni=NONE", False, None, "not allow single_node_vni"),
        ("hpe_slingshot", "(null)", False, None, "single_node_vni or job_vni"),
        ("hpe_slingshot", "job_vni,single_node_vni", True, None, "step manager"),
    ],
)
def test_the_jobs_vni_is_asked_for_only_where_slurm_gives_it(
    switch, parameters, has_step_manager, network, obstacle
):
    config = f"SwitchParameters        = {parameters}\nSwitchType              = switch/{switch}\n"
    found = parse_switch(config, has_step_manager=has_step_manager)
    assert found.network == network
    assert obstacle in found.obstacle if obstacle else found.obstacle is None


def test_an_arrays_other_tasks_are_passed_over():
    assert parse_job(7, shown(id=71, state="FAILED") + shown()).state == "RUNNING"


@settings(derandomize=True, max_examples=50)
@given(
    st.lists(
        st.sampled_from(
            ["JobState=FAILED", "Restarts=4", "NodeList=x", "PreemptTime=5", "HetJobId=7", "é", "="]
        )
    )
)
def test_the_users_text_changes_nothing(words):
    assert parse_job(7, shown(name=" ".join(words))) == parse_job(7, shown())


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({}, None),
        ({"state": "SUSPENDED"}, None),
        ({"state": "COMPLETING"}, "was cancelled"),
        ({"state": "COMPLETING", "reason": "TimeLimit"}, "was cancelled at its time limit"),
        ({"state": "COMPLETED"}, "has ended"),
        ({"preempted": "1500"}, "was preempted"),
        ({"restarts": 1}, "was requeued"),
        ({"state": "PENDING"}, "was requeued"),
    ],
)
def test_a_job_tells_why_its_hosts_are_gone(fields, why):
    cut_off = parse_job(7, shown(**fields)).cut_off(restarts=0)
    assert (cut_off and cut_off["why"]) == (why and f"Slurm job 7 {why}")


@pytest.mark.parametrize(
    "options", ["--array=1-3", "-a 1-3", "-a1,5", "-N 2 --wait", "--wrap x", "-M other", "2"]
)
def test_options_that_cannot_work_are_refused(options):
    with pytest.raises(InputError, match=r"^--sbatch"):
        check_options(options.split())


def test_options_that_look_like_those_pass():
    assert check_options(["--account=a", "-A", "a", "--wait-all-nodes=1", "-w", "n1", "--mem=4G"]) is None
