"""A sweep against the original that it ran again."""

import msgspec

from bpfkit.report.sweep.report import SweepReport
from bpfkit.sweeps.original import FILE_NAME, Original
from tests.report.made import UNTIL, made_sweep

CASE = "arg:case"


def report_on(tmp_path, then, now, repeats=3, **more):
    """`then` and `now` give each case's step times."""
    axes = {CASE: list(now)}

    def made(name, times, count, **settings):
        def step_ms(point, repeat):
            return times[point[CASE]][repeat - 1]

        return made_sweep(tmp_path / name, axes, count, step_ms, **settings)

    first = made("a", then, 3, **more.get("first", {}))
    again = made("b", now, repeats, **more.get("again", {}))
    until = first.journal.state.identity.job["until"]
    original = Original(name="a", rows=first.rows, setup={"GPUs": "H100"}, until=until, changed=["warmup"])
    (tmp_path / "b" / FILE_NAME).write_bytes(msgspec.json.encode(original))
    return SweepReport(again)


def standings(report):
    return {point[CASE]: point["standing"] for point in report.agreement}


def test_only_a_narrow_interval_agrees_and_only_a_clear_gap_differs(tmp_path):
    now = {
        "same": [100, 101, 102],
        "a little slower": [104, 104.5, 105],
        "twice": [199, 200, 201],
        "noisy": [60, 100, 140],
        "failed": [None] * 3,
    }
    report = report_on(tmp_path, dict.fromkeys(now, (99.5, 100, 100.5)), now)
    assert list(standings(report).values()) == ["agrees", "agrees", "differs", "cannot tell", "cannot tell"]
    assert report.to_dict()["agreement"][2]["step_time_ratio"] == 2
    text = " ".join(report.text().split())
    assert text.startswith(
        "Of 5 points, 2 agree with the original within 10%, 1 differs, and 2 cannot be told."
    )
    assert "GPUs (H100 then, NVIDIA A100 now) and `warmup`" in text
    assert "twice differs 2.00 (1.98 to 2.02)" in text


def test_one_run_tells_nothing(tmp_path):
    report = report_on(tmp_path, {"a": [100] * 3, "b": [100] * 3}, {"a": [100], "b": [300]}, repeats=1)
    assert set(standings(report).values()) == {"cannot tell"}
    assert "3.00 (one run)" in report.text()


def test_equal_steps_do_not_hide_a_missed_target_or_another_loss(tmp_path):
    times = {"a": [99, 100, 101], "b": [99, 100, 101]}
    for name, job in (("with", UNTIL), ("without", {})):
        first = {"job": job, "losses": lambda *_: [3, 2]}
        again = {"job": job, "losses": lambda point, _: [3, 2 if point[CASE] == "a" else 2.8]}
        report = report_on(tmp_path / name, times, times, first=first, again=again)
        assert standings(report) == {"a": "agrees", "b": "differs"}
