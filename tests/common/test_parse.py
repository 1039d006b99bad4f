import random

import pytest

from bpfkit.common.format import format_duration, format_rate, format_size
from bpfkit.common.parse import parse_duration, parse_gpus, parse_mount, parse_rate, parse_size
from bpfkit.errors import InputError
from bpfkit.host.conditions.links import BANDWIDTH

G = 10**9


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        *((parse_rate, text, 10 * G) for text in ("10", "10G", "10Gbps", "10gbit", " 10 Gb/s", "10000M")),
        (parse_rate, "2.5 Gbit/s", 2_500_000_000),
        (parse_rate, "500mbit", 500_000_000),
        (parse_rate, "0.001", 10**6),
        (parse_rate, "1000000bit", 10**6),
        (parse_rate, "1gibit", 2**30),
        (BANDWIDTH.parse, "Unlimited", None),
        *((parse_size, text, 8 << 30) for text in ("8g", "8GB", "8 GiB", "8Gi", "8192M", str(8 << 30))),
        (parse_duration, "90", 90),
        (parse_duration, "1h 30m", 5400),
        (parse_duration, "2d", 172800),
        (parse_gpus, "3, 0-1", (3, 0, 1)),
        (parse_gpus, "ALL", "all"),
        (parse_gpus, "none", ()),
        (parse_mount, "/data/:ro", {"source": "/data", "target": "/data", "read_only": True}),
        (parse_mount, "~/my data:/d:rw", {"source": "~/my data", "target": "/d", "read_only": False}),
        (parse_mount, "~alice/data:/d", {"source": "~alice/data", "target": "/d", "read_only": False}),
        (format_rate, 2_500_000_000, "2.5 Gbit/s"),
        (format_rate, 999_999_999, "1 Gbit/s"),
        (format_size, 1536, "1.5 KiB"),
        (format_duration, 5400, "1h30m"),
        (format_duration, 59.7, "1m"),
        (format_duration, 0.25, "0.25s"),
    ],
)
def test_forms(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "says"),
    [
        (parse_rate, "100MB/s", "Write 800 Mbit/s"),
        (parse_rate, "1GBps", "Write 8 Gbit/s"),
        (parse_rate, "1000", "a bare number is Gbit/s"),
        (parse_rate, "999kbit", "1 Mbit/s to 400 Gbit/s"),
        *((parse_rate, text, "not a rate") for text in ("", "-1", "nan", "1e3", "2,5", "10kps")),
        (BANDWIDTH.parse, "unlimted", "'unlimited'"),
        (parse_size, "16", "needs a unit"),
        (parse_size, "0g", "above zero"),
        (parse_duration, "0s", "above zero"),
        (parse_duration, "1h30", "not a duration"),
        (parse_gpus, "0-2,1", "GPU 1 twice"),
        (parse_gpus, "3-1", "upwards"),
        (parse_gpus, "010", "not a list"),
        (parse_mount, "data", "must start with /"),
        (parse_mount, "/a:b", "target"),
        (parse_mount, "/a:/b:readonly", "not a mount"),
    ],
)
def test_refusals(parse, text, says):
    with pytest.raises(InputError, match=says):
        parse(text)


def test_a_relative_mount_starts_from_the_base():
    assert parse_mount("../data:/d", "/p/q") == {"source": "/p/data", "target": "/d", "read_only": False}


def test_what_is_printed_reads_back():
    rng = random.Random(0)
    for _ in range(500):
        rate, size, seconds = (int(10 ** rng.uniform(*span)) for span in ((6, 11.6), (0, 13), (0, 7)))
        assert parse_rate(format_rate(rate)) == pytest.approx(rate, rel=1e-3)
        assert parse_size(format_size(size)) == pytest.approx(size, rel=1e-3)
        assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05)
