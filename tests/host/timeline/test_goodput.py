import random

import pytest

from tests.harness.failing import Script, Worker, result_after
from tests.harness.judging import check_named

MS = {"abs": 0.002}


def two_hosts(pace_s=0.1, tells=("log", "log"), **telling):
    workers = [Worker(f"node{n}", pace_s, how, **telling) for n, how in enumerate(tells)]
    return Script(origin=workers[0].now + pace_s), workers


def take(workers, count, extra_s=0.0):
    for worker in workers:
        worker.take(count, extra_s)


def restart_all(script, workers, failed_at, down_s, number, policy="job"):
    for worker in workers:
        if policy == "job":
            script.say("restarted", worker.name, failed_at + down_s / 4)
            script.say("resumed", worker.name, failed_at + down_s + worker.pace_s)
        worker.start_again(failed_at + down_s / 4, failed_at + down_s, number)


def kill_and_restart(script, workers, after_s, down_s, number, victim="node1"):
    at = workers[0].now + after_s
    script.say("failed", victim, at, cue=script.event(f"kill {victim}", at))
    restart_all(script, workers, at, down_s, number)


@pytest.mark.parametrize("seed", range(60))
def test_goodput_and_its_parts_are_the_jobs_own(tmp_path, seed):
    draw = random.Random(seed)
    pace_s, saves_every = draw.choice([0.02, 0.1, 1.5]), draw.choice([5, 10, 1000])
    how = draw.choice(["log", "printed", "hook"])
    telling = {"every": draw.choice([1, 1, 5]), "first_number": draw.choice([0, 1, 5001])}
    script, workers = two_hosts(pace_s, (how, draw.choice([how, None])), **telling)
    lost = dict.fromkeys(("detecting", "restarting", "slowed"), 0.0)
    failures = draw.choice([1, 5])
    take(workers, 12)
    for _ in range(failures):
        if draw.random() < 0.3:
            script.event("pause node0 for 2s", workers[0].now + pace_s / 2, 2)
            take(workers, 1, extra_s=2)
            take(workers, 3)
            lost["slowed"] += 2
        after_s, down_s = draw.uniform(0.1, 0.9) * pace_s, draw.uniform(1, 20)
        saved = workers[0].number // saves_every * saves_every
        kill_and_restart(script, workers, after_s, down_s, saved, draw.choice(["node0", "node1"]))
        lost["detecting"] += after_s
        lost["restarting"] += down_s
        take(workers, draw.choice([1, 3, 17, 40]))
    take(workers, max(workers[0].times_taken) - workers[0].number + 10)

    result, own = result_after(tmp_path, script, workers), workers[0]
    assert result["valid"], result["reasons"]
    assert (result["restarts"], result["repeated_steps"]) == (failures, own.repeated)
    # The first step lies before the clock's start, unless it had to be taken again.
    was_first_repeated = own.times_taken[1] > 1
    kept, elapsed_s = own.number - 1 + was_first_repeated, own.now - script.origin
    lost["repeating"] = (own.repeated - was_first_repeated) * pace_s
    assert result["elapsed_s"] == pytest.approx(elapsed_s, **MS)
    assert result["goodput"] == pytest.approx(kept * pace_s / elapsed_s, abs=0.0001)
    assert result["lost_s"] == pytest.approx(lost, **MS)
    assert result["undisturbed_step_ms"] == pytest.approx(1000 * pace_s)


def test_with_restarts_the_mean_step_and_the_throughput_are_of_kept_steps(tmp_path):
    script, workers = two_hosts()
    take(workers, 25)
    kill_and_restart(script, workers, 0.05, 3.45, 20)
    take(workers, 22)
    result = result_after(tmp_path, script, workers)
    # Steps 3 to 42 took 4 s, and 0.5 s were repeated, and 3.5 s passed between the two processes.
    assert result["mean_step_ms"] == pytest.approx(8000 / 40)
    assert result["samples_per_s"] == pytest.approx(16 * 40 / 8)


@pytest.mark.parametrize(
    ("tells", "every", "why"),
    [((None, None), 1, "bpfkit.log(step=n)"), (("log", None), 20, "too seldom")],
)
def test_without_the_jobs_numbers_goodput_is_withheld(tmp_path, tells, every, why):
    script, workers = two_hosts(tells=tells, every=every)
    take(workers, 25)
    kill_and_restart(script, workers, 0.05, 3, 20)
    take(workers, 15)
    result = result_after(tmp_path, script, workers)
    assert result["valid"] and result["restarts"] == 1
    for figure in ("repeated_steps", "goodput", "lost_s", "mean_step_ms", "samples_per_s"):
        assert result[figure] is None
        assert why in result["withheld"][figure]


def test_a_number_that_counts_something_else_is_not_taken_for_steps(tmp_path):
    script, workers = two_hosts(tells=("log", None))
    take(workers, 25)
    kill_and_restart(script, workers, 0.05, 3, 20)
    take(workers, 15)
    for line in workers[0].metrics:
        line["step"] *= 4  # micro-batches
    assert "went from 4 to 8" in result_after(tmp_path, script, workers)["withheld"]["repeated_steps"]


def test_a_metric_that_is_logged_before_its_step_does_not_pass_for_a_repeat(tmp_path):
    script, workers = two_hosts(tells=("log", None))
    take(workers, 25)
    kill_and_restart(script, workers, 0.05, 3, 20)
    take(workers, 15)
    own = workers[0].metrics
    own += [line | {"name": "val", "step": line["step"] + 1} for line in own[4::5]]
    assert result_after(tmp_path, script, workers)["repeated_steps"] == 5


def healing_job(victim_returns):
    """The survivor waits 5 s for the dead, and then steps faster, as it has nobody to exchange with."""
    script, (survivor, victim) = two_hosts()
    take([survivor, victim], 21)
    at = victim.now + 0.05
    script.say("failed", "node1", at, cue=script.event("kill node1", at))
    survivor.step(extra_s=5)
    survivor.take(1)
    survivor.take(60, extra_s=-0.02)
    if victim_returns:
        victim.start_again(at, survivor.now, survivor.number)
        script.say("restarted", "node1", at)
        script.say("resumed", "node1", victim.now + 0.1)
        take([survivor, victim], 80)
    return script, [survivor, victim]


@pytest.mark.parametrize(("victim_returns", "elapsed_s"), [(True, 20), (False, 12)])
def test_a_host_that_heals_loses_its_own_time_and_its_peer_only_the_wait(tmp_path, victim_returns, elapsed_s):
    result = result_after(tmp_path, *healing_job(victim_returns), restart="host")
    assert result["valid"] and result["repeated_steps"] == 0
    assert result["events"][0]["stall_s"] == pytest.approx(5, **MS)
    assert result["goodput_by_host"] == pytest.approx(
        {"node0": 1 - 5 / elapsed_s, "node1": 1 - 10 / elapsed_s}, abs=0.0001
    )
    assert result["lost_s"] == pytest.approx(
        {"detecting": (5 + 0.05) / 2, "restarting": 9.95 / 2, "repeating": 0, "slowed": 0}, **MS
    )


def test_a_jobs_own_restart_is_accounted_alike(tmp_path):
    script, workers = two_hosts(tells=("log", None))
    take(workers, 25)
    at = workers[0].now + 0.05
    script.event("kill node1", at)
    restart_all(script, workers, at, 4, 20, policy="never")
    take(workers, 15)
    result = result_after(tmp_path, script, workers, restart="never", group_size=2)
    assert (result["valid"], result["restarts"], result["repeated_steps"]) == (True, 1, 5)
    assert result["lost_s"] == pytest.approx(
        {"detecting": 1.05, "restarting": 3, "repeating": 0.5, "slowed": 0}, **MS
    )


@pytest.mark.parametrize("policy", ["job", "never"])
@pytest.mark.parametrize("steps_after_the_cut", [0, 12])
def test_a_failure_is_the_experiments_only_if_an_event_caused_it(tmp_path, policy, steps_after_the_cut):
    script, workers = two_hosts()
    take(workers, 25)
    script.event("cut node1 for 1s", workers[0].now + 0.05, 1, dropped_bytes=1)
    take(workers, steps_after_the_cut, extra_s=0.05)
    at = workers[0].now + 600  # NCCL's timeout
    if policy == "job":
        script.say("failed", "node0", at, why="rank 0 exited with code 1")
    restart_all(script, workers, at, 4, 20, policy)
    take(workers, 50)
    result = result_after(tmp_path, script, workers, restart=policy)
    assert result["restarts"] == 1 and result["lost_s"]["detecting"] >= 600
    assert check_named("ran_once", result)["state"] == ("failed" if steps_after_the_cut else "held")
    assert result["valid"] or "no event had caused that" in result["reasons"][0]


def test_slow_needs_no_step_numbers_and_is_proven_by_the_time_stopped(tmp_path):
    script, workers = two_hosts(tells=(None, None))
    take(workers, 21)
    script.event("slow node1 2x for 2s", workers[0].now, 2, stopped_s=1)
    take(workers, 10, extra_s=0.1)
    take(workers, 10)
    result = result_after(tmp_path, script, workers, restart="never")
    assert (result["valid"], result["goodput"], result["lost_s"]["slowed"]) == (True, 0.8, 1)
    assert result["events"][0] | {"stall_s": None} == {
        "what": "slow node1 2x for 2s",
        "name": "slow",
        "host": "node1",
        "source": "asked",
        "asked_s": 2,
        "asked_step": None,
        "happened_s": 2,
        "happened_step": None,
        "ended_s": 4,
        "value": 2,
        "measured": 2,
        "stall_s": None,
    }

    script.lines[-1]["seen"]["stopped_s"] = 0.5
    assert "1.33 times" in result_after(tmp_path, script, workers, restart="never")["reasons"][0]


def test_an_event_that_did_not_happen_makes_the_run_invalid(tmp_path):
    script, workers = two_hosts()
    take(workers, 20)
    script.event("pause node1 for 1s", script.origin + 1)
    script.lines[-1] |= {"kind": "missed", "why": "it was down"}
    script.event("kill node0", script.origin + 60)
    del script.lines[-1]
    result = result_after(tmp_path, script, workers)
    assert [event["happened_s"] for event in result["events"]] == [None, None]
    assert result["reasons"] == [
        "'1s pause node1 for 1s' did not happen on node1: it was down",
        "'60s kill node0' did not happen: the job ended before that",
    ]


def test_with_no_undisturbed_step_goodput_is_withheld(tmp_path):
    script, workers = two_hosts()
    script.event("slow node1 2x", script.origin)
    take(workers, 20)
    result = result_after(tmp_path, script, workers, restart="never")
    assert result["goodput"] is None and "undisturbed" in result["withheld"]["goodput"]
    assert result["mean_step_ms"] == pytest.approx(100)


def test_a_job_that_is_cut_short_has_lost_the_time_since_its_last_step(tmp_path):
    script, workers = two_hosts()
    take(workers, 21)
    at = workers[0].now + 0.05
    script.say("failed", "node1", at, cue=script.event("kill node1", at))
    ending = {"exit_code": 143, "reason": "stopped", "since": script.origin + 10, "time": script.origin + 11}
    result = result_after(tmp_path, script, workers, fields={"ending": ending})
    assert (result["goodput"], result["lost_s"]["restarting"]) == (0.2, 7.95)


@pytest.mark.parametrize(("tells", "samples_per_s"), [("log", 8 * (38 + 18) / 8), (None, None)])
def test_hosts_that_keep_their_own_pace_have_a_throughput_if_each_tells_its_number(
    tmp_path, tells, samples_per_s
):
    script, (fast, slow) = two_hosts(tells=("log", tells))
    fast.take(22)
    slow.take(2)
    slow.take(10, extra_s=0.1)
    kill_and_restart(script, [fast, slow], 0, 4.2, 22)
    slow.number = 12
    fast.take(18)
    slow.take(8, extra_s=0.125)
    result = result_after(tmp_path, script, [fast, slow])
    assert result["samples_per_s"] == pytest.approx(samples_per_s)
    assert tells or "each host tell its step number" in result["withheld"]["samples_per_s"]


@pytest.mark.parametrize("event", ["latency 5ms", "pause node1 for 0.1s"])
def test_a_number_that_starts_anew_in_each_epoch_is_no_repeat(tmp_path, event):
    script, workers = two_hosts()
    take(workers, 19)
    script.event(event, workers[0].now + 0.05)
    take(workers, 21)
    for line in (line for worker in workers for line in worker.metrics):
        line["step"] = (line["step"] - 1) % 20
    result = result_after(tmp_path, script, workers)
    assert (result["repeated_steps"], result["mean_step_ms"]) == (0, pytest.approx(100))


def test_a_number_that_each_life_tells_once_may_be_anything(tmp_path):
    script, workers = two_hosts(every=30)
    take(workers, 55)
    kill_and_restart(script, workers, 0.05, 3, 40)
    take(workers, 30)
    assert "too seldom" in result_after(tmp_path, script, workers)["withheld"]["goodput"]


def test_a_host_that_restarts_alone_is_named_if_it_tells_no_number(tmp_path):
    script, workers = healing_job(victim_returns=True)
    workers[1].metrics = []
    assert result_after(tmp_path, script, workers, restart="host")["withheld"]["goodput"].startswith(
        "node1: "
    )


def save_every_20(workers, last, shift):
    """A save takes 3 s, which fall into the step that it follows, or into the next one."""
    while workers[0].number < last:
        is_resuming = workers[0].steps and workers[0].now > workers[0].steps[-1]["end"]
        number = workers[0].number + 1 - shift
        take(workers, 1, extra_s=3 if number and number % 20 == 0 and not is_resuming else 0)


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize("at_step", [38, 39, 40, 43])
def test_slow_checkpoints_are_not_blamed_on_an_event_beside_them(tmp_path, shift, at_step):
    script, workers = two_hosts()
    save_every_20(workers, at_step, shift)
    script.event("pause node1 for 0.05s", workers[0].now + 0.01, 0.05)
    save_every_20(workers, at_step + 1, shift)
    for worker in workers:
        worker.now = worker.steps[-1]["end"] = worker.now + 0.05
    save_every_20(workers, 78, shift)
    kill_and_restart(script, workers, 0.02, 4, 60)
    save_every_20(workers, 110, shift)
    result = result_after(tmp_path, script, workers)
    assert result["lost_s"] == pytest.approx(
        {"detecting": 0.02, "restarting": 4, "repeating": 1.8, "slowed": 0.05}, **MS
    )
    assert result["events"][0]["stall_s"] == pytest.approx(0.05, **MS)
    assert result["undisturbed_step_ms"] == pytest.approx(100 + 3000 / 20)


def test_long_steps_with_no_known_period_withhold_a_short_runs_goodput(tmp_path):
    script, workers = two_hosts()
    save_every_20(workers, 19, shift=0)
    script.event("pause node1 for 0.05s", workers[0].now + 0.01, 0.05)
    save_every_20(workers, 50, shift=0)
    assert "take more steps" in result_after(tmp_path, script, workers)["withheld"]["goodput"]


def test_a_job_that_is_given_up_has_that_as_its_reason(tmp_path):
    script, workers = two_hosts()
    take(workers, 10)
    script.say("gave_up", "node1", workers[0].now + 1, why="it failed 10 times in a row")
    assert result_after(tmp_path, script, workers)["reasons"] == [
        "the job was given up: it failed 10 times in a row"
    ]


@pytest.mark.parametrize(("event", "unasked"), [("loss 100% for 9s", 0), ("loss 1% for 9s", 1)])
def test_a_timeout_is_excused_by_an_outage_and_by_no_other_condition(tmp_path, event, unasked):
    script, workers = two_hosts()
    take(workers, 25)
    script.event(event, workers[0].now + 0.05)
    script.say("failed", "node0", workers[0].now + 5, why="rank0 exited with 1")
    assert result_after(tmp_path, script, workers, restart="never")["unasked_failures"] == unasked
