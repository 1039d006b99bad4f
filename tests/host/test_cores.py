import os
import subprocess
import sys

import pytest

from bpfkit.host.cores import CoreMeter, use_during

BURN = [sys.executable, "-c", "import time\nwhile time.process_time() < 0.3: pass"]


def test_a_jobs_work_holds_that_of_its_children_and_not_a_strangers():
    with subprocess.Popen(["sh", "-c", '"$@"; echo; read _', "-", *BURN], stdin=-1, stdout=-1) as job:
        meter = CoreMeter()
        before = meter.read(job.pid)
        subprocess.run(BURN, check=True)
        job.stdout.readline()
        after = meter.read(job.pid)
    assert after["job_s"] == pytest.approx(0.3, abs=0.08)
    assert after["machine_s"] - before["machine_s"] > 0.45


def test_only_the_time_of_the_measured_steps_counts():
    busy_until = {0: 0, 10: 80, 11: 83, 12: 86, 20: 150}
    samples = [{"time": at, "cores": {"machine_s": busy, "job_s": at}} for at, busy in busy_until.items()]
    use = use_during([{"end": 11, "ms": 900}, {"end": 11.9, "ms": 900}], samples)
    assert (use["busy"], use["by_job"], use["cores"]) == (3, 1, os.cpu_count())
