import random
from itertools import pairwise

import pytest

from bpfkit.config.bandwidth_trace import load_trace
from bpfkit.config.project import load_project
from bpfkit.errors import InputError

M = 10**6


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "trace").write_text(text)
        return load_trace(tmp_path / "trace")

    return read


@pytest.mark.parametrize(
    "text",
    [
        "time_s,rate_mbit\n0,80\n2,12.5\n",
        "0,80mbit\n2s,12.5 Mbit/s\n",
        "seconds,Mbps\n0,80\n1,80\n2,12.5\n",
        "My link\n\nThroughput [MB/s];note;Time (ms)\n10;a;0\n1,5625;b;2000\n",
        "timestamp,bits_per_second\n1700000000.5,8e7\n1700000002.5,12500000\n",
        "timestamp_ms\tbandwidth_kbps\n1700000000000\t80000\n1700000002000\t12500\n",
        "Date,Rate in Gbit/s\n2024-03-01 23:59:59,0.08\n2024-03-02 00:00:01,0.0125\n",
        "time,rate\n12:00:59,80Mbps\n12:01:01,12500kbit\n",
    ],
)
def test_a_table_is_read_however_it_is_spelled(read, text):
    trace = read(text)
    assert (trace["parts"], trace["period_s"]) == ([[0, 80 * M], [2, 12.5 * M]], None)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("time,mbit\n0,5\n4,6\n3,7\n", "line 4: the time goes backwards, from 4 to 3"),
        ("1\n2\n9\n4\n", "line 4: the time goes backwards, from 9 to 4 ms"),
        ("time,mbit\n0,5\n4,6\n4,7\n", "line 4: line 3 gives another rate"),
        ("time,rate\n0,50\n", "line 2: the rate 50 has no unit"),
        ("TIME,MBPS\n0,50\n", "could be bits or bytes"),
        ("timestamp,mbit\n1700000000000,5\n1700000001000,6\n", "as in time_ms"),
        ("time,mbit\n0,5\n1,\n", "line 3: the rate has no value"),
        ("time,mbit\n0,5\n#REF!,6\n", "line 3: the time is '#REF!'"),
        ("time,mbit\n0,-5\n", "line 2: the rate is '-5'"),
        ("time,gbit\n0,5000\n", "is above 400 Gbit/s"),
        ("time,bps\n0,50\n1,20\n", "look at its unit"),
        ("time,loss rate\n0,5\n", "expected a Mahimahi trace, or columns"),
        ("time,mbit\n", "no rows"),
        ("", "expected a Mahimahi trace"),
        ("0\n0\n", "ends at 0 ms"),
        pytest.param("t,mbit\n" + "".join(f"{n},{n + 1}\n" for n in range(10_001)), "10,001", id="long"),
    ],
)
def test_a_doubtful_trace_is_refused_with_the_cause(read, text, said):
    with pytest.raises(InputError, match=said):
        read(text)


def test_an_outage_and_a_trickle_are_kept(read):
    assert read("t,mbit\n0,5\n1,0\n2,0.2\n")["parts"] == [[0, 5 * M], [1, 1000], [2, 200_000]]


def test_a_mahimahi_trace_of_one_line_is_the_well_known_12_mbit(read):
    trace = read("1\n")
    assert (trace["parts"], trace["period_s"]) == ([[0, 12 * M]], None)


def _bits(parts, end_s):
    return sum(rate * (end - start) for (start, rate), (end, _) in pairwise([*parts, [end_s, 0]]))


@pytest.mark.parametrize("seed", range(20))
def test_averaging_keeps_what_the_link_could_carry(read, seed):
    draw = random.Random(seed)
    times = sorted({0, *(draw.randrange(5000) / 1000 for _ in range(draw.randrange(1, 80)))})
    rows = [[time, draw.randrange(1, 500) * M] for time in times]
    parts = read("t,bps\n" + "".join(f"{time},{rate}\n" for time, rate in rows))["parts"]
    assert all(later[0] - earlier[0] > 0.249 for earlier, later in pairwise(parts))
    assert _bits(parts, 6) == pytest.approx(_bits(rows, 6), rel=1e-4)

    chances = sorted(draw.randrange(draw.choice([900, 5200])) for _ in range(3000))
    trace = read("".join(f"{ms}\n" for ms in chances))
    assert trace["period_s"] == chances[-1] / 1000
    assert _bits(trace["parts"], trace["period_s"]) == pytest.approx(3000 * 1500 * 8, rel=1e-3)


def test_the_file_is_found_beside_the_project_and_a_flag_switches_it_off(tmp_path):
    (tmp_path / "link.csv").write_text("0,5mbit\n")
    (tmp_path / "bpfkit.yml").write_text("bandwidth_trace: link.csv\n")
    assert load_project(tmp_path / "bpfkit.yml").job.bandwidth_trace["parts"] == [[0, 5 * M]]
    assert load_project(tmp_path / "bpfkit.yml", {"bandwidth_trace": "none"}).job.bandwidth_trace is None
