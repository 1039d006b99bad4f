import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from bpfkit.host import processes
from bpfkit.host.cores import CoreMeter, parse_core_times, use_during
from bpfkit.host.evidence import Evidence
from bpfkit.host.jobs.measurements import core_use_of
from bpfkit.host.jobs.step_table import Steps
from bpfkit.host.timeline.story import Story
from tests.harness import eventually

BURN = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"]
CORE = min(os.sched_getaffinity(0))


@contextmanager
def job_of(script, **options):
    """A shell that waits for a line, and then runs the script with BURN as its arguments."""
    command = ["sh", "-c", f"read _; {script}; echo; read _", "-", *BURN]
    with subprocess.Popen(command, stdin=-1, stdout=-1, bufsize=0, **options) as job:
        yield job


def spell_of(job, meanwhile=lambda: None):
    meter = CoreMeter("launch.json")
    assert meter.read(job.pid) is None
    job.stdin.write(b"\n")
    meanwhile()
    job.stdout.readline()
    return meter.read(job.pid)


def test_a_jobs_work_holds_that_of_its_ended_children_and_not_a_strangers():
    with job_of('"$@"') as job:
        spell = spell_of(job, lambda: subprocess.run(BURN, check=True))
    assert spell["processes_ms"] == pytest.approx(300, abs=80)


def test_two_processes_on_one_core_wait_for_each_other():
    burn = (
        f"import os, time\nos.sched_setaffinity(0, [{CORE}])\ninput()\nwhile time.process_time() < 0.3: pass"
    )
    with (
        subprocess.Popen(
            [sys.executable, "-uc", f"{burn}\nprint()\ninput()"], stdin=-1, stdout=-1, bufsize=0
        ) as job,
        subprocess.Popen(
            [sys.executable, "-c", burn.replace("input()", "").replace("0.3", "60")]
        ) as stranger,
    ):
        eventually(lambda: os.sched_getaffinity(job.pid) == os.sched_getaffinity(stranger.pid) == {CORE})
        spell = spell_of(job)
        stranger.kill()
        job.kill()
    assert spell["cores"] == hex(1 << CORE)
    assert spell["waited_ms"] > 150
    assert spell["wanted_ms"] == [pytest.approx(spell["threads_ms"] + spell["waited_ms"], abs=1)]


def test_a_background_command_is_neither_the_job_nor_a_stranger():
    stay = "import time\nwhile time.process_time() < 0.05: pass\nprint(flush=True)\ninput()"
    with job_of(f"BPFKIT_BACKGROUND=0 nice -n 1 \"$1\" -c '{stay}'") as job:
        spell = spell_of(job)
        job.stdin.write(b"\n\n")
    assert spell["helpers_ms"] >= 30 > spell["threads_ms"]


@pytest.mark.parametrize(("launch_file", "is_frozen"), [("launch.json", True), ("read _", False)])
def test_a_stopped_process_is_a_frozen_job_unless_it_is_the_launcher(launch_file, is_frozen):
    with job_of("true") as job:
        meter = CoreMeter(launch_file)
        meter.read(job.pid)
        job.send_signal(signal.SIGSTOP)
        eventually(lambda: processes.stat(job.pid)[0] == "T")
        spell = meter.read(job.pid)
        job.kill()
    assert ("frozen" in spell) == is_frozen


def test_a_cores_times_leave_out_interrupts_and_count_guests_once():
    text = "cpu  9 9 9 9 9 9 9 9 9 9\ncpu3 100 20 3 4000 500 6 7 80 50 0\nintr 5 1\n\n"
    assert parse_core_times(text) == {3: (1230, 45000, 800)}


def spell(began, ended, waiting, **fields):
    ms = 1000 * (ended - began)
    nothing = dict.fromkeys(
        ["idle_ms", "stolen_ms", "processes_ms", "helpers_ms", "services_ms", "throttled_ms"], 0
    )
    counts = {"busy_ms": ms, "threads_ms": ms * (1 - waiting), "wanted_ms": [ms], "waited_ms": ms * waiting}
    return {"began": began, "ended": ended, "cores": "0x4"} | nothing | counts | fields


STEPS = Steps.of([{"end": 11, "ms": 500}, {"end": 12, "ms": 1000}])


def test_only_the_time_of_the_steps_counts():
    spells = [spell(0, 10, 0.9), spell(10, 11, 0.6), spell(11, 12, 0), spell(12, 20, 0.9)]
    use = use_during(STEPS, [{"machine": "m"}, {"core_spells": spells}])
    assert (use["machine"], use["cores"], use["seconds"]) == ("m", [2], 1.5)
    assert (use["waited"], use["by_job"], use["wanted"]) == (0.2, 0.8, [1])


def test_a_host_with_no_steps_tells_of_its_work_since_the_jobs_first_step():
    samples = [{"core_spells": [spell(0, 10, 0.9), spell(10, 12, 0.5)]}]
    story = Story.of("node3", [], [{"kind": "origin", "host": "node1", "time": 10}])
    assert core_use_of(Evidence(samples, None, 0, 3, timeline=story))["by_job"] == 0.5
    assert core_use_of(Evidence(samples, None, 0, 3)) is None


def test_daemons_that_work_hard_do_that_for_somebody_else():
    use = use_during(STEPS, [{"core_spells": [spell(10, 12, 0, helpers_ms=1000, services_ms=1800)]}])
    assert use["by_helpers"] == pytest.approx(0.5 + 0.1)


def test_nothing_is_known_without_the_kernels_count_or_from_an_earlier_releases_samples():
    assert use_during(STEPS, [{"core_spells": [spell(10, 12, 0, waited_ms=None)]}]) is None
    assert use_during(STEPS, [{"time": 11, "cores": {"machine_s": 1, "job_s": 1}}]) is None
