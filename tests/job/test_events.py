"""Real launchers on loopback, which keep a timeline."""

import json
import os
import signal
import socket
from contextlib import suppress
from pathlib import Path

import pytest

from bpfkit.host.timeline.cues import cues_of
from bpfkit.host.timeline.parsing import parse_event

ENDLESS = """
import itertools, time, bpfkit
for _ in bpfkit.steps(itertools.count()):
    time.sleep(0.01)
"""

# It saves every tenth step, and stops at step 25 of its first life so that the kill finds it there.
SAVING = """
import os, pathlib, time, bpfkit
saved = pathlib.Path("saved" + os.environ["RANK"])
first = int(saved.read_text()) if saved.exists() else 0
print("life", os.environ["BPFKIT_RESTARTS"], "from", first)
for step in bpfkit.steps(range(first + 1, int(os.environ.get("LAST", 40)) + 1)):
    time.sleep(0.01 if first or step <= 25 else 600)
    bpfkit.log(step=step)
    if step % 10 == 0:
        saved.with_suffix(".new").write_text(str(step))
        saved.with_suffix(".new").replace(saved)
"""


def cues(*events):
    return cues_of({"events": [parse_event(event) for event in events]}, [])


def story(launcher, kind=None):
    lines = map(json.loads, launcher.text("timeline.jsonl").splitlines())
    return [line for line in lines if kind in (None, line["kind"])]


def told(launcher):
    return sorted((line["kind"], line["host"]) for line in story(launcher))


def state_of(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return None


def stop(*hosts):
    for host in hosts:
        host.process.send_signal(signal.SIGTERM)
    for host in hosts:
        host.ends(143, "stopped")


def test_a_pause_stops_one_host_and_all_write_it_down(start):
    first, second = start(ENDLESS, nproc=(1, 2), cues=cues("step 5 pause host1 for 1s"))
    first.wait_for("timeline.jsonl", "ended")
    count = len(second.steps("rank1"))
    second.wait_for("rank1.steps.jsonl", f'"step": {count + 2},')
    stop(first, second)

    for host in (first, second):
        origin, began, ended = story(host)
        assert (began["kind"], began["host"], began["seen"]) == ("began", "host1", {"processes": 2})
        assert origin["time"] < began["due"] == ended["due"] < ended["time"]
        assert began["step"] >= 5
        assert 'secret",' not in (host.control / "launch.json").read_text()
    began, ended = story(second)[1:]
    ends = [line["end"] for line in second.steps("rank1")]
    assert not [end for end in ends if began["time"] + 0.1 < end < ended["time"] - 0.1]
    assert ended["seen"]["stopped_s"] == pytest.approx(ended["time"] - began["time"], abs=0.3)


def test_slow_leaves_a_busy_job_its_share_of_a_core(start):
    script = "import time, bpfkit\nfor _ in bpfkit.steps(range(9**9)):\n    sum(range(99999))\n"
    host = start(script + "    bpfkit.log(cpu=time.process_time())", cues=cues("0s slow host0 4x for 2s"))
    host.wait_for("timeline.jsonl", "ended")
    stop(host)

    _, began, ended = story(host)
    lines = map(json.loads, host.text("rank0.metrics.jsonl").splitlines())
    used = [line["value"] for line in lines if began["time"] < line["time"] < ended["time"]]
    assert 0 < used[-1] - used[0] < 0.5 * (ended["time"] - began["time"])
    assert ended["seen"]["stopped_s"] > 0.5 * (ended["time"] - began["time"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_paused_job_gets_to_handle_the_signal_that_ends_it(start, number):
    handler = f"import signal, sys\nsignal.signal({int(number)}, lambda *_: sys.exit('saved'))"
    host = start(handler + ENDLESS, cues=cues("step 2 pause host0 for 1h"), stop_grace_s=3600)
    host.wait_for("timeline.jsonl", "began")
    assert state_of(host.json("rank0.info.json")["pid"]) == "T"

    host.process.send_signal(number)

    host.ends(128 + number, "stopped")
    assert "saved" in host.text("rank0.log")
    assert [line["kind"] for line in story(host)] == ["origin", "began", "ended"]


def test_a_kill_with_no_policy_fails_the_run_and_names_the_event(start):
    first, second = start(ENDLESS, nproc=(1, 1), cues=cues("step 3 kill host1"))

    second.ends(137, "failed")
    first.ends(143, "stopped")
    assert "the event 'kill host1'" in second.text("rank1.log")
    assert "--restart" in second.text("rank1.log")
    assert "memory" not in second.text("rank1.log")
    assert told(first) == told(second)
    assert [line["cue"] for line in story(first, "failed")] == [0]


def test_a_kill_with_no_policy_spares_the_loop_that_restarts_the_rank(start):
    command = ["sh", "-c", "until python train.py; do :; done"]
    host = start(SAVING, command=command, cues=cues("step 25 kill host0")).ends()

    lines = host.steps("rank0")
    assert [line["step"] for line in lines] == list(range(1, 46))
    assert [line["step"] for line in lines if "born" in line] == [1, 26]
    assert story(host, "began")[0]["seen"] == {"processes": 1}
    assert lines[25]["born"] > story(host, "began")[0]["due"]


def test_torchrun_restarts_the_ranks_that_a_kill_takes(start):
    command = ["torchrun", "--max-restarts", "1", "train.py"]
    host = start(SAVING, command=command, cues=cues("step 25 kill host0"), steps=35).ends()

    assert [line["step"] for line in host.steps("rank0") if "born" in line] == [1, 26]
    assert len(host.steps("rank0")) >= 40
    assert story(host, "began")[0]["seen"] == {"processes": 1}


def test_a_pause_holds_a_child_in_a_session_of_its_own(start):
    child = """
import subprocess
print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)
"""
    host = start(child + ENDLESS, cues=cues("0s pause host0 for 1h"))
    host.wait_for("timeline.jsonl", "began")
    pid = int(host.text("rank0.log"))

    assert state_of(pid) == "T"
    stop(host)
    assert state_of(pid) is None


def test_a_target_is_found_in_a_later_life_and_ends_all_hosts(start):
    script = SAVING.replace("bpfkit.log(step=step)", "print('iter', step)")
    until = {"metric": "step", "relation": ">=", "bound": 30}
    options = {"metrics": {"step": r"iter (\d+)"}, "until": until, "env": {"LAST": "9999"}}
    per_host = [{}, {"command": ["sleep", "600"]}]
    first, second = start(
        script, (1, 1), per_host=per_host, restart="job", cues=cues("step 25 kill host1"), **options
    )

    second.ends()
    assert json.loads((first.ends().control / "target.json").read_text())["step"] == 35


def test_the_whole_job_starts_again_and_its_count_goes_on(start):
    per_host = [{}, {"command": ["sh", "-c", "echo ran"]}]
    first, done = start(
        SAVING, nproc=(1, 1), per_host=per_host, restart="job", cues=cues("step 25 kill host0")
    )

    first.ends()
    done.ends()
    assert done.text("rank1.log").endswith("killed it\nran\n")
    assert first.text("rank0.log").splitlines() == [
        "life 0 from 0",
        "bpfkit: starting again, because on host0, the event 'kill host0' killed it",
        "life 1 from 20",
    ]
    assert told(first) == told(done)
    assert [kind for kind, host in told(done) if host == "host0"] == sorted(
        ["origin", "began", "failed", "restarted", "resumed"]
    )
    assert [line["step"] for line in first.steps("rank0") if line["phase"] == "warmup"] == [1, 2, 26, 27]
    metrics = map(json.loads, first.text("rank0.metrics.jsonl").splitlines())
    numbers = [(line["counted"], line["step"]) for line in metrics]
    assert numbers == list(enumerate([*range(1, 26), *range(21, 41)], 1))


def test_steps_are_steps_of_progress(start):
    events = cues("step 25 kill host0", "step 60 slow host0 2x for 0.1s")
    host = start(SAVING, env={"LAST": "9999"}, restart="job", cues=events, steps=160).ends()

    ends = {line["step"]: line["end"] for line in host.steps("rank0")}
    assert story(host, "began")[1]["due"] == ends[65]
    assert 165 <= len(ends) < 2000


def test_only_the_lost_host_starts_again_and_the_run_does_not_wait_for_it(start):
    script = """
import os, pathlib, time, bpfkit
if os.environ["BPFKIT_RESTARTS"] == "1":
    pathlib.Path("back").touch()
    time.sleep(600)
for _ in bpfkit.steps(iter(pathlib.Path("back").exists, True)):
    time.sleep(0.01)
"""
    events = cues("step 5 kill host0 for 0.5s")
    victim, survivor = start(script, nproc=(1, 1), restart="host", cues=events, stop_grace_s=1)

    victim.ends()
    survivor.ends()
    assert "starting again" not in survivor.logs()
    [restarted] = story(victim, "restarted")
    assert restarted["host"] == "host0"
    assert restarted["time"] > story(victim, "began")[0]["due"] + 0.49


def test_a_host_that_is_down_is_not_waited_for_and_cannot_be_struck(start):
    script = ENDLESS + "    if __import__('os').path.exists('enough'): break"
    events = cues("step 5 kill host1 for 1h", "step 50 pause host1 for 1s", "step 60 kill host1")
    events[2]["source"] = "drawn"
    survivor, victim = start(script, nproc=(1, 1), restart="host", cues=events)
    survivor.wait_for("timeline.jsonl", '"cue": 2')
    (survivor.out.parents[1] / "enough").touch()

    survivor.ends()
    victim.ends()
    assert [(line["cue"], line["why"]) for line in story(survivor, "missed")] == [
        (1, "its part of the job was not running")
    ]
    assert story(survivor, "began")[-1]["seen"] == {"processes": 0}
    assert [line["cue"] for line in story(survivor, "ended")] == [0]


def test_a_job_that_always_crashes_at_one_step_is_given_up(start):
    script = (
        "import bpfkit\nfor step in bpfkit.steps(range(9)):\n    bpfkit.log(step=step)\n    1 / (5 - step)"
    )
    per_host = [{"command": ["sleep", "600"]}, {}]
    waiting, crashing = start(script, nproc=(1, 1), per_host=per_host, restart="job")

    crashing.ends(1, "failed")
    waiting.ends(143, "stopped")
    assert crashing.text("rank1.log").count("ZeroDivisionError") == 3
    assert "given up: it failed 3 times in a row with no progress" in crashing.text("rank1.log")
    assert [line["host"] for line in story(waiting, "gave_up")] == ["host1"]


@pytest.mark.parametrize("command", [["no-such-program"], ["sh", "-c", "no-such-program"]])
def test_a_command_that_cannot_start_is_not_tried_again(start, command):
    host = start(command=command, restart="job").ends(127, "failed")

    assert not story(host, "restarted")


@pytest.mark.parametrize("lost", [0, 1])
def test_a_launcher_that_vanishes_fails_the_run(start, lost):
    hosts = start(ENDLESS, nproc=(1, 1), restart="host")
    for rank, host in enumerate(hosts):
        host.wait_for("timeline.jsonl", "origin")
        host.wait_for(f"rank{rank}.steps.jsonl")
    orphan = hosts[lost].json(f"rank{lost}.info.json")["pid"]

    hosts[lost].process.kill()
    os.kill(orphan, signal.SIGKILL)

    assert f"the launcher on host{lost} has vanished" in hosts[1 - lost].ends(1, "failed").logs()


def test_the_channel_admits_only_the_runs_launchers(start):
    hub, other = start(ENDLESS, nproc=(1, 1), per_host=[{}, {"channel_secret": "wrong"}], restart="job")
    hub.wait_for("timeline.jsonl", "origin")
    other.wait_for("rank1.steps.jsonl", '"step": 50,')
    port = json.loads((hub.control / "launch.json").read_text())["spare_ports"][2]
    for junk in (b"GET / HTTP/1.0\n", b'["ending", 0, {}]\n', b"x" * 200_000):
        with socket.create_connection(("127.0.0.1", port)) as stranger, suppress(ConnectionError):
            stranger.sendall(junk)
            assert stranger.recv(1) == b""

    assert not story(other)
    assert hub.process.poll() is None
