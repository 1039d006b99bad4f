import os
import random
from collections import Counter

import pytest

from bpfkit.common.files import write_json
from bpfkit.config.host import Host, Slots
from bpfkit.config.job import Job
from bpfkit.config.project import load_project
from bpfkit.errors import InputError
from bpfkit.host import processes
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.state import state_of
from bpfkit.sched.capacity import Capacity
from bpfkit.sched.job_trace import TraceJob
from bpfkit.sched.models import MODELS
from bpfkit.sched.queue import outcomes
from bpfkit.sched.queue.client import pack
from bpfkit.sched.queue.entries import JobAttempt, QueueEntry, Seat
from bpfkit.sched.queue.machine import GB, Machine, Offer, offer_of
from bpfkit.sched.queue.planner import Planner, seats_by_host
from bpfkit.sched.queue.submission import Submission
from bpfkit.sched.rules import make_rules
from bpfkit.sched.sim.simulation import simulate
from tests.harness import shapes

ROUND_S = 10


def machines_of(*sizes):
    offers = (Offer(tuple(range(gpus)), 3.0 * gpus, 62.5 * gpus, True, 96) for gpus in sizes)
    return {
        f"gpu{n}": Machine(Host(name=f"gpu{n}"), offer=offer, problem=None) for n, offer in enumerate(offers)
    }


def entry_of(job_id, arrival_s, **wishes):
    return QueueEntry(
        id=job_id, uid=0, user="", submitted=arrival_s, submission=Submission(job=Job(), **wishes)
    )


def play(entries, machines, rules, stop_takes_s=lambda: 0, hooked=lambda entry: True):
    """Carries out the planner's decisions second by second, on hosts that are only records."""
    planner, leaves_at = Planner(rules, MODELS, patience_s=6), {}

    def end(entry, ending, now):
        attempt = entry.current
        attempt.ran_s, attempt.released, attempt.ending = now - attempt.started, now, ending
        attempt.saved, attempt.phase = ending == "preempted" and attempt.has_hook, "over"
        entry.outcome = outcomes.outcome_of(entry)
        entry.ended = now if entry.outcome else None

    for now in range(20_000):
        for entry in (entry for entry in entries if entry.current):
            entry.current.step = now
            if entry.work_s(now) >= entry.submission.duration_s:
                end(entry, "finished", now)
        present = [entry for entry in entries if entry.submitted <= now and not entry.outcome]
        for preempt in (now % ROUND_S == 0, False):
            decision = planner.decide(present, machines, now, 0, preempt=preempt)
            for entry in decision.preemptions:
                assert hooked(entry) or entry.submission.restartable
                entry.current.asked_to_stop, leaves_at[entry.id] = now, now + stop_takes_s()
            for entry, grant, seats in decision.assignments:
                assert entry.current is None
                fields = {"speed": grant.speed, "cut_back": grant.cut_back, "has_hook": hooked(entry)}
                entry.attempts.append(
                    JobAttempt(
                        run="", seats=seats, granted=now, started=now, lease_s=9, phase="running", **fields
                    )
                )
            check_nothing_is_shared(present, machines)
            for entry in present:
                if entry.state == "stopping" and leaves_at[entry.id] <= now:
                    end(entry, "preempted", now)
        if all(entry.outcome for entry in entries):
            return
    raise AssertionError("some job never finished")


def check_nothing_is_shared(entries, machines):
    for name, seats in seats_by_host(entries).items():
        offer, slots = machines[name].offer, Counter(slot for seat in seats for slot in seat.slots)
        assert set(slots.values()) == {1}
        assert slots.keys() <= set(offer.slots) - machines[name].strangers.keys()
        assert sum(seat.cores for seat in seats) <= offer.cores + 1e-3
        assert sum(seat.memory_gb for seat in seats) <= offer.memory_gb + 1e-3


@pytest.mark.parametrize("policy", ["fifo", "las", "srtf", "ftf", "tiresias"])
def test_on_hosts_that_take_no_time_the_queue_does_just_what_the_simulator_does(policy):
    rules, machines = make_rules("live", policy=policy, round_s=ROUND_S), machines_of(4, 2, 2)
    for seed in range(3):
        draw = random.Random(seed)
        arrivals = sorted(draw.sample(range(120), 14))
        trace = [
            TraceJob(n, at, draw.choice([1, 1, 2, 4]), draw.randint(5, 70)) for n, at in enumerate(arrivals)
        ]
        entries = [entry_of(j.job_id, j.arrival_s, gpus=j.gpus, duration_s=j.duration_s) for j in trace]
        play(entries, machines, rules)
        simulated = simulate(
            trace, Capacity(machine.whole() for machine in machines.values()), rules
        ).outcomes
        assert [(entry.ended, entry.count("preempted")) for entry in entries] == [
            (pytest.approx(outcome.finish_s), outcome.preemptions) for outcome in simulated
        ]


@pytest.mark.parametrize("seed", range(12))
def test_however_slowly_jobs_stop_nothing_is_given_out_twice_and_all_finish(seed):
    draw, machines = random.Random(seed), machines_of(4, 4, 2)
    machines["gpu0"].strangers = {draw.randrange(4): "somebody"}
    machines["gpu2"].standing = draw.choice(["joined", "drained"])
    rules = make_rules(
        "live",
        policy=draw.choice(["las", "srtf", "ftf", "drf"]),
        allocation=["fair", "tune", "greedy"][seed % 3],
        round_s=ROUND_S,
    )
    entries = [
        entry_of(
            n,
            n * 4,
            gpus=draw.choice([1, 1, 2, 3, 6]),
            duration_s=draw.randint(5, 60),
            model=draw.choice(list(MODELS)),
            restartable=n % 3 == 1,
        )
        for n in range(12)
    ]
    play(entries, machines, rules, lambda: draw.randint(0, 9), hooked=lambda entry: entry.id % 3 == 0)
    assert {entry.outcome for entry in entries} == {"finished"}


def test_two_long_jobs_that_restart_from_nothing_do_not_take_turns_for_ever():
    entries = [entry_of(n, 0, duration_s=100, restartable=True) for n in range(2)]
    play(
        entries, machines_of(1), make_rules("live", policy="las", round_s=ROUND_S), hooked=lambda entry: False
    )
    assert all(0 < entry.count("preempted") <= 5 for entry in entries)


def test_a_host_offers_what_was_declared_or_else_its_part_of_what_was_found():
    survey = {"gpus": [2, 3, 6, 7], "gpus_present": 8, "cores": 64, "memory_bytes": 100 * GB}
    assert offer_of(survey, None) == ((2, 3, 6, 7), 32, 45, True, 64)
    assert offer_of(survey, Slots(2, 10, 8 * GB)) == ((2, 3), 10, 8, True, 64)
    assert offer_of(survey, Slots(99)).slots == (2, 3, 6, 7)
    assert offer_of({**survey, "gpus": [], "gpus_present": 0}, Slots(2)) == ((0, 1), 64, 90, False, 64)


def ended(reason, code=0):
    failure = shapes.failure(exit_code=code) if reason == "failed" else None
    return shapes.job_state(reason=reason, exit_code=code, failure=failure)


@pytest.mark.parametrize(
    ("states", "facts", "ending"),
    [
        ([ended("finished"), ended("finished")], {"cancelled": True}, "finished"),
        ([ended("finished")], {"lost": ["gpu9"]}, "interrupted"),
        ([ended("failed", 1), ended("lease_lapsed", 143)], {}, "interrupted"),
        ([ended("failed", 1), ended("stopped", 143)], {}, "failed"),
        ([ended("failed", 1), ended("stopped", 143)], {"stopped": True}, "preempted"),
        ([ended("failed", 1), ended("preempted")], {}, "failed"),
        ([ended("preempted"), ended("preempted")], {"cancelled": True}, "cancelled"),
        ([{**ended("stopped", 143), "timed_out": True}], {"lost": ["gpu9"], "stopped": True}, "failed"),
        ([{**ended("preempted"), "sighting": {"rank": 0, "time": 5.0}}, ended("failed", 1)], {}, "finished"),
    ],
)
def test_a_job_is_blamed_only_for_its_own_failures(states, facts, ending):
    by_host = {f"gpu{n}": state for n, state in enumerate(states)}
    assert (
        outcomes.judge(by_host, **{"lost": [], "cancelled": False, "stopped": False, **facts}).ending
        == ending
    )


@pytest.mark.parametrize(
    ("history", "outcome"),
    [
        (["aborted"] * 2, None),
        (["aborted"] * 3, "failed"),
        (["aborted", "aborted", "preempted", "aborted"], None),
        (["cut_short"] * 20, None),
        (["interrupted"] * 10, "failed"),
    ],
)
def test_the_queue_gives_up_on_a_job_that_never_gets_anywhere(history, outcome):
    entry = entry_of(1, 0)
    entry.attempts = [JobAttempt(run="", seats=(), granted=0, lease_s=9, ending=ending) for ending in history]
    assert outcomes.outcome_of(entry) == outcome


def attempt_of(**fields):
    return JobAttempt(**{"run": "r", "seats": (), "granted": 0, "lease_s": 9, **fields})


@pytest.mark.parametrize(("ran_s", "outcome"), [((4, 5), None), ((4, 6), "failed")])
def test_a_job_that_has_had_its_time_does_not_go_back_in_line(ran_s, outcome):
    entry = QueueEntry(uid=0, user="", submitted=0, submission=Submission(job=Job(timeout_s=10)))
    entry.attempts = [attempt_of(ending="preempted", ran_s=seconds) for seconds in ran_s]
    assert outcomes.outcome_of(entry) == outcome


@pytest.mark.parametrize("allocation", ["fair", "greedy", "tune", "opt"])
@pytest.mark.parametrize(("sizes", "split"), [((4, 2, 1), [1, 2]), ((4,), None), ((1, 1, 1), None)])
def test_hosts_with_checkpoints_of_their_own_are_replaced_by_hosts_of_the_same_sizes(
    allocation, sizes, split
):
    pinned, behind = entry_of(1, 0, gpus=3), entry_of(2, 1)
    seats = (Seat("a", (0,), 1, 1), Seat("b", (0, 1), 1, 1))
    pinned.attempts = [attempt_of(seats=seats, phase="over", released=1, saved=True, saved_by_host=True)]
    planner = Planner(make_rules("live", allocation=allocation, backfill=False), MODELS, patience_s=6)
    decision = planner.decide([pinned, behind], machines_of(*sizes), 2, 0, preempt=True)
    given = {entry.id: [len(seat.slots) for seat in taken] for entry, _, taken in decision.assignments}
    assert (given.get(1), given[2]) == (split, [1])


@pytest.mark.parametrize(
    ("reason", "code", "boot", "ending"),
    [
        (None, None, "earlier", "interrupted"),
        ("stopped", 137, "earlier", "interrupted"),
        ("failed", 143, "earlier", "interrupted"),
        ("failed", 1, "earlier", "failed"),
        ("finished", 0, "earlier", "failed"),
        (None, None, None, "failed"),
    ],
)
def test_a_reboot_puts_a_job_back_in_line_unless_it_had_ended_there(tmp_path, reason, code, boot, ending):
    folder = RunFolder({"name": "gpu1", "dir": str(tmp_path)}, "r")
    os.makedirs(folder.out)
    process = {"pid": 1, "started": None, "boot": boot or processes.identify(1)["boot"]}
    write_json(folder.started_file, {"process": process, "ranks": [1], "time": 1.0})
    if reason:
        write_json(f"{folder.out}/exit.json", {"reason": reason, "exit_code": code, "time": 9.0})
    states = {"gpu0": ended("failed", 1), "gpu1": state_of(folder)}
    assert outcomes.judge(states, [], cancelled=False, stopped=False).ending == ending


def test_bad_input_is_hopeless_only_for_a_job_that_has_never_run():
    entry, error = entry_of(1, 0), InputError("the image could not be pulled")
    entry.attempts = [attempt_of()]
    assert outcomes.is_hopeless(entry, error) and not outcomes.is_hopeless(entry, OSError())
    entry.attempts.insert(0, attempt_of(started=1.0))
    assert not outcomes.is_hopeless(entry, error)


@pytest.mark.parametrize("outcome", ["finished", "failed", "cancelled"])
@pytest.mark.parametrize("has_hook", [False, True])
def test_what_a_job_saved_by_itself_is_fetched_and_kept_however_it_ends(outcome, has_hook):
    assert outcomes.may_have_saved(attempt_of(started=1.0, ending=outcome, has_hook=has_hook)) != has_hook
    entry = entry_of(1, 0)
    entry.outcome, entry.attempts = (
        outcome,
        [attempt_of(run=run, saved=True, has_hook=has_hook) for run in "ab"],
    )
    assert outcomes.outdated_checkpoints(entry) == (
        ["a", "b"] if has_hook and outcome == "finished" else ["a"]
    )


def test_an_install_of_packages_and_files_can_be_submitted(tmp_path, monkeypatch):
    (tmp_path / "bpfkit.yml").write_text("command: [python]\ninstall:\n  pip: [numpy, ./own.whl]\n")
    (tmp_path / "own.whl").write_text("wheel")
    monkeypatch.chdir(tmp_path)
    packages = pack(load_project(), tmp_path / "queue", install=False).submission.packages
    assert (packages.pip, len(packages.files)) == (("numpy", "./own.whl"), 1)
