"""What a sweep says while it runs, and Ctrl-C at the moment that it says it."""

import os
import pty
import signal
from contextlib import suppress

import pytest

import bpfkit
from bpfkit.cli import terminal
from bpfkit.runs.listener import Task


def test_a_terminal_shows_the_step_and_no_escape_of_the_users(here):
    screen, tty = pty.openpty()
    here.env |= {"TERM": "xterm", "COLUMNS": 80}
    words = here.sweep.words("--var=TAG=a\x1b[2Jb", "--arg=ms=300", "--steps=8")
    shown = b""
    with here.spawn(*words, stdout=tty, stderr=tty) as sweep:
        os.close(tty)
        with suppress(OSError):  # how a terminal says that the other end has closed
            while piece := os.read(screen, 1 << 16):
                shown += piece
        os.close(screen)
        assert sweep.wait() == 0, shown
    assert any(f"step {done} of 8".encode() in shown for done in range(1, 8))
    assert rb"TAG=a\x1b[2Jb" in shown
    assert b"\x1b[2J" not in shown
    assert r"a\x1b[2Jb" in here("--dry-run", *words).stdout


def test_a_file_gets_the_step_once_a_minute(monkeypatch, capsys):
    listener = terminal.Terminal()
    monkeypatch.setattr(terminal.time, "monotonic", lambda: 25 * done)
    done = 0
    with listener.progress(Task("a run")):
        for done in range(1, 8):
            listener.step(done, None)
    assert capsys.readouterr().err == "a run\n  at step 3\n  at step 6\n"


def test_a_crash_is_shown_with_its_cause(here):
    here.write(
        "job.py",
        """
        import os, sys, numpy
        print("what(): THE REAL CAUSE", file=sys.stderr)
        def deep(levels):
            return deep(levels - 1) if levels else os.abort()
        deep(30)
        """,
    )
    for done in (
        here.sweep("--arg=x=1", "--retries=0", check=False),
        here("run", "--", "python", "job.py", check=False),
    ):
        assert "  | what(): THE REAL CAUSE\n  | Fatal Python error: Aborted\n" in done.stderr
        assert "Extension modules" not in done.stderr
    assert "The one run is not valid." in here("report", "s").stdout


def test_ctrl_c_between_two_runs_leaves_no_limit_and_loses_no_point(on_plain_lab, monkeypatch):
    monkeypatch.chdir(on_plain_lab.folder)
    before = on_plain_lab.hosts.network_state()

    def sweep(progress):
        settings = {"inventory": on_plain_lab.lab.inventory, "name": "s", "warmup": 1, "progress": progress}
        return bpfkit.sweep("python job.py", bandwidth=["200mbit", "400mbit"], **settings)

    with pytest.raises(KeyboardInterrupt):
        sweep(lambda line: line.startswith("[1/2]") and signal.raise_signal(signal.SIGINT))
    (first,) = on_plain_lab.sweep.rows()
    assert first["valid"] == "true"
    assert on_plain_lab.hosts.network_state() == before
    on_plain_lab.sweep.assert_hosts_are_clean()

    assert first["run"] in [row["run"] for row in sweep(None).rows]
    assert [attempt["outcome"] for attempt in on_plain_lab.sweep.attempts()] == ["finished", "finished"]
