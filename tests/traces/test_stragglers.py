import random

import pytest

from bpfkit.traces.analysis import measure
from tests.traces.synthetic import (
    START_US,
    cpu_events,
    document,
    gpu_events,
    shifted,
    span,
    write,
    write_job,
    write_run,
)


def slowed(*ranks, us=2000):
    return lambda rank, step: us * (rank in ranks)


@pytest.mark.parametrize(("ranks", "slow"), [(2, [0]), (3, [2]), (8, [5]), (8, [4, 5, 6, 7])])
def test_slow_ranks_are_named(tmp_path, ranks, slow):
    analysis = measure(write_job(tmp_path, gpu_events(ranks, delay=slowed(*slow))))
    assert analysis.stragglers == slow
    assert [row.delay_ms for row in analysis.arrivals] == [2 * (rank in slow) for rank in range(ranks)]


def test_always_last_by_a_trifle_is_no_straggler(tmp_path):
    analysis = measure(write_job(tmp_path, gpu_events(4, delay=slowed(1, us=50))))
    assert (analysis.arrivals[1].times_last, analysis.stragglers) == (4, [])


def test_one_hiccup_is_no_straggler(tmp_path):
    events = gpu_events(4, steps=8, delay=lambda rank, step: 500_000 * (rank == 1 and step == 5))
    assert measure(write_job(tmp_path, events)).stragglers == []


@pytest.mark.parametrize("seed", range(15))
def test_noise_names_nobody_and_hides_nobody(tmp_path, seed):
    rng = random.Random(seed)
    ranks, steps = rng.choice([2, 4, 8]), rng.randrange(5, 12)
    healthy = gpu_events(ranks, steps, lambda rank, step: round(rng.expovariate(1 / 1000)))
    assert measure(write_job(tmp_path / "healthy", healthy)).stragglers == []
    slow = gpu_events(ranks, steps, lambda rank, step: round(rng.expovariate(1 / 1000)) + 6000 * (rank == 1))
    assert measure(write_job(tmp_path / "slow", slow)).stragglers == [1]


@pytest.mark.parametrize("us", [50_000, -3_600_000_000])
def test_a_wrong_clock_makes_no_straggler_and_hides_none(tmp_path, us):
    events = gpu_events(4, delay=slowed(1))
    events[3] = shifted(events[3], us)
    analysis = measure(write_job(tmp_path, events))
    assert analysis.stragglers == [1]
    assert [rank.clock_offset_us for rank in analysis.ranks] == [0, 0, 0, us]


def only_broadcasts(events):
    return [
        [event | {"name": event["name"].replace("all_reduce", "broadcast")} for event in own]
        for own in events
    ]


def test_without_any_way_to_align_clocks_nobody_is_judged(tmp_path):
    events = only_broadcasts(cpu_events())
    analysis = measure(write_job(tmp_path, [events[0], shifted(events[1], 50_000)]))
    assert analysis.arrivals == []
    assert "clock is left as recorded" in analysis.notes[0]


def test_the_runs_offsets_serve_where_collectives_cannot(tmp_path):
    analysis = measure(write_run(tmp_path, only_broadcasts(cpu_events()), offsets=[-0.5, 2.0]))
    assert [rank.clock_offset_us for rank in analysis.ranks] == [-500_000, 2_000_000]
    assert ([row.delay_ms for row in analysis.arrivals], analysis.notes) == ([0, 0], [])


@pytest.mark.parametrize(
    ("events", "true_error_us", "correction_us"),
    [(gpu_events(), 300, 300), (gpu_events(), 9000, 9000), (cpu_events(steps=9, scatter_us=800), 0, 0)],
    ids=["within the measurement's error", "beyond what is possible", "scatter alone"],
)
def test_collectives_refine_the_runs_offsets(tmp_path, events, true_error_us, correction_us):
    run = write_run(tmp_path, [events[0], shifted(events[1], true_error_us)], offsets=[0, 1.0])
    assert measure(run).ranks[1].clock_offset_us == 1_000_000 + correction_us


def test_ranks_that_recorded_different_steps_are_matched_step_by_step(tmp_path):
    events = gpu_events(2, steps=6, delay=slowed(0))
    events[1] = events[1][len(events[1]) // 3 :]
    analysis = measure(write_job(tmp_path, events))
    assert (analysis.arrivals[0].collectives, analysis.stragglers, analysis.ranks[1].clock_offset_us) == (
        4,
        [0],
        0,
    )


def test_sequence_numbers_match_collectives_without_steps(tmp_path):
    events = [
        [e for e in own if "ProfilerStep" not in e["name"]] for own in gpu_events(2, steps=9, delay=slowed(1))
    ]
    for own in events:
        for number, kernel in enumerate(event for event in own if "nccl" in event["name"]):
            kernel["args"]["Seq"] = number
    first = next(event["args"]["correlation"] for event in events[0] if "nccl" in event["name"])
    events[0] = [event for event in events[0] if event.get("args", {}).get("correlation") != first]
    analysis = measure(write_job(tmp_path, events))
    assert [(row.collectives, row.times_last) for row in analysis.arrivals] == [(8, 0), (8, 8)]


def test_groups_are_matched_apart(tmp_path):
    for pair, delay in enumerate((slowed(), slowed(1))):
        for member, own in enumerate(gpu_events(2, delay=delay)):
            for kernel in (event for event in own if "nccl" in event["name"]):
                kernel["args"]["Process Group Name"] = f"pair{pair}"
            rank = 2 * pair + member
            write(tmp_path / f"{rank}.json", document(shifted(own, 777 * pair), rank, 4))
    assert measure(tmp_path).stragglers == [3]


def test_cycles_that_reuse_step_numbers_are_matched_in_order(tmp_path):
    for cycle in range(2):
        events = gpu_events(2, steps=2, delay=slowed(1))
        write_job(tmp_path / f"iteration{cycle}", [shifted(own, 10**6 * cycle) for own in events])
    analysis = measure(tmp_path)
    assert [(rank.steps, len(rank.files)) for rank in analysis.ranks] == [(4, 2), (4, 2)]
    assert (analysis.arrivals[1].steps, analysis.stragglers) == (4, [1])


def overlapped_cpu_job(late_us, cause):
    """Two all-reduces run beside 40 ms of operators. Rank 1 sleeps first, or its first operator is slower."""
    events = [[], []]
    for step in range(5):
        now, end = START_US + 200_000 * step, 45_000 + late_us
        for own, lag in zip(events, (0, late_us), strict=True):
            slept = lag * (cause == "sleep")
            own.append(span("user_annotation", f"ProfilerStep#{step}", now, end))
            own.append(span("cpu_op", "aten::mm", now + slept, 40_000 + lag - slept))
            for thread, (start, done) in enumerate([(15_000, 18_000 + late_us), (40_000, end)]):
                own.append(
                    span(
                        "user_annotation",
                        "gloo:all_reduce",
                        now + start + lag,
                        done - start - lag,
                        tid=thread,
                    )
                )
    return events


def test_a_lag_that_shows_at_two_collectives_counts_once(tmp_path):
    late = measure(write_job(tmp_path, overlapped_cpu_job(10_000, "sleep"))).arrivals[1]
    assert (late.times_last, late.delay_ms, late.straggler) == (10, 10, True)


@pytest.mark.parametrize(("late_us", "named"), [(10_000, []), (40_000, [1])])
def test_slower_operators_on_a_cpu_must_be_more_than_a_busy_core(tmp_path, late_us, named):
    analysis = measure(write_job(tmp_path, overlapped_cpu_job(late_us, "work")))
    assert (analysis.arrivals[1].delay_ms, analysis.stragglers) == (late_us / 1000, named)
