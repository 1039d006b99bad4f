import subprocess
import sys

import pytest

from bpfkit.common.excerpt import excerpt, excerpt_of_file

ABORTS = """
import os, sys, threading, time
for _ in range(5):
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
print("step\\n" * 50 + "the disk is on fire", file=sys.stderr)
def deep(levels):
    return deep(levels - 1) if levels else os.abort()
deep(40)
"""
TORCHRUN = """\
[rank1]: Traceback (most recent call last):
[rank1]:   File "train.py", line 9, in <module>
[rank1]: ValueError: no such split
W0101 10:00:00.000000 7 torch/distributed/elastic/multiprocessing/api.py:900] Sending process 8 closing signal
Traceback (most recent call last):
  File "torch/distributed/launcher/api.py", line 270, in launch_agent
    raise ChildFailedError(
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
============================================================
train.py FAILED
"""
CPP = "  what():  CUDA error: out of bounds\n" + "frame #1: c10::Error::Error() + 0x57\n" * 64
FOOTER = "KeyError: 'loss'\n" + "wandb: syncing\n" * 40


def test_a_real_crash_shows_what_came_before_it_and_where_it_was(tmp_path):
    with (tmp_path / "log").open("w") as log:
        subprocess.run([sys.executable, "-X", "faulthandler", "-c", ABORTS], stderr=log, cwd=tmp_path)
        print("Extension modules: " + "numpy.core, " * 2000, file=log)
    assert excerpt(excerpt_of_file(str(tmp_path / "log"), 20), 5) == [
        "step",
        "the disk is on fire",
        "Fatal Python error: Aborted",
        '  File "<string>", line 7 in deep',
        '  File "<string>", line 7 in deep',
    ]


@pytest.mark.parametrize("count", [3, 5, 20])
@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (TORCHRUN, "[rank1]: ValueError: no such split"),
        (CPP, "  what():  CUDA error: out of bounds"),
        (FOOTER, "KeyError: 'loss'"),
        ("it broke\n" + "".join(f"\r{percent}%" for percent in range(100)), "it broke"),
    ],
    ids=["torchrun", "c++", "footer", "progress bar"],
)
def test_the_cause_outlasts_what_is_printed_after_it(log, cause, count):
    on_the_host = "\n".join(excerpt("step\n" * 500 + log, 20))
    shown = excerpt(on_the_host, count)
    assert cause in shown
    assert len(shown) <= count
    assert "ChildFailedError" not in on_the_host


def test_a_log_with_no_known_cause_gives_its_last_lines(tmp_path):
    assert excerpt("a\nb\r\nc\nd\n", 3) == ["b", "c", "d"]
    assert excerpt_of_file(str(tmp_path / "missing"), 3) == ""
