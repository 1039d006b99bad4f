import random

import pytest

from bpfkit.common import format as words
from bpfkit.common.format import format_cores
from bpfkit.common.parse import parse_gpus
from bpfkit.common.stats import percentile


@pytest.mark.parametrize(
    ("word", "value", "text"),
    [
        (words.format_rate, 1_234_000_000, "1.234 Gbit/s"),
        (words.format_rate, 500_000, "500 kbit/s"),
        (words.format_rate, 999_990_000, "1 Gbit/s"),
        (words.format_limit, None, "unlimited"),
        (words.format_size, 1536, "1.5 KiB"),
        (words.format_microseconds, -12_500, "-12.5 ms"),
        (words.format_microseconds, 0, "0 us"),
        (words.format_duration, 5400, "1h30m"),
        (words.format_number, 12345.6, "12,346"),
        (words.format_number, 0.01234, "0.012"),
        (words.format_ranges, [0, 1, 2, 5, 7, 8], "0-2,5,7,8"),
        (words.listed, ["a", "", "b", "a", "c"], "a, b and c"),
        (words.printable, "a\x1b[2Jb", r"a\x1b[2Jb"),
    ],
)
def test_wording(word, value, text):
    assert word(value) == text


def test_printed_ranges_can_be_typed_back():
    chance = random.Random(1)
    for _ in range(200):
        indexes = chance.sample(range(8), chance.randint(1, 8))
        assert parse_gpus(words.format_ranges(indexes)) == tuple(indexes)


def test_a_percentile_is_the_value_at_the_nearest_rank():
    steps = range(20, 0, -1)
    assert [percentile(steps, percent) for percent in (0, 10, 90, 100)] == [1, 3, 18, 20]


def test_one_core_is_singular():
    assert [format_cores(cores) for cores in (1.0, 1.0004, 0.5, 2)] == [
        "1 core",
        "1 core",
        "0.5 cores",
        "2 cores",
    ]
