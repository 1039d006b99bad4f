"""The brake of `slow`, on a simulated host that keeps its own account of how long the job ran."""

import random
import signal

import pytest

from bpfkit.job.launcher import brake


class Host:
    """A clock and a job. Reading the table of processes takes time, as it does on a real host."""

    def __init__(self, look_s):
        self.pids = [100]
        self.now = self.ran_s = 0.0
        self._look_s = look_s
        self._is_stopped = False

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds
        self.ran_s += 0 if self._is_stopped else seconds

    def signal_known(self, number):
        self._is_stopped = number == signal.SIGSTOP

    def signal_all(self, number):
        self.sleep(10 * self._look_s)
        self.signal_known(number)

    def are_stopped(self, pids):
        self.sleep(self._look_s)
        return self._is_stopped


@pytest.mark.parametrize("factor", [1.5, 4, 20])
@pytest.mark.parametrize("look_s", [0.0001, 0.002])
def test_the_job_runs_its_share_however_slow_the_looks_and_however_late_the_timers(
    monkeypatch, factor, look_s
):
    host, lateness = Host(look_s), random.Random(0)
    monkeypatch.setattr(brake, "time", host)
    monkeypatch.setattr(brake, "are_stopped", host.are_stopped)
    holding = brake.Brake(host)
    holding.set(1 / factor)
    while host.now < 60:
        host.sleep(holding.tend() + lateness.uniform(0, 0.003))
    assert host.now / host.ran_s == pytest.approx(factor, rel=0.005)
    holding.tend()  # A stop counts only once it has been seen.
    holding.set(1)
    assert holding.stopped_s == pytest.approx(host.now - host.ran_s)
