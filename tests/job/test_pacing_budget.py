"""The sharing policy, against a model of the kernel's pacing. The expected times are a link's."""

import random

import pytest

from bpfkit.job.pacing.budget import Budget

PACKET = 65_536
TICK_S = 0.002


class Host:
    """Each socket sends a merged packet at once, and then waits for as long as its rate of that time says."""

    def __init__(self, rate, sockets):
        self.budget = Budget(rate)
        self.now = 0.0
        self.free_at = [0.0] * sockets

    def send(self, sizes):
        """Run until the sockets have sent these bytes, and tell when each was done."""
        left, done = list(sizes), {}
        while any(left):
            sent = 0
            for index in range(len(left)):
                while left[index] and self.free_at[index] < self.now + TICK_S:
                    packet = min(left[index], PACKET)
                    left[index] -= packet
                    sent += packet
                    self.free_at[index] = max(self.free_at[index], self.now) + packet / self.budget.share
                    done[index] = self.now
            self.now += TICK_S
            self.budget.account(TICK_S, sent, [PACKET for size in left if size])
        return done

    def rest(self, seconds):
        for _ in range(round(seconds / TICK_S)):
            self.now += TICK_S
            self.budget.account(TICK_S, 0, [])


@pytest.mark.parametrize("seed", range(25))
def test_a_job_waits_as_long_as_its_bytes_would_take_on_a_link(seed):
    draw = random.Random(seed)
    rate, sockets = draw.choice([20, 100, 400]) * 125_000, draw.randint(1, 12)
    host, total, waited_s = Host(rate, sockets), 0, 0.0
    for step in range(30):
        sizes = [draw.choice([0, draw.randint(200_000, 1_500_000)]) for _ in range(sockets)]
        began = host.now
        host.send(sizes)
        if step >= 3:
            total += sum(sizes)
            waited_s += host.now - began
        host.rest(draw.uniform(0, 0.2))
    assert 0.95 * total / rate < waited_s < 1.05 * total / rate + 27 * TICK_S  # each step ends on a tick


@pytest.mark.parametrize("sockets", [2, 5, 16])
def test_busy_sockets_get_equal_shares(sockets):
    done = Host(12_500_000, sockets).send([3_000_000] * sockets)
    assert min(done.values()) > 0.95 * max(done.values())


@pytest.mark.parametrize("seed", range(10))
def test_the_time_that_small_messages_gain_is_owned_up_to(seed):
    draw = random.Random(seed)
    host, size = Host(1_250_000, 1), draw.randint(200, 2000)
    for _ in range(200):
        host.send([size])
        host.rest(0.1)
    assert host.budget.ahead_s == pytest.approx(200 * size / 1_250_000)


def test_idle_time_buys_no_burst():
    host = Host(12_500_000, 1)
    host.rest(10)
    host.send([12_500_000])
    assert host.now - 10 > 0.98
