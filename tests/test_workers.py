import os
import subprocess
import sys

import pytest

from bpfkit import BpfkitError
from bpfkit.workers import map_in_workers
from tests.traces.synthetic import gpu_events, write_job

UNGUARDED = """
import concurrent.futures, sys, bpfkit
print("started")
with concurrent.futures.ThreadPoolExecutor() as pool:
    spread, alone = pool.map(lambda workers: bpfkit.analyze(sys.argv[1], workers=workers).to_dict(), [2, 1])
print(spread == alone, len(spread["ranks"]))
"""


def test_an_unguarded_threaded_script_runs_once_and_gets_the_same_numbers(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(UNGUARDED)
    job = write_job(tmp_path / "job", gpu_events(3))
    (job / "numpy.py").write_text("raise SystemExit('imported from the working folder')")
    done = subprocess.run([sys.executable, script, job], cwd=job, capture_output=True, text=True, timeout=120)
    assert (done.stdout, done.stderr) == ("started\nTrue 3\n", "")


def test_results_keep_their_order():
    assert map_in_workers(abs, range(0, -9, -1), workers=2) == list(range(9))


def test_a_workers_error_reaches_the_caller():
    with pytest.raises(ValueError, match="invalid literal"):
        map_in_workers(int, ["1", "x"], workers=2)


def test_a_dead_worker_is_an_error_and_not_a_hang():
    with pytest.raises(BpfkitError, match="worker process died"):
        map_in_workers(os._exit, [1, 1], workers=2)


def test_each_result_is_told_as_it_comes_and_what_a_job_prints_goes_to_stderr(capfd):
    told = []
    map_in_workers(print, ["first", "second"], workers=2, on_result=lambda number, _: told.append(number))
    printed = capfd.readouterr()
    assert sorted(told) == [0, 1]
    assert printed.out == ""
    assert "first" in printed.err and "second" in printed.err
