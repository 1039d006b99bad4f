import csv
import random

import pytest

from bpfkit.errors import InputError
from bpfkit.records.results_table import add_row

ROW = {"run": "b", "step_ms": 392.876, "samples_per_s": 979.53, "latency_ms": 20, "loss": None, "name": "=x"}


def added_to(tmp_path, before, row=ROW):
    path = tmp_path / "results.csv"
    path.write_bytes(before)
    add_row(path, row, ["run"])
    return path.read_bytes()


@pytest.mark.parametrize("seed", range(20))
def test_each_value_stands_under_its_own_heading_however_the_columns_were_moved(tmp_path, seed):
    draw = random.Random(seed)
    headings = draw.sample([*ROW, "my notes"], draw.randint(3, 7))
    earlier = {heading: f"=OLD({index})" for index, heading in enumerate(headings)}
    before = f"{','.join(headings)}\n{','.join(earlier.values())}"
    old, new = csv.DictReader(added_to(tmp_path, before.encode()).decode().splitlines())
    assert {name: cell for name, cell in old.items() if cell} == earlier
    assert {name: cell for name, cell in new.items() if cell} == {
        "run": "b",
        "step_ms": "392.876",
        "samples_per_s": "979.53",
        "latency_ms": "20",
        "name": "'=x",
    }


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"\xef\xbb\xbfstep_ms,run\r\n1.5,a\r\n", b"\xef\xbb\xbfstep_ms,run\r\n1.5,a\r\n2.5,b\r\n"),
        (b"Step_ms; RUN\n1,5;caf\xe9\n", b"Step_ms; RUN\r\n1,5;caf\xe9\r\n2,5;b\r\n"),
        (b"My runs\n\nstep_ms\trun\n1.5\ta", b"My runs\t\r\n\r\nstep_ms\trun\r\n1.5\ta\r\n2.5\tb\r\n"),
        (b"step_ms,run\n1.5,ab,note\n", b"step_ms,run,\r\n1.5,ab,note\r\n2.5,b,\r\n"),
        (b"step_ms,run\n9,b\n", b"step_ms,run\n9,b\n"),
    ],
)
def test_a_table_that_a_spreadsheet_saved_keeps_its_form(tmp_path, before, after):
    assert added_to(tmp_path, before, {"run": "b", "step_ms": 2.5}) == after


@pytest.mark.parametrize("before", ["run,step_ms\n".encode("utf-16"), b"a,1\n", b'run,step_ms\n"a,1\n'])
def test_a_file_that_is_no_such_table_is_left_alone(tmp_path, before):
    with pytest.raises(InputError, match="bpfkit's headings"):
        added_to(tmp_path, before)
    assert (tmp_path / "results.csv").read_bytes() == before
