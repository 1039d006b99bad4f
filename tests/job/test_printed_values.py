"""From a job's output to the values of its metrics."""

import json
import math
import random
import signal

import pytest

from bpfkit.job.launcher.printed_values import Patterns, Stream

LOSS = {"loss": r"loss.?[:=] ?(\S+)"}


def number_in(line, patterns=LOSS):
    (match,) = Patterns(patterns).matches(line)
    return match.number


@pytest.mark.parametrize("seed", range(5))
def test_a_number_is_read_from_the_usual_lines(seed):
    chance = random.Random(seed)
    lines = "loss: {}.", "[3it/s, loss={}]", "{{'loss': '{}', 'lr': 1}}", "{{'loss': {}}}", "loss={},acc=1"
    for line in (*lines, "loss: tensor({}, grad_fn=<Sum>)", "loss: ({})", "|loss: {}|", "loss: {}%"):
        for style in ("", ".3f", ",.2f", ",.0f", ".4E", "+g"):
            text = format(chance.choice([-1, 1]) * 10 ** chance.uniform(-8, 14), style)
            assert number_in(line.format(text)) == float(text.replace(",", ""))


@pytest.mark.parametrize(
    "text",
    [
        "0,125",
        "3,5",
        "1.234,5",
        "1,23,456",
        "1.2k",
        "3ms",
        "1/2",
        "[0.1,",
        "1.2.3",
        "1'000",
        "12:30",
        "N/A",
        "0x1f",
    ],
)
def test_what_is_not_one_number_is_shown(text):
    assert number_in(f"loss: {text} lr: 1") == f"loss: {text} lr: 1"


@pytest.mark.parametrize(
    ("pattern", "line"),
    [(r"x ([0-9.]+)", "x 1e-3"), (r"x (\d+)", "x 4.5"), (r"x (\d+)", "x 48,210"), (r"x.*(\d+)", "x 25")],
)
def test_a_part_of_a_number_is_not_taken_for_it(pattern, line):
    assert number_in(line, {"x": pattern}) == line


def test_a_pattern_of_digits_sees_a_divergence():
    assert math.isnan(number_in("best inf, loss nan", {"loss": r"loss ([0-9.]+)"}))
    assert Patterns({"loss": r"loss ([0-9.]+)"}).matches("info: best inf") == []


@pytest.mark.parametrize("seed", range(20))
def test_a_value_has_the_step_and_time_of_its_last_digit(seed):
    chance, stream = random.Random(seed), Stream(Patterns(LOSS))
    before, after = chance.choice([("", "\n"), ("\r", ""), ("", " "), ("x" * 9000, "\r\n")])
    expected, found = [], []
    for step in range(1, 30):
        text = f"{before}loss: {step / 8}"
        cut = chance.randrange(len(text))
        for time, piece in enumerate([text[:cut], text[cut:], after], start=10 * step):
            found += stream.write(piece, step, time)
        expected.append((step / 8, step, 10 * step + 1))
    assert [(value.number, value.step, value.time) for value in found + stream.end_line()] == expected


# Only the last rank prints, and the others are steps ahead of it. Each value is its own step.
PRINTING = """
import os, sys, time, bpfkit
is_last = int(os.environ["RANK"]) == int(os.environ["WORLD_SIZE"]) - 1
{before}
if is_last:
    print("loss: 0")
for step in bpfkit.steps(range(1, 21)):
    if is_last:
        time.sleep(0.002)
        {printing}
"""
PRINT = "print('loss:', step)"
SHARING = "export WORLD_SIZE=2; RANK=0 python train.py & RANK=1 python train.py; wait"


@pytest.mark.parametrize(
    ("before", "printing", "command"),
    [
        ("", PRINT, SHARING),
        ("", PRINT, "python train.py | sort"),
        ("sys.stdout.reconfigure(write_through=False)", PRINT, "python train.py"),
        ("", f"{PRINT}; sys.stdout = open(1, 'w', closefd=False)", "python train.py"),
        ("", r"sys.stderr.write(f'\rloss={step - 1}]' * (step > 1) + f'\rloss={step}]')", "python train.py"),
    ],
    ids=["a shared log", "a pipe", "a buffer", "new streams", "a progress bar"],
)
def test_a_printed_value_has_its_own_step(start, before, printing, command):
    script = PRINTING.format(before=before, printing=printing)
    host = start(script, command=["sh", "-c", command], metrics={"loss": r"loss[:=] ?(\d+)"}).ends()
    (path,) = host.out.glob("*.metrics.jsonl")
    lines = list(map(json.loads, path.read_text().splitlines()))
    assert sorted((line["step"], line["value"]) for line in lines) == [(step, step) for step in range(21)]
    ends = [step["end"] for step in host.steps(path.name.split(".")[0])]
    assert all(line["time"] <= ends[line["step"] - 1] for line in lines if line["step"])
    assert not (host.control / "printed").exists()


@pytest.mark.parametrize("timeout_s", [None, 1])
def test_limits_and_signals_hold_under_a_pattern_that_never_ends(start, timeout_s):
    command = ["sh", "-c", f"echo {'a' * 99}; sleep 1000"]
    host = start(command=command, metrics={"slow": "((a+)+)b"}, timeout_s=timeout_s)
    host.wait_for("rank0.log", "aaa")
    if not timeout_s:
        host.process.send_signal(signal.SIGTERM)
    host.ends(143, "stopped")
    assert not (host.control / "output.json").exists()


@pytest.mark.parametrize(("rank0", "counts"), [("pass", 1), ("print('loss:', 5 - step)", 0)])
def test_a_higher_rank_ends_the_job_only_if_no_lower_one_gives_the_metric(start, rank0, counts):
    script = f"""
import os, pathlib, time, bpfkit
for step in bpfkit.steps(range(1, 10**6)):
    if os.environ["RANK"] == "1":
        print("loss: 0")
        pathlib.Path("printed").touch()
    else:
        while not os.path.exists("printed"):
            time.sleep(0.01)
        time.sleep(0.1)
        {rank0}
    time.sleep(0.01)
"""
    until = {"metric": "loss", "relation": "<=", "bound": 0}
    host = start(script, nproc=(2,), metrics=LOSS, until=until).ends()
    seen = json.loads((host.control / "target.json").read_text())
    assert (seen["rank"], seen["step"]) == (counts, 1 if counts else 5)
