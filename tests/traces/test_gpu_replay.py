"""A GPU's trace from one condition predicts the same job under another."""

import random

import pytest

import bpfkit
from bpfkit.traces.analysis import read_model
from bpfkit.traces.one_rank.gpu_events import work_of
from bpfkit.traces.one_rank.program import NotReplayable, Work
from tests.traces.pipelines import SEND_RECV, Nccl, gpipe
from tests.traces.played_gpu import COMPUTE, EMPTY, SIDE, PlayedGpu
from tests.traces.synthetic import START_US, span, write_job
from tests.traces.test_device_steps import queued_steps, recorded

STEPS, BUCKET_BYTES = 4, 25_000_000
GIGABIT_US = 8 * BUCKET_BYTES / 1000 * 1514 / 1448  # A bucket between two hosts, with its headers.


def model_of(folder, step, records_syncs=False):
    events = PlayedGpu(records_syncs).play(step, STEPS).events
    return read_model(write_job(folder, [events, events]), workers=1)


def played_ms(step):
    return PlayedGpu().play(step, STEPS).length_ms / STEPS


def predicted_ms(model, **changes):
    return model.step_ms(model.recorded._replace(**changes))


def clock_for(stretch):
    """The ratio of clocks at which a matrix product takes so many times as long."""
    return 1 + (stretch - 1) / 0.95


def random_job(seed, stretch=1, comm_us=300, loads=True):
    def step(gpu):
        rng = random.Random(seed)
        host_us, kernel_us = rng.choice([20, 200, 2000]), rng.choice([100, 1000, 3000])
        gpu.work(rng.randrange(20_000) * loads, "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__")
        marks = []
        for _ in range(rng.randint(1, 3)):
            for _ in range(rng.randint(3, 20)):
                gpu.work(rng.randint(1, host_us))
                gpu.kernel(rng.randint(20, kernel_us) * stretch)
            marks.append(gpu.all_reduce(comm_us, BUCKET_BYTES))
        for mark in marks:
            gpu.wait(COMPUTE, mark)
            gpu.kernel(500 * stretch)
        rng.choice([gpu.sync_device, gpu.sync_stream, gpu.copy_to_host, gpu.copy_from_host, lambda: None])()

    return step


@pytest.mark.parametrize("records_syncs", [False, True])
@pytest.mark.parametrize("seed", range(20))
def test_a_random_job_is_predicted_as_it_plays(tmp_path, seed, records_syncs):
    model = model_of(tmp_path, random_job(seed), records_syncs)
    assert abs(model.error_pct) < 0.5
    assert model.programs[0].guesses == []
    for changes, truth in [
        ({"clock_ratio": clock_for(0.6)}, random_job(seed, stretch=0.6)),
        ({"clock_ratio": clock_for(1.7)}, random_job(seed, stretch=1.7)),
        ({"bandwidth_bps": 1e9}, random_job(seed, comm_us=GIGABIT_US)),
        ({"loads_data": False}, random_job(seed, loads=False)),
    ]:
        assert predicted_ms(model, **changes) == pytest.approx(played_ms(truth), rel=0.02), changes


@pytest.mark.parametrize("records_syncs", [False, True])
@pytest.mark.parametrize("shows_the_wait", [True, False])
def test_a_wait_that_cost_nothing_bites_on_a_slower_link(tmp_path, shows_the_wait, records_syncs):
    def step(gpu):
        gpu.kernel(10_000)
        mark = gpu.all_reduce(1000, BUCKET_BYTES)
        gpu.kernel(30_000)
        if shows_the_wait:
            gpu.wait(COMPUTE, mark)
        with gpu.inside("Optimizer.step#SGD.step"):
            gpu.kernel(20_000)

    if records_syncs and not shows_the_wait:
        with pytest.raises(NotReplayable, match="nobody waiting for 8 transfers"):
            model_of(tmp_path, step, records_syncs)
        report = bpfkit.analyze(tmp_path, what_if=True)
        assert (report.mean.step_ms, report.what_if.changes) == (pytest.approx(60, rel=0.01), [])
        return
    model = model_of(tmp_path, step, records_syncs)
    assert model.replay_ms == pytest.approx(60, rel=0.01)
    assert predicted_ms(model, bandwidth_bps=10e9) == pytest.approx(60, rel=0.01)
    assert predicted_ms(model, bandwidth_bps=1e9) == pytest.approx(10 + GIGABIT_US / 1e3 + 20, rel=0.01)
    assert bool(model.programs[0].guesses) != shows_the_wait


def prefetching(comm_us):
    """As FSDP does, each layer's transfer is called and awaited through a stream with no kernels."""

    def fetch(gpu):
        gpu.wait(SIDE, gpu.mark(COMPUTE))
        gpu.kernel(100, "copy_in", SIDE)
        gpu.relay(gpu.mark(SIDE))
        return gpu.relay(gpu.all_reduce(comm_us, BUCKET_BYTES, caller=EMPTY))

    def step(gpu):
        fetched = fetch(gpu)
        for layers_left in reversed(range(8)):
            gpu.wait(COMPUTE, fetched)
            gpu.kernel(100, "copy_out")
            if layers_left:
                fetched = fetch(gpu)
            gpu.kernel(10_000)
        gpu.kernel(160_000)
        with gpu.inside("Optimizer.step#SGD.step"):
            gpu.kernel(5000)
        gpu.sync_stream()

    return step


def hooked(comm_us):
    """Each bucket's callback waits at once on a stream of its own, and compute waits for that one later."""

    def step(gpu):
        marks = []
        for _ in range(3):
            gpu.kernel(10_000)
            marks.append(gpu.relay(gpu.all_reduce(comm_us, BUCKET_BYTES)))
            gpu.kernel(5000, "relu")
            gpu.kernel(5000)
        for mark in marks:
            gpu.wait(COMPUTE, mark)
            gpu.kernel(8000)
        gpu.kernel(50_000)
        with gpu.inside("Optimizer.step#SGD.step"):
            gpu.kernel(20_000)

    return step


@pytest.mark.parametrize("gbit", [1, 5, 12])
@pytest.mark.parametrize("job", [prefetching, hooked])
def test_a_wait_through_a_stream_with_no_kernels_bites_on_a_slower_link(tmp_path, job, gbit):
    model = model_of(tmp_path, job(2000), records_syncs=True)
    truth_ms = played_ms(job(GIGABIT_US / gbit))
    assert predicted_ms(model, bandwidth_bps=gbit * 1e9) == pytest.approx(truth_ms, rel=0.02)
    assert model.programs[0].unawaited_transfers == 0


@pytest.mark.parametrize("waiter", ["the host", "the next step", "a later transfer's user"])
def test_a_transfer_that_is_waited_for_in_another_way_is_no_guess(tmp_path, waiter):
    marks = []

    def step(gpu):
        if waiter == "the next step" and marks:
            gpu.wait(COMPUTE, marks.pop())
        gpu.kernel(10_000)
        marks.append(gpu.all_reduce(1000, BUCKET_BYTES))
        gpu.kernel(10_000)
        if waiter == "the host":
            gpu.sync_device()
        elif waiter == "a later transfer's user":
            gpu.wait(COMPUTE, gpu.all_reduce(1000, BUCKET_BYTES))
        with gpu.inside("Optimizer.step#SGD.step"):
            gpu.kernel(5000)

    assert model_of(tmp_path, step, records_syncs=True).programs[0].unawaited_transfers == 0


@pytest.mark.parametrize(("host_us", "kernel_us", "faster_ms"), [(100, 1000, 25), (1000, 100, 50)])
def test_faster_kernels_shorten_only_a_step_that_the_gpu_bounds(tmp_path, host_us, kernel_us, faster_ms):
    def step(gpu):
        for _ in range(50):
            gpu.work(host_us)
            gpu.kernel(kernel_us)

    model = model_of(tmp_path, step)
    assert model.replay_ms == pytest.approx(50, rel=0.01)
    assert predicted_ms(model, clock_ratio=clock_for(0.5)) == pytest.approx(faster_ms, rel=0.01)
    assert model.programs[0].point_count < 20


@pytest.mark.parametrize("stretch", [0.5, 1, 2])
def test_a_full_queue_is_waiting_and_bounds_the_hosts_lead(tmp_path, stretch):
    def job(stretch):
        def step(gpu):
            gpu.work(300_000)
            for _ in range(2000):
                gpu.kernel(100 * stretch)

        return step

    model = model_of(tmp_path, job(1))
    assert predicted_ms(model, clock_ratio=clock_for(stretch)) == pytest.approx(
        played_ms(job(stretch)), rel=0.02
    )


@pytest.mark.parametrize("by_host", [False, True])
def test_records_show_a_wait_for_another_stream_that_cost_nothing(tmp_path, by_host):
    def step(gpu):
        gpu.kernel(8000, stream=SIDE)
        mark = gpu.mark(SIDE)
        gpu.kernel(10_000, "vectorized_elementwise_kernel")
        if by_host:
            gpu.sync_stream()
            gpu.sync_event(mark)
        else:
            gpu.wait(COMPUTE, mark)
        gpu.kernel(10_000)
        gpu.sync_device()

    model = model_of(tmp_path, step, records_syncs=True)
    assert predicted_ms(model, clock_ratio=clock_for(2)) == pytest.approx(16 + 20, rel=0.01)


def test_timing_shows_a_wait_for_another_stream_that_cost_something(tmp_path):
    def step(gpu):
        gpu.kernel(8000, stream=SIDE)
        gpu.wait(COMPUTE, gpu.mark(SIDE))
        gpu.kernel(10_000)
        gpu.sync_device()

    assert predicted_ms(model_of(tmp_path, step), clock_ratio=clock_for(0.5)) == pytest.approx(9, rel=0.01)


def test_a_delay_without_a_cause_is_kept_and_pointed_out(tmp_path):
    def step(gpu):
        gpu.kernel(10)
        gpu.wait(COMPUTE, (SIDE, gpu.now + 5000, 0))
        gpu.kernel(10_000)
        gpu.sync_device()

    model = model_of(tmp_path, step)
    assert model.critical_path()["other"] == pytest.approx(5, rel=0.01)
    assert "no cause" in model.programs[0].guesses[0]


@pytest.mark.parametrize("backlog", [False, True])
def test_the_hosts_head_start_does_not_outlast_the_recording(tmp_path, backlog):
    events = queued_steps(54, compute=10_000, comm=100, hidden=0, host=6000, syncs_every=100)
    events = recorded(events, 50, 53, backlog)
    model = read_model(write_job(tmp_path, [events, events]), workers=1)
    assert model.replay_ms == pytest.approx(10.1, rel=0.01)
    assert predicted_ms(model, clock_ratio=clock_for(0.1)) == pytest.approx(6, rel=0.01)


def test_the_messages_of_a_pipeline_on_gpus_are_transfers(tmp_path):
    model = read_model(write_job(tmp_path, gpipe([4000, 8000, 4000], 500, writer=Nccl)), workers=1)
    assert abs(model.error_pct) < 1
    assert len(model.graph.transfers) == 4 * 16
    assert predicted_ms(model, bandwidth_bps=1e8) > 8 * 80  # A stage sends 8 messages of 80 ms.


def test_each_message_of_a_batch_is_priced(tmp_path):
    ranks = [Nccl(), Nccl()]
    for rank, own in enumerate(ranks):
        for step in range(STEPS):
            now = START_US + 2000 * step
            own.events.append(span("user_annotation", f"ProfilerStep#{step}", now, 2000))
            own.call("send", 1 - rank, now + 1)
            own.call("recv", 1 - rank, now + 2)
            own.kernel(SEND_RECV, 20, now + 3, 1000)
    model = read_model(write_job(tmp_path, [own.events for own in ranks]), workers=1)
    assert sorted(one.links for one in model.graph.transfers) == [("rank 0",)] * STEPS + [("rank 1",)] * STEPS


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda events: [*events, span("user_annotation", "gloo:all_reduce", START_US, 9)], "with NCCL"),
        (lambda events: [one for one in events if one["cat"] != "cuda_runtime"], "no launches"),
        (lambda events: [one for one in events if one["cat"] != "user_annotation"], "no steps"),
    ],
)
def test_what_holds_no_program_is_refused(tmp_path, change, reason):
    events = change(PlayedGpu().play(random_job(0)).events)
    with pytest.raises(NotReplayable, match=reason):
        read_model(write_job(tmp_path, [events]), workers=1)


@pytest.mark.parametrize(
    ("name", "work"),
    [
        ("ampere_sgemm_128x64_nn", Work.MATRIX_KERNEL),
        ("void cutlass::Kernel<cutlass_80_tensorop_s1688>(Params)", Work.MATRIX_KERNEL),
        ("Cijk_Ailk_Bljk_HHS_BH_MT128x128x32", Work.MATRIX_KERNEL),
        ("void pytorch_flash::flash_fwd_kernel<Traits>(Params)", Work.MATRIX_KERNEL),
        ("volta_scudnn_128x64_relu_interior_nn_v1", Work.MATRIX_KERNEL),
        ("void at::native::vectorized_elementwise_kernel<4, Gelu>(int)", Work.STREAMING_KERNEL),
        ("void cudnn::ops::nchwToNhwcKernel<float>(float*)", Work.STREAMING_KERNEL),
        ("void cudnn::bn_fw_tr_1C11_kernel_NCHW<float>(float*)", Work.OTHER_KERNEL),
        ("void at::native::reduce_kernel<512, ConvertOp>(R)", Work.OTHER_KERNEL),
    ],
)
def test_kernels_are_sorted_by_what_bounds_them(name, work):
    assert work_of(name) == work


@pytest.mark.parametrize("seed", range(60))
def test_lost_and_mistimed_spans_give_no_cycle_and_no_negative_work(tmp_path, seed):
    rng = random.Random(seed)
    lost, skew_us = rng.choice([0.02, 0.3, 0.9]), rng.choice([0, 30, 5000])
    events = [
        event | {"ts": event["ts"] + rng.randint(-skew_us, skew_us)}
        for event in PlayedGpu(records_syncs=seed % 2).play(random_job(seed)).events
        if event["name"].startswith("ProfilerStep") or rng.random() > lost
    ]
    # A launch that has lost its kernel is refused before any graph is built.
    ran = {event["args"]["correlation"] for event in events if event["cat"] == "kernel"}
    events = [one for one in events if "LaunchKernel" not in one["name"] or one["args"]["correlation"] in ran]
    try:
        model = read_model(write_job(tmp_path, [events]), workers=1)
    except NotReplayable as reason:
        is_by_the_check = any(sign in str(reason) for sign in ("traces lack", "were cut", "nobody waiting"))
        assert is_by_the_check or (lost == 0.9 and "circle" not in str(reason))
    else:
        assert model.graph.work.min() > -1
        assert sum(model.critical_path().values()) == pytest.approx(model.replay_ms)
