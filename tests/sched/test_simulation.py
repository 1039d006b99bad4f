from itertools import islice
from statistics import fmean

import pytest

from bpfkit.errors import BpfkitError
from bpfkit.sched.job_trace import TraceJob
from bpfkit.sched.readers.servers import read_cluster
from bpfkit.sched.rules import make_rules
from bpfkit.sched.sim.metrics import summarise
from bpfkit.sched.sim.simulation import SimSettings, simulate
from bpfkit.sched.sim.workload import Workload


def run(jobs, preset, cluster="1x1", settings=None, **choices):
    """Each job is (arrival, duration), and wants one GPU."""
    trace = [
        job if isinstance(job, TraceJob) else TraceJob(n, job[0], 1, job[1]) for n, job in enumerate(jobs)
    ]
    return simulate(trace, read_cluster(cluster), make_rules(preset, **choices), settings)


def finishes(*args, **kwargs):
    return [round(job.finish_s, 6) for job in run(*args, **kwargs).outcomes]


def test_rounds_hold_back_starts_and_finishes_and_an_idle_gap_ends_nothing():
    assert finishes([(10, 301), (1e9, 1)], "synergy") == [900, 1e9 + 500]


def test_live_starts_and_finishes_at_once():
    assert finishes([(0.5, 7.25), (1, 2), (100.1, 0)], "live", round_s=5) == [7.75, 9.75, 100.1]


def test_live_preempts_only_at_a_boundary():
    history = run([(0, 20), (1, 2)], "live", policy="las", round_s=5)
    assert [(job.start_s, job.finish_s, job.preemptions) for job in history.outcomes] == [
        (0, 22, 1),
        (5, 7, 0),
    ]


def test_a_job_that_may_not_be_preempted_runs_on():
    assert finishes([TraceJob(0, 0, 1, 20, preemptible=False), (1, 2)], "live", policy="las", round_s=5) == [
        20,
        22,
    ]


def test_starting_and_resuming_cost_time():
    costs = SimSettings(start_cost_s=1, preemption_cost_s=0.5)
    assert finishes([(0, 20), (1, 2)], "live", settings=costs, policy="las", round_s=5) == [25.5, 8]
    assert finishes(
        [(0, 600), (1, 300)], "synergy", settings=SimSettings(preemption_cost_s=1), policy="las"
    ) == [1200, 600]


def test_a_cost_above_the_rounds_length_stalls_nobody():
    assert (
        len(
            finishes(
                [(0, 30), (0, 30)], "live", settings=SimSettings(start_cost_s=12), policy="las", round_s=5
            )
        )
        == 2
    )


def test_only_synergy_loses_the_fraction_of_an_iteration():
    job = TraceJob(0, 0, 1, 600, iterations=3, iter_time_s=200)
    assert (finishes([job], "synergy"), finishes([job], "blox")) == ([900], [600])


def test_an_iteration_longer_than_a_round_still_ends():
    assert finishes([TraceJob(0, 0, 1, 900, iterations=2, iter_time_s=450)], "synergy") == [900]


def test_measured_jobs_can_go_first():
    settings = SimSettings(measure=range(1, 2), prioritise_measured=True)
    assert finishes([(0, 9000), (0, 300)], "synergy", settings=settings) == [300]


def test_an_endless_stream_ends_though_measured_jobs_are_too_large():
    stream = Workload(load=0.01, multi_gpu=True, durations="short")
    history = simulate(stream, read_cluster("1x2"), make_rules("synergy"), SimSettings(measure=range(30)))
    assert history.too_large == [job.job_id for job in islice(stream, 30) if job.gpus > 2] != []


def test_a_policy_that_starts_nothing_is_an_error(tmp_path):
    (tmp_path / "shut.py").write_text("class Shut:\n    def admit(self, jobs, round): return []")
    with pytest.raises(BpfkitError, match="job 0 never starts"):
        run([(0, 1)], "synergy", admission=f"{tmp_path}/shut.py:Shut")


def test_summary():
    summary = summarise(run([(0, 10), (0, 10), (30, 10)], "live"), read_cluster("1x1"))
    expected = {
        "mean_jct_s": 40 / 3,
        "p90_jct_s": 18,
        "makespan_s": 40,
        "mean_responsiveness_s": 10 / 3,
        "max_slowdown": 2,
        "fairness": 2.5**2 / (3 * 2.25),
        "gpu_use": 0.75,
        "memory_use": 0.75,
    }
    assert {key: summary[key] for key in expected} == pytest.approx(expected)


def test_generated_jobs_follow_the_seed_the_load_and_the_mix():
    workload = Workload(jobs=4000, load=6, mix=(0, 1, 3), multi_gpu=True, seed=1)
    jobs = list(workload)
    assert jobs == list(workload) != list(Workload(jobs=4000, load=6, mix=(0, 1, 3), multi_gpu=True, seed=2))
    assert jobs[-1].arrival_s == pytest.approx(4000 * 600, rel=0.05)
    assert fmean(job.duration_s for job in jobs) == pytest.approx(16.8 * 3600, rel=0.1)
    assert fmean(job.gpus for job in jobs) == pytest.approx(1.9, rel=0.05)
    assert sum(job.model in ("m5", "deepspeech") for job in jobs) == 3000


def test_a_traces_arrivals_are_kept_or_redrawn():
    trace = [TraceJob(0, 5, 2, 60), TraceJob(1, 6, 4, 70)]
    assert list(Workload(trace)) == trace
    assert list(Workload(trace, load=9)) == [TraceJob(0, 409, 2, 60), TraceJob(1, 951, 4, 70)]
    assert [job.arrival_s for job in Workload(trace, static=True)] == [0, 0.001]
