"""The launchers' pure decisions, on seeded cases."""

import random

import pytest

from bpfkit.job.launcher.channel import ClockOffset
from bpfkit.job.launcher.progress import RankProgress
from bpfkit.job.launcher.restart_policy import Restarts
from bpfkit.job.launcher.schedule import Schedule

SEEDS = range(30)
HOSTS = ["a", "b", "c"]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_clocks_offset_is_known_within_half_the_quickest_round_trip(seed):
    chance, clock = random.Random(seed), ClockOffset()
    ahead_s = chance.uniform(-1000, 1000)
    trips = [(chance.expovariate(20), chance.expovariate(20)) for _ in range(10)]
    for sent, (there, back) in enumerate(trips):
        clock.add(sent, sent + there + ahead_s, sent + there + back)

    assert abs(clock.seconds - ahead_s) <= min(map(sum, trips)) / 2


@pytest.mark.parametrize("seed", SEEDS)
def test_each_turn_of_a_cue_is_called_once_however_seldom_the_clock_is_read(seed):
    chance = random.Random(seed)
    cues = [
        {
            "at_s": chance.randint(0, 30),
            "at_step": None,
            "for_s": chance.choice([None, 2]),
            "every_s": every_s,
        }
        for every_s in chance.choices([None, 3, 7], k=5)
    ] + [{"at_s": None, "at_step": 20, "for_s": 2, "every_s": None}]
    schedule, calls, now = Schedule(cues), [], 100
    assert not list(schedule.calls_until(1e9))
    for step in range(1, 41):  # step 1 ends at 100, and each takes a second
        schedule.reach(step, 99 + step)
    while now < 150:
        now = min(now + chance.uniform(0, 9), 150)
        calls += schedule.calls_until(now)

    assert calls == sorted(calls)
    for index, cue in enumerate(cues):
        begins = list(range(119 if cue["at_step"] else 100 + cue["at_s"], 151, cue["every_s"] or 999))
        ends = [at + 2 for at in begins if cue["for_s"] and at + 2 <= 150]
        own = [call for call in calls if call.cue == index]
        assert [call.time for call in own if call.begins] == begins
        assert [round(call.time) for call in own if not call.begins] == ends
        assert [schedule.turn_of(index, at) for at in begins] == list(range(len(begins)))


@pytest.mark.parametrize("way", ["log", "printed", "hook"])
@pytest.mark.parametrize("seed", SEEDS)
def test_progress_is_the_steps_that_were_kept(seed, way):
    chance, progress = random.Random(seed), RankProgress()
    first, every = chance.choice([0, 1, 5000]), chance.choice([1, 3])
    count = done = now = 0
    for _ in range(5):
        done, born, known = chance.randint(0, done), now + 0.1, []
        for taken in range(chance.randint(8, 20)):
            done, count, now = done + 1, count + 1, now + 1
            own = first + done
            if way == "log" and done % every == 0:
                progress.take_metric({"name": "loss", "step": own, "counted": count, "time": now - 0.2})
            if way == "log" and done % 6 == 0:  # numbered by the epoch
                progress.take_metric({"name": "val", "step": done // 6, "counted": count, "time": now - 0.1})
            line = {"step": done if way == "hook" else count, "end": now}
            birth = {} if taken else {"born": born, "is_own_count": way == "hook"}
            if reach := progress.take_step(line | birth):
                known.append(reach.step - done)
            if way == "printed" and done % every == 0:
                progress.take_metric({"name": "step", "value": own, "step": count, "time": now + 0.05})
        assert len(known) >= 5
        assert set(known) == {0}


def test_a_number_that_starts_anew_in_each_epoch_leaves_the_progress_to_the_count():
    progress = RankProgress()
    for count in range(1, 61):
        progress.take_metric({"name": "loss", "step": count % 20, "counted": count, "time": count - 0.5})
        birth = {"born": count - 0.9} if count in (1, 31) else {}
        reach = progress.take_step({"step": count, "end": count} | birth)

    assert (reach.step, reach.is_told, reach.counts(job_tells=True)) == (60, False, True)


def test_a_rank_that_heals_from_its_peers_catches_up_with_them():
    progress, reached = RankProgress(), []
    for count, own in enumerate([0, 1, 2, 0, 50, 51], 1):
        progress.take_metric({"name": "loss", "step": own, "counted": count, "time": count - 0.5})
        birth = {} if own else {"born": count - 0.9}
        reached.append(progress.take_step({"step": count, "end": count} | birth).step)

    assert reached == [1, 2, 3, 1, 51, 52]


@pytest.mark.parametrize("policy", ["job", "host"])
@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_that_gets_further_is_restarted_once_for_each_failure(seed, policy):
    chance, restarts = random.Random(seed), Restarts(policy, HOSTS, HOSTS)
    lives = dict.fromkeys(HOSTS, 0)
    for _ in range(30):
        victim = chance.choice(HOSTS)
        struck = HOSTS if policy == "job" else [victim]
        assert restarts.failed(victim, lives[victim], by_kill=chance.random() < 0.5) == (struck, None)
        *early, last = chance.sample(struck, len(struck))
        for host in early:
            restarts.finished(host, lives[host])
            assert restarts.failed(host, lives[host], by_kill=False) is None
            assert not restarts.gone(host)
        assert restarts.gone(last) == struck
        assert restarts.failed(victim, lives[victim], by_kill=False) is None
        lives |= {host: lives[host] + 1 for host in struck}
        restarts.progressed(is_told=True)
        assert (restarts.lives, restarts.is_over) == (lives, False)


@pytest.mark.parametrize(
    ("history", "is_given_up"),
    [
        # A crash, a kill, a new highest step that the job has told, and a step that it has not.
        ("cc", False),
        ("ccc", True),
        ("cctcc", False),
        ("cscsc", True),
        ("cckcc", False),
        ("k" * 9, False),
        ("k" * 10, True),
        ("cckcckcckc", True),
        ("ks" * 20, False),
    ],
)
def test_a_job_that_gets_no_further_is_given_up(history, is_given_up):
    restarts, reasons = Restarts("job", ["a"], ["a"]), []
    for letter in history:
        if letter in "ts":
            restarts.progressed(is_told=letter == "t")
        else:
            reasons.append(restarts.failed("a", restarts.lives["a"], by_kill=letter == "k").gives_up)
            restarts.gone("a")

    assert not any(reasons[:-1])
    assert bool(reasons[-1]) == is_given_up


@pytest.mark.parametrize("by_kill", [True, False])
def test_the_survivors_end_leaves_a_victim_out_but_not_a_host_that_has_crashed(by_kill):
    restarts = Restarts("host", HOSTS, ["a", "b"])
    restarts.failed("b", 0, by_kill=by_kill)
    assert not restarts.is_over

    restarts.finished("a", 0)

    assert restarts.is_over == by_kill
