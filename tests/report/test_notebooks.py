"""What a notebook shows of runs, sweeps and reports, and the rows that they give."""

import json
from html.parser import HTMLParser

import pytest

import bpfkit
from tests.report.made import UNTIL, made_sweep
from tests.traces.synthetic import gpu_events, write_run

MARKUP = "<script>$x$</script>"


class Cell(HTMLParser):
    def __init__(self, shown):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def stored(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    job = UNTIL | {"command": ["python", MARKUP]}
    axes = {"arg:method": ["ddp", MARKUP]}
    made_sweep(tmp_path / "runs/s", axes, 1, lambda *_: 500, losses=lambda *_: [3.0, 2.0], job=job)
    write_run(tmp_path / "a", gpu_events(comm_name=MARKUP))
    write_run(tmp_path / "b", gpu_events(), step_ms=12)
    return tmp_path


@pytest.mark.parametrize(
    ("opened", "column"),
    [
        (lambda: bpfkit.load("s"), "metric:loss"),
        (lambda: bpfkit.load("s-0"), "time_to_target_s"),
        (lambda: bpfkit.analyze("a"), "compute_ms"),
        (lambda: bpfkit.compare("a", "b"), "change_pct"),
    ],
    ids=["sweep", "run", "report", "comparison"],
)
def test_each_shows_text_as_text_and_has_plain_rows(stored, opened, column):
    files = sorted((stored / "runs").rglob("*"))
    shown = opened()
    cell = Cell(shown)
    assert MARKUP in cell.text and "table" in cell.tags
    assert not {"script", "style", "link", "html", "body"} & set(cell.tags)
    rows = json.loads(json.dumps(shown.rows))
    assert rows and all(row.keys() == rows[0].keys() for row in rows) and rows[0][column] is not None
    assert sorted((stored / "runs").rglob("*")) == files


def test_a_sweep_gives_each_logged_value_with_its_point(stored):
    rows = bpfkit.load(stored / "runs/s").curves()
    found = [(row["arg:method"], row["metric"], row["step"], row["time_s"], row["value"]) for row in rows]
    assert found[:2] == [("ddp", "loss", 1, 0.5, 3), ("ddp", "loss", 2, 1, 2)] and len(found) == 4


def test_what_is_not_there_is_explained(stored):
    with pytest.raises(bpfkit.InputError, match="there is no run 'absent'"):
        bpfkit.load("absent")
    with pytest.raises(bpfkit.InputError, match="name two runs"):
        bpfkit.compare(bpfkit.load("s"))
