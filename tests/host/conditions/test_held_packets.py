"""When the delay line and the serializer let packets go."""

import random
import statistics
from itertools import accumulate

import pytest

from bpfkit.host.conditions.bucket import Bucket
from bpfkit.host.conditions.delays.delay_line import LaneQueue
from bpfkit.host.conditions.delays.layout import Counts, Lane
from bpfkit.host.conditions.delays.proof import fell_behind, serializer_fell_behind
from bpfkit.host.conditions.serializer import Serializer, WireQueue
from tests.harness.shapes import held

# The time until the next packet, given a source of chance and the last packet's delay.
TRAFFIC = {
    "dense": lambda chance, delay: 0.0003,
    "as far apart as the jitter": lambda chance, delay: 0.01,
    "sparse": lambda chance, delay: 0.1,
    "poisson": lambda chance, delay: chance.expovariate(300),
    "bursts": lambda chance, delay: 0.05 if chance.random() < 0.02 else 1e-5,
    "each after the answer to the last": lambda chance, delay: delay + chance.uniform(0, 0.02),
}


@pytest.mark.parametrize("traffic", TRAFFIC)
@pytest.mark.parametrize("seed", range(3))
def test_jitter_keeps_the_mean_the_bounds_and_the_order(traffic, seed):
    random.seed(seed)
    chance, queue, now, delays, dues = random.Random(-seed), LaneQueue(1), 0, [], []
    queue.lane = Lane(latency_ms=20, jitter_ms=20)
    for _ in range(6000):
        dues.append(queue.due(now, 0))
        delays.append(dues[-1] - now)
        now += TRAFFIC[traffic](chance, delays[-1])
    assert statistics.mean(delays) == pytest.approx(0.01, abs=0.0005)
    assert statistics.stdev(delays) > 0.003  # an even spread has 5.8 ms
    assert min(delays) >= 0 and max(delays) <= 0.02 and dues == sorted(dues)
    assert queue.excess_s == pytest.approx(sum(delays) - 6000 * 0.01, abs=1e-6)


@pytest.mark.parametrize(("one_way_ms", "said"), [(7, "14 ms longer"), (-2, "4 ms shorter"), (0.5, None)])
def test_a_mean_that_is_not_the_one_asked_for_is_an_objection(one_way_ms, said):
    in_force = [held(kind, 20, delayed_by="nfqueue") for kind in ("latency", "jitter")]
    found = "".join(fell_behind(in_force[0], Counts(packets=1000, late_s=one_way_ms), in_force))
    assert said in found if said else not found


@pytest.mark.parametrize("seed", range(20))
def test_the_serializer_and_a_token_bucket_together_are_a_link(seed):
    chance, bytes_per_s = random.Random(seed), 10**6
    bucket = Bucket(8 * bytes_per_s)
    queue, tokens, left, link_free = WireQueue(1, bucket), bucket.size_bytes, 0, 0
    for sent in accumulate(chance.choice([0, 0, 0.001, 0.1]) for _ in range(50)):
        frames = chance.choice([[chance.randint(60, 1514)], [1514] * chance.randint(2, 40)])
        link_free = max(link_free, sent) + sum(frames) / bytes_per_s
        released = queue.due(sent, sum(frames) - 14)
        for frame in frames:
            start = max(released, left)
            tokens = min(tokens + (start - left) * bytes_per_s, bucket.size_bytes)
            left, tokens = start + max(frame - tokens, 0) / bytes_per_s, max(tokens - frame, 0)
        assert left == pytest.approx(link_free, abs=1e-6)


@pytest.mark.parametrize(("away_ms", "said"), [(0, None), (0.2, None), (4, "longer than the limit asks")])
def test_a_serializer_that_leaves_the_link_idle_is_an_objection(away_ms, said):
    """Each packet takes 1 ms, and follows when the last has left. Every fortieth waits for a core."""
    rate, frame, count = 500 * 10**6, 62_500, 4000
    queue, now = WireQueue(1, Bucket(rate)), 0
    for packet in range(count):
        queue.admit(packet, frame - 14, now, 0)
        now += 0.001 + (0 if packet % 40 else away_ms / 1000)
        queue.release(now)
    assert queue.stalled_s == pytest.approx(now - count / 1000, abs=100 * 0.00026)

    counts = {"packets": count, "lost": 0, "overflowed": 0, "late_s": queue.late_s}
    last = {"value": rate, "bytes": count * frame, "delayed": {**counts, "stalled_s": queue.stalled_s}}
    first = {"value": rate, "bytes": 0, "delayed": dict.fromkeys(counts, 0)}
    found = "".join(serializer_fell_behind([first, last], steps_s=0))
    assert said in found if said else not found
    assert not list(serializer_fell_behind([first, last], steps_s=60))  # 0.4 s is under 1% of those


def test_only_the_slow_links_between_sites_are_serialized_and_those_of_one_rate_share_a_queue():
    rates = {"198.18.0.2": 10**7, "198.18.0.3": 10**9, "198.18.0.4": 10**7, "fd00::5": 10**6}
    buckets = {peer: Bucket(rate) for peer, rate in rates.items()}
    layout = Serializer("eth0").lay_out(2, buckets, [], [], all_traffic=False)
    rules = [rule.split() for rules in layout.rules.values() for rule in rules]
    found = {words[2]: layout.buckets[int(words[-2])].rate_bps for words in rules}
    assert found == {"198.18.0.2/32": 10**7, "198.18.0.4/32": 10**7, "fd00::5/128": 10**6}
    assert len(layout.buckets) == 2
