import re

import pytest

from bpfkit.errors import InputError
from bpfkit.sched import Job, Round, Tiresias
from bpfkit.sched.capacity import Capacity, Grant, Server, Share
from bpfkit.sched.models import MODELS, measured_model
from bpfkit.sched.readers.servers import read_cluster
from bpfkit.sched.round_plan import plan_round
from bpfkit.sched.rules import make_rules


def job(id, gpus=1, model=None, **fields):
    return Job(id, float(id), gpus, model=MODELS.get(model, model), **fields)


def running(id, gpus, server="server0", since=0.0, **fields):
    result = job(id, gpus, **fields)
    result.start(Grant((Share(server, gpus, 3 * gpus, 62.5 * gpus),)), since)
    return result


def plan(jobs, cluster, preset="live", now=100.0, preempt=True, **choices):
    cluster = read_cluster(cluster) if isinstance(cluster, str) else cluster
    grants = plan_round(jobs, cluster, make_rules(preset, **choices), now, preempt=preempt).grants
    return {job.id: grant for job, grant in grants.items()}


def gpus_by_server(grant):
    return {share.server: share.gpus for share in grant.shares}


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("fifo", [0, 1, 2]),
        ("las", [2, 0, 1]),
        ("las-blox", [2, 1, 0]),
        ("srtf", [1, 2, 0]),
        ("srsf", [2, 1, 0]),
        ("ftf", [2, 1, 0]),
        ("ftf-synergy", [0, 1, 2]),
        ("drf", [0, 2, 1]),
        ("tetris", [2, 1, 0]),
    ],
)
def test_orders(policy, expected):
    jobs = [
        job(0, 1, steps=1000, steps_done=90, past_run_s=90),
        job(1, 4, steps=60, steps_done=40, past_run_s=40),
        job(2, 2, steps=30),
    ]
    line = make_rules("synergy", policy=policy).order.sort(jobs, Round(100, read_cluster("1x8")))
    assert [each.id for each in line] == expected


@pytest.mark.parametrize("policy", ["srtf", "srsf", "tetris"])
def test_a_job_of_unknown_length_goes_last(policy):
    assert list(plan([job(0), job(1, steps=1e6)], "1x1", policy=policy)) == [1]


def test_ftf_serves_who_has_had_least_when_lengths_are_unknown():
    assert list(plan([job(0, past_run_s=90), job(1, past_run_s=10)], "1x1", policy="ftf")) == [1]


def test_tiresias_orders_each_queue_by_when_jobs_joined_it():
    demoted_late = job(0, spells=[(0, 3000), (9000, 9500)])
    demoted_early = job(1, 2, spells=[(3000, 5000)])
    bottom, fresh = job(2, 8, spells=[(5000, 6000)]), job(3)
    round = Round(10_000, read_cluster("1x8"))
    line = Tiresias().sort([demoted_late, demoted_early, bottom, fresh], round)
    assert line == [fresh, demoted_early, demoted_late, bottom]

    class Forgiving(Tiresias):
        patience = 2

    assert Forgiving().key(bottom, round) == (0, 8000)


def test_a_job_that_waited_1000_hours_goes_first_for_good():
    starved, short = job(0, steps=1e6), Job(1, 3.7e6, 1, steps=10)
    assert list(plan([starved, short], "1x1", policy="srtf", now=3.7e6)) == [0]
    starved.start(plan([starved], "1x1")[0], 3.7e6)
    assert list(plan([starved, short], "1x1", policy="srtf", now=3.8e6)) == [0]


def test_admission_by_load_lets_the_last_job_overshoot():
    jobs = [job(0, 99), job(1, 1), job(2, 2), job(3, 1)]
    assert list(plan(jobs, "1x8", admission="load:0.25")) == [1, 2]


@pytest.mark.parametrize(("backfill", "expected"), [(True, [1, 3]), (False, [1])])
def test_backfill_passes_a_blocked_job_and_a_job_that_is_too_large_blocks_nobody(backfill, expected):
    assert list(plan([job(0, 9), job(1, 3), job(2, 2), job(3, 1)], "1x4", backfill=backfill)) == expected


@pytest.mark.parametrize(
    ("placement", "expected"),
    [
        ("first-fit", {"server0": 2, "server1": 1}),
        ("consolidated", {"server2": 3}),
        ("scattered", {"server0": 1, "server1": 1, "server2": 1}),
    ],
)
def test_placements(placement, expected):
    assert gpus_by_server(plan([job(0, 3)], "1x2+1x8+1x4", placement=placement)[0]) == expected


def test_each_server_gives_its_own_fair_share():
    assert set(plan([job(0, 3)], "1x2:4:16+1x1:16:100")[0].shares) == {
        ("server0", 2, 4, 16),
        ("server1", 1, 16, 100),
    }


def test_running_jobs_stay_put_and_are_preempted_only_at_a_boundary():
    jobs = [running(0, 1, "server1", since=50), running(1, 1, "server0"), job(2)]
    between = plan(jobs, "2x1", policy="las", preempt=False)
    assert between == {0: jobs[0].grant, 1: jobs[1].grant}
    at_boundary = plan(jobs, "2x1", policy="las")
    assert at_boundary == {0: jobs[0].grant, 2: jobs[1].grant}


def test_nobody_is_preempted_for_a_job_that_could_not_start_anyway():
    jobs = [running(0, 1, preemptible=False), running(1, 1), job(2, 2)]
    assert set(plan(jobs, "1x2", policy="las")) == {0, 1}
    jobs[2] = job(2, cores_per_gpu=5)
    assert set(plan(jobs, "1x2", policy="las")) == {0, 1}


def test_a_larger_job_does_not_take_the_cores_of_one_ahead_of_it():
    jobs = [job(0, cores_per_gpu=10), job(1, 2)]
    assert list(plan(jobs, "1x4", policy="las", backfill=False)) == [0]


def test_a_drained_server_keeps_its_jobs_and_takes_no_more():
    cluster = Capacity([Server("old", 4, 12, 250, drained=True), Server("new", 1, 3, 62.5)])
    grants = plan([running(0, 1, "old"), job(1), job(2)], cluster, policy="las")
    assert {id: gpus_by_server(grant) for id, grant in grants.items()} == {0: {"old": 1}, 1: {"new": 1}}
    assert list(plan([running(0, 1, "old"), job(1)], Capacity([]), policy="drf")) == [0]


@pytest.mark.parametrize("allocation", ["fair", "greedy", "tune", "opt"])
def test_a_stated_demand_is_met_exactly_and_others_fill_what_it_cannot_use(allocation):
    jobs = [job(0, cores_per_gpu=9, memory_gb_per_gpu=10), job(1, cores_per_gpu=9), job(2)]
    grants = plan(jobs, "1x4", allocation=allocation)
    assert {id: grant.shares[0][1:] for id, grant in grants.items()} == {0: (1, 9, 10), 2: (1, 3, 62.5)}


def test_greedy_leaves_gpus_idle_where_tune_cuts_back():
    jobs = [job(id, model="alexnet") for id in range(3)]
    assert [g.speed for g in plan(jobs, "1x8", "synergy", allocation="greedy").values()] == [2.94, 2.94]
    assert [g.speed for g in plan(jobs, "1x8", "synergy", allocation="tune").values()] == [1, 2.94, 1]


def test_live_tune_resizes_a_running_job_only_at_a_boundary():
    hungry = job(0, model="alexnet")
    hungry.start(plan([hungry], "1x4", allocation="tune")[0], 0)
    assert hungry.grant.shares[0].cores == 12
    assert plan([hungry, job(1)], "1x4", allocation="tune", preempt=False) == {0: hungry.grant}
    assert [g.shares[0].cores for g in plan([hungry, job(1)], "1x4", allocation="tune").values()] == [3, 3]
    assert (
        plan([job(0, model="alexnet", preemptible=False)], "1x4", allocation="tune")[0].shares[0].cores == 3
    )


def test_opt_finds_the_best_sum_of_speeds():
    jobs = [job(0, model="res50"), job(1, model="res18"), job(2, model="gnmt"), job(3, model="gnmt")]
    grants = plan(jobs, "1x4:14:250", "synergy", allocation="opt")
    assert [grant.shares[0].cores for grant in grants.values()] == [4, 6, 1, 1]


def test_a_measured_table_gives_demand_and_speed_in_any_unit():
    model = measured_model("mine", {(2, 32): 100, (4, 32): 199, (8, 32): 200, (8, 64): 190})
    (grant,) = plan([job(0, model=model)], "1x4:8:128", allocation="tune").values()
    assert (grant.shares[0].cores, grant.speed) == (4, 1.99)


@pytest.mark.parametrize(
    "source",
    [
        "class Mine:\n    def key(self, job, round):\n        return -job.id",
        "def Mine(job, round):\n    return -job.id",
        "from bpfkit.sched import Order\nclass Mine(Order):\n  def sort(self, jobs, _): return jobs[::-1]",
    ],
)
def test_a_users_policy(tmp_path, source):
    (tmp_path / "mine.py").write_text(source)
    assert list(plan([job(0), job(1)], "1x1", policy=f"{tmp_path}/mine.py:Mine")) == [1]


def test_the_policies_in_the_manual_work_together(pytestconfig, tmp_path):
    manual = (pytestconfig.rootpath / "docs/reference/policies.md").read_text()
    file = tmp_path / "mine.py"
    file.write_text("\n".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL)))
    jobs = [job(0, 2, user="a"), job(1, 1, "res18", user="b"), job(2, 1, user="a"), job(3, 1, user="a")]
    stages = {"policy": "Mine", "admission": "TwoEach", "allocation": "FourCores", "placement": "OneServer"}
    grants = plan(jobs, "1x2:8:125+1x4:12:250", **{stage: f"{file}:{name}" for stage, name in stages.items()})
    assert [(id, grant.shares, grant.speed) for id, grant in grants.items()] == [
        (1, (("server0", 1, 4, 62.5),), 1.3),
        (2, (("server0", 1, 4, 62.5),), 1),
        (0, (("server1", 2, 8, 125),), 1),
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (
            "class Mine:\n    def key(self, job, round):\n        return job.size",
            r"mine.py, line 3: Attribute",
        ),
        ("class Mine:\n    def key(self, job, round): pass", r"mine.py:Mine: TypeError"),
        ("class Mine(:", r"mine.py, line 1"),
        ("class Other: pass", "does not define Mine; it defines Other"),
        ("class Mine: pass", "needs a method `key`"),
    ],
)
def test_a_broken_policy_is_named(tmp_path, source, message):
    (tmp_path / "mine.py").write_text(source)
    with pytest.raises(InputError, match=message):
        plan([job(0), job(1)], "1x1", policy=f"{tmp_path}/mine.py:Mine")
