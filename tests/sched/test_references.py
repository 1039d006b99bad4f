"""Our results beside those of Synergy's and Blox's own simulators."""

import csv

import pytest

from bpfkit.sched.models import MODELS
from bpfkit.sched.readers import ReadOptions, read_trace
from bpfkit.sched.readers.servers import read_cluster
from bpfkit.sched.sim.scenario import Scenario
from bpfkit.sched.sim.simulation import SimSettings
from bpfkit.sched.sim.workload import Workload

PAPER_WINDOW = SimSettings(measure=range(4000, 5000))
SYNERGY_RUNS = {
    "paper_default": ["fifo"],
    "static_100": ["fifo"],
    "set_a": ["fifo", "las", "srtf"],
    "set_a_multigpu": ["fifo", "las", "srtf", "ftf", "drf", "tetris"],
}


@pytest.fixture
def data(shared_data):
    return shared_data / "scheduling"


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def replay(folder):
    return Workload(read_trace(folder / "trace.csv", ReadOptions()).jobs)


def assert_same_completion_times(result, path):
    expected = {int(row["job_id"]): float(row["jct_s"]) for row in rows(path)}
    assert {job.job_id: round(job.jct_s, 3) for job in result.outcomes} == expected


@pytest.mark.parametrize("allocation", ["fair", "tune"])
@pytest.mark.parametrize(
    ("name", "policy"), [(n, p) for n, policies in SYNERGY_RUNS.items() for p in policies]
)
def test_every_job_finishes_when_it_does_in_synergy(data, name, policy, allocation):
    folder = data / "reference" / name
    result = Scenario(
        replay(folder),
        read_cluster(str(folder / "cluster.ini")),
        policy=policy.replace("ftf", "ftf-synergy"),
        allocation=allocation,
        settings=PAPER_WINDOW if name == "paper_default" else SimSettings(),
    ).run()
    assert_same_completion_times(result, folder / f"{policy}_{allocation}.csv")


@pytest.mark.parametrize("policy", ["fifo", "las", "srtf"])
@pytest.mark.parametrize("name", ["set_a", "dynamic_100"])
def test_blox_rules_give_bloxs_results(data, name, policy):
    folder = data / "reference" / name
    result = Scenario(replay(folder), read_cluster("8x4"), "blox", policy).run()
    assert_same_completion_times(result, folder / f"blox_{policy}.csv")
    (blox,) = [
        r for r in rows(data / "reference/summary_blox.csv") if (r["set"], r["policy"]) == (name, policy)
    ]
    assert result.summary["preemptions"] == int(blox["preemptions"])
    assert result.summary["mean_responsiveness_s"] == pytest.approx(float(blox["avg_responsiveness_s"]))


def test_the_default_workload_gives_synergys_published_figures():
    summary = (
        Scenario(Workload(load=9), read_cluster("16x8"), allocation="tune", settings=PAPER_WINDOW)
        .run()
        .summary
    )
    hours = [round(summary[key] / 3600, 4) for key in ("mean_jct_s", "p99_jct_s", "p999_jct_s")]
    assert hours == [21.8766, 156.9331, 170.6120]


def test_the_built_in_models_are_synergys(data):
    for row in rows(data / "sensitivity.csv"):
        point = float(row["cores_per_gpu"]), float(row["mem_gb_per_gpu"])
        assert MODELS[row["model"]].speed(*point) == float(row["speed"]), row
    for row in rows(data / "models.csv"):
        model = MODELS[row["model"]]
        ours = model.iter_time_s, model.best_cores, model.best_memory_gb
        keys = "iter_time_s", "best_cores_per_gpu", "best_mem_gb_per_gpu", "best_speed"
        assert [*ours, model.speed(*ours[1:])] == [float(row[key]) for key in keys]


@pytest.mark.parametrize(
    ("file", "jobs", "first"),
    [
        ("traces/chronus_philly_slo.csv", 30735, None),
        ("traces/tiresias_60_job.csv", 60, (1, 164)),
        ("traces/philly_cluster_job_log_one_job.json", 1, (8, 74 + 193182)),
        ("sacct/sarc_slurm_21_8_8.json", 1, (1, 86301)),
        ("sacct/sarc_slurm_22_5_9.json", 1, (16, 124403)),
    ],
)
def test_reads_public_traces(data, file, jobs, first):
    trace = read_trace(data / file, ReadOptions(keep_models=False))
    assert len(trace.jobs) == jobs
    assert first in (None, (trace.jobs[0].gpus, trace.jobs[0].duration_s))
