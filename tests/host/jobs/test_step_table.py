import random
import statistics

import pytest

from bpfkit.host.jobs.step_table import Distribution, Steps


@pytest.mark.parametrize("seed", range(5))
def test_a_table_gives_back_what_its_lines_held(seed):
    draw = random.Random(seed)
    lines = []
    for step in range(1, 7001):
        line = {"step": step, "ms": draw.random(), "phase": draw.choice(["warmup", "measured"])}
        if step > 2500:  # a key that begins late, and whose values outgrow each type in turn
            line["sent_bytes"] = draw.randrange(2 ** ((step - 2500) // 100 + 1))
        lines.append(line)
    measured = Steps.of(lines).in_phase("measured").after(3)
    expected = [line for line in lines if line["phase"] == "measured"][3:]
    for key in ("step", "ms", "sent_bytes", "passes"):
        assert list(measured[key]) == [line.get(key, 0) for line in expected]
    assert measured.words("phase") == {"measured"}


@pytest.mark.parametrize("count", [1, 2, 11, 210_001])
def test_a_distribution_agrees_with_a_plain_sort(count):
    draw = random.Random(count)
    values = [draw.random() for _ in range(count)]
    found = Distribution(values)
    assert (found.median, found.median_low) == (statistics.median(values), statistics.median_low(values))
    assert found.percentile(90) == sorted(values)[round(0.9 * (count - 1))]
