"""What holds for every plan of every simulation, on seeded random clusters and workloads."""

from random import Random

import pytest

from bpfkit.sched.capacity import Capacity, Server
from bpfkit.sched.job_trace import TraceJob
from bpfkit.sched.models import MODELS, measured_model
from bpfkit.sched.order import ORDERS
from bpfkit.sched.placement import PLACEMENTS
from bpfkit.sched.round_plan import plan_round
from bpfkit.sched.rules import ALLOCATIONS, PRESETS, make_rules
from bpfkit.sched.sim import simulation

TOLERANCE = 1e-2


def random_case(random, preset, allocation, stated_demands):
    servers = [
        Server(
            f"s{n}", gpus, gpus * random.choice([2, 3, 3, 5.5]), gpus * random.choice([40, 62.5, 62.5, 128])
        )
        for n, gpus in enumerate(random.choices([1, 2, 3, 4, 8, 8], k=random.randint(1, 5)))
    ]
    noisy = {(c, m): random.uniform(0.5, 2) for c in (1, 3, 8) for m in (16, 64, 200)}
    models = MODELS | {"mine": measured_model("mine", noisy)}
    jobs, now = [], 0.0
    for id in range(random.randint(5, 40)):
        now += random.choice([0, 0, random.uniform(0, 400), 300])
        stated = stated_demands and random.random() < 0.2
        jobs.append(
            TraceJob(
                id,
                now,
                random.choice([1, 1, 1, 1, 1, 2, 3, 4, 8, 12]),
                random.uniform(1, 2500),
                random.choice([None, *models]),
                cores_per_gpu=random.choice([1, 4, 20]) if stated else None,
                mem_gb_per_gpu=random.choice([None, 10, 100]) if stated else None,
                preemptible=not stated_demands or random.random() < 0.8,
            )
        )
    rules = make_rules(
        preset,
        policy=random.choice(list(ORDERS)),
        allocation=allocation,
        placement=random.choice(list(PLACEMENTS)),
        admission=random.choice(["all", "all", "load:1"]) if stated_demands else "all",
        backfill=random.random() < 0.7,
    )
    costs = simulation.SimSettings(
        start_cost_s=random.choice([0, 20]), preemption_cost_s=random.choice([0, 0, 400])
    )
    return jobs, Capacity(servers), rules, costs if stated_demands else simulation.SimSettings(), models


def simulate_checking(monkeypatch, case, check):
    def checked(jobs, cluster, rules, now, *, preempt, previous):
        plan = plan_round(jobs, cluster, rules, now, preempt=preempt, previous=previous)
        check(plan.grants, jobs, now, preempt)
        return plan

    monkeypatch.setattr(simulation, "plan_round", checked)
    return simulation.simulate(*case)


def fits(job, cluster):
    if job.cores_per_gpu is None:
        return job.gpus <= cluster.gpus
    memory_gb = job.mem_gb_per_gpu or cluster.least_memory_gb
    room = (min(s.gpus, s.cores // job.cores_per_gpu, s.memory_gb // memory_gb) for s in cluster.servers)
    return job.gpus <= sum(room)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("allocation", ALLOCATIONS)
@pytest.mark.parametrize("preset", PRESETS)
def test_no_server_is_overcommitted_and_every_job_that_fits_finishes(monkeypatch, preset, allocation, seed):
    case = random_case(Random(f"{preset} {allocation} {seed}"), preset, allocation, stated_demands=seed % 2)
    trace, cluster, rules, *_ = case

    def check(grants, jobs, now, preempt):
        shares = [share for grant in grants.values() for share in grant.shares]
        for server in cluster.servers:
            for resource in ("gpus", "cores", "memory_gb"):
                used = sum(getattr(share, resource) for share in shares if share.server == server.name)
                assert used <= getattr(server, resource) + TOLERANCE
        for job in jobs:
            if job in grants:
                assert sum(share.gpus for share in grants[job].shares) == job.gpus
            if job.grant and not (preempt and job.preemptible):
                assert grants[job] == job.grant if rules.stay_put else job in grants
            if job.grant and job in grants and rules.stay_put:
                assert [s[:2] for s in grants[job].shares] == [s[:2] for s in job.grant.shares]

    history = simulate_checking(monkeypatch, case, check)
    assert [job.job_id for job in history.outcomes] == [job.job_id for job in trace if fits(job, cluster)]
    assert history.too_large == [job.job_id for job in trace if not fits(job, cluster)]


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("preset", PRESETS)
def test_under_tune_every_job_runs_that_would_under_fair_and_none_slower(monkeypatch, preset, seed):
    case = random_case(Random(f"{preset} {seed}"), preset, "tune", stated_demands=False)
    _, cluster, rules, *_ = case

    def check(grants, jobs, now, preempt):
        for job, grant in grants.items():
            assert grant.speed >= 1
            if job.model:
                slowest = min(job.model.speed(s.cores / s.gpus, s.memory_gb / s.gpus) for s in grant.shares)
                assert slowest >= 0.98 * job.model.speed(cluster.least_cores, cluster.least_memory_gb)
        if preempt and rules.backfill:
            free = cluster.gpus - sum(job.gpus for job in grants)
            assert all(job.gpus > free for job in jobs if job not in grants)

    assert simulate_checking(monkeypatch, case, check).outcomes


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize("allocation", ["fair", "greedy", "tune"])
@pytest.mark.parametrize("preset", PRESETS)
def test_skipping_and_reusing_plans_changes_nothing(preset, allocation, seed):
    class Forgetful(simulation.Simulation):
        def decide(self):
            self.plan, self.settled = None, False
            super().decide()

        def _plan_stands(self):
            return False

    case = random_case(Random(f"reuse {preset} {allocation} {seed}"), preset, allocation, seed % 2)
    finishes = [job.finish_s for job in Forgetful(*case).run().outcomes]
    assert [job.finish_s for job in simulation.simulate(*case).outcomes] == pytest.approx(finishes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("policy", ORDERS)
@pytest.mark.parametrize("preset", PRESETS)
def test_planning_from_a_shortlist_changes_nothing(preset, policy, seed):
    """Jobs are so long and so many that most wait, and some starve."""
    random = Random(f"shortlist {preset} {policy} {seed}")
    hour_s = 3600
    jobs = [
        TraceJob(
            number,
            number * hour_s * 10,
            random.choice([1, 1, 1, 2, 3]),
            random.randint(1, 200) * hour_s,
            random.choice([None, "res18"]),
            cores_per_gpu=random.choice([None, None, 5]),
            preemptible=random.random() < 0.9,
        )
        for number in range(60)
    ]
    rules = make_rules(
        preset,
        policy=policy,
        allocation=random.choice(["fair", "greedy", "tune"]),
        admission="load" if seed == 2 else "all",
        backfill=random.random() < 0.5,
        round_s=50 * hour_s,
    )
    settings = simulation.SimSettings(range(30, 60), prioritise_measured=random.random() < 0.3)
    case = (jobs, Capacity([Server("a", 2, 6, 125), Server("b", 2, 12, 125)]), rules, settings)
    from_all = simulation.Simulation(*case)
    from_all.shortlist = None
    assert simulation.simulate(*case) == from_all.run()


@pytest.mark.parametrize("preset", PRESETS)
@pytest.mark.parametrize("policy", ["fifo", "las", "srtf"])
def test_a_round_looks_at_few_jobs_however_many_wait(monkeypatch, preset, policy):
    jobs = [TraceJob(number, 0, 1, 400) for number in range(300)]
    case = (jobs, Capacity([Server("a", 4, 12, 250)]), make_rules(preset, policy=policy, round_s=300))
    seen = []
    history = simulate_checking(monkeypatch, case, lambda grants, jobs, now, preempt: seen.append(len(jobs)))
    assert len(history.outcomes) == 300
    assert max(seen) <= 4 + 5  # those that run, as many again, and one more
