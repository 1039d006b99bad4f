"""The replay and its models, beside real traces and public measurements."""

import csv
import re
import statistics
from collections import defaultdict

import pytest

from bpfkit.traces.all_ranks.algorithms import Shape, bytes_out_of_a_host
from bpfkit.traces.analysis import read_model
from bpfkit.traces.one_rank.program import NotReplayable, Work
from bpfkit.traces.replay.costs import CLOCK_SHARES, stretch_at

GIB = 1 << 30
REPLAYED = [
    "ddp_2020_allreduces",
    "ddp_collective_meta",
    "dlrm_8rank",
    "h100_no_rank",
    "legacy_two_files_one_rank",
    "mi250_tiny",
    "mi300_ddp_rccl",
    "ns_epoch_no_base",
    "recsys_rank3_of_8",
]


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize("name", REPLAYED)
def test_a_real_trace_replays_within_3_percent(shared_data, name):
    model = read_model(shared_data / "traces/kineto" / name, workers=1)
    path = model.critical_path()
    assert abs(model.error_pct) < 3
    assert sum(path.values()) == pytest.approx(model.replay_ms)
    assert not any(program.unawaited_transfers for program in model.programs)
    assert path["other"] < 0.05 * model.replay_ms  # Kept delays would make any graph replay well.


def test_a_real_trace_without_steps_is_refused(shared_data):
    with pytest.raises(NotReplayable, match="marks no steps"):
        read_model(shared_data / "traces/kineto/cuda_sync_no_steps", workers=1)


def test_launches_into_a_full_queue_are_no_work(shared_data):
    model = read_model(shared_data / "traces/kineto/ns_epoch_no_base", workers=1)
    model.graph.work[:, list(CLOCK_SHARES)] /= 2
    assert model.step_ms(model.recorded) / model.replay_ms == pytest.approx(0.5, abs=0.03)


def test_resnet_without_its_loader_takes_what_it_took_with_loader_workers(shared_data):
    model = read_model(shared_data / "prediction/pairs/resnet50_num_workers_0", workers=1)
    assert model.replay_ms > 164
    assert 116 < model.step_ms(model.recorded._replace(loads_data=False)) < 127


def errors_of(times, share):
    """Predict each clock's time from the highest clock's."""
    top = max(times)
    return [times[top] * stretch_at(top / mhz, share) / took - 1 for mhz, took in times.items()]


@pytest.mark.parametrize(
    ("kernel", "work", "within"),
    [
        ("matrixMulGlobal", Work.MATRIX_KERNEL, 0.02),
        ("matrixMulShared", Work.MATRIX_KERNEL, 0.02),
        ("vectorAdd", Work.STREAMING_KERNEL, 0.08),
        ("scanUniformUpdate", Work.STREAMING_KERNEL, 0.08),
    ],
)
def test_kernels_of_a_v100_follow_the_clock_by_their_sort(shared_data, kernel, work, within):
    rows = rows_of(shared_data / "prediction/clock/v100-dvfs-real-Performance.csv")
    times = {int(row["coreF"]): float(row["time/ms"]) for row in rows if row["appName"] == kernel}
    assert len(times) == 5
    assert max(map(abs, errors_of(times, CLOCK_SHARES[work][1]))) < within


@pytest.mark.parametrize("job", ["bloom", "gpt3-175b"])
@pytest.mark.parametrize(("gpu", "top_mhz"), [("a100_sxm", 1305), ("a40", 1500)])
def test_the_range_of_shares_holds_the_stages_of_large_models(shared_data, job, gpu, top_mhz):
    """Above `top_mhz` the time hardly changes, as the GPU does not reach the clock that is asked for."""
    stages = defaultdict(dict)
    for row in rows_of(shared_data / f"prediction/clock/perseus/{job}+{gpu}_bf16.csv"):
        if 855 <= int(row["frequency"]) <= top_mhz:
            stages[row["stage"], row["instruction"]][int(row["frequency"])] = float(row["time"])
    least, likeliest, most = CLOCK_SHARES[Work.MATRIX_KERNEL]
    assert stages
    for times in stages.values():
        assert statistics.fmean(errors_of(times, least)) < 0.03
        assert statistics.fmean(errors_of(times, most)) > -0.03
        if gpu == "a100_sxm":
            assert max(map(abs, errors_of(times, likeliest))) < 0.05


def growth(hosts, to_hosts, per_host, as_tree=False):
    then, now = (Shape("all_reduce", GIB, count * per_host, count, True) for count in (hosts, to_hosts))
    return bytes_out_of_a_host(now, as_tree=as_tree) / bytes_out_of_a_host(then, as_tree=as_tree)


@pytest.mark.parametrize("hosts", [4, 8, 16])
def test_a_ring_takes_two_hosts_of_a100s_to_more(shared_data, hosts):
    def took(hosts):
        log = (shared_data / f"prediction/nccl_tests/azure_a100/nccl_{8 * hosts}.log").read_text()
        return float(re.search(rf": +{GIB} +\d+ +float +sum +([\d.]+)", log)[1])

    assert took(2) * growth(2, hosts, 8) == pytest.approx(took(hosts), rel=0.035)


def test_two_hosts_of_gh200s_need_the_range_from_ring_to_tree(shared_data):
    def took(hosts):
        table = shared_data / f"prediction/nccl_tests/alps_gh200/job-n-{4 * hosts:05}-N-{hosts:04}.csv"
        return next(float(row["time"]) for row in rows_of(table) if row["size"] == str(4 * GIB))

    assert growth(2, 4, 4) < took(4) / took(2) < growth(2, 4, 4, as_tree=True)
    assert took(4) * growth(4, 64, 4) == pytest.approx(took(64), rel=0.03)


@pytest.mark.parametrize("job", ["ResNet-50", "BERT-Base", "BERT-Large"])
def test_a_ring_takes_a_step_on_two_hosts_to_four_and_eight(shared_data, job):
    table = (shared_data / "prediction/scaling/ddl_benchmarks_2020-05-29.md").read_text()
    batch, rates = re.search(rf"\| {job} \| (\d+) \| 10GbE with TCP/IP \| BSP-A2A \|(.*)\|", table).groups()
    per_second = zip([1, 4, 8, 16, 32], rates.split("|"), strict=True)
    step = {gpus: int(batch) * gpus / float(rate.split()[0]) for gpus, rate in per_second}
    for hosts in (4, 8):
        predicted = step[1] + (step[8] - step[1]) * growth(2, hosts, 4)
        assert predicted == pytest.approx(step[4 * hosts], rel=0.01)
