import errno
import fcntl
import os
import signal
import subprocess
import sys
import threading

import pytest

from bpfkit.common import locks
from bpfkit.storage import LockHeld, drafts_of, locked, replacing


def test_a_lock_names_its_holder_until_it_is_released(tmp_path):
    path = tmp_path / "lock"
    with locked(path, wait=False, holder="the first holder"):
        with pytest.raises(LockHeld) as refusal, locked(path, wait=False, holder="second"):
            pass
        assert refusal.value.holder == "the first holder"
    with locked(path, wait=False, holder="third"):
        assert path.read_text() == "third"


def test_a_folder_can_be_locked(tmp_path):
    with locked(tmp_path), pytest.raises(LockHeld), locked(tmp_path, wait=False):
        pass


def test_writers_that_wait_for_a_files_lock_lose_no_update(tmp_path):
    path = tmp_path / "count"
    path.write_text("0")

    def count():
        for _ in range(50):
            with locked(path):
                path.write_text(str(int(path.read_text()) + 1))

    threads = [threading.Thread(target=count) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert path.read_text() == "200"


WITH_FAILING_FLOCK = """
import fcntl, os, pathlib, sys, time
from bpfkit.storage import locked

path, number = pathlib.Path(sys.argv[1]), int(sys.argv[2])
def fail(*_):
    raise OSError(number, "no locks here")
if number:
    fcntl.flock = fail
"""


def process_with(path, error, script):
    argv = [sys.executable, "-c", WITH_FAILING_FLOCK + script, path, str(error)]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@pytest.fixture
def no_flock(monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSYS, "no locks here")

    monkeypatch.setattr(fcntl, "flock", fail)


def test_processes_with_and_without_flock_lose_no_update_though_each_dies_with_the_lock(tmp_path):
    path = tmp_path / "count"
    path.write_text("0")
    script = """
for turn in range(1, 41):
    with locked(path):
        count = int(path.read_text())
        time.sleep(0.001)
        path.write_text(str(count + 1))
        if turn == 40:
            os._exit(0)
"""
    for process in [process_with(path, error, script) for error in (0, 0, errno.ENOSYS, errno.ENOLCK, 524)]:
        process.communicate(timeout=120)
    with locked(path):
        assert path.read_text() == "200"
    assert list(tmp_path.iterdir()) == [path]


def test_without_flock_a_stopped_holder_keeps_the_lock_and_a_killed_one_does_not(tmp_path, monkeypatch):
    path = tmp_path / "lock"
    monkeypatch.setattr(locks, "LAPSES_AFTER_S", 0)
    with process_with(path, 524, "with locked(path, holder='first'): print(flush=True); input()") as holder:
        holder.stdout.readline()
        holder.send_signal(signal.SIGSTOP)
        try:
            with pytest.raises(LockHeld, match="first"), locked(path, wait=False):
                pass
        finally:
            holder.kill()
    with locked(path, wait=False, holder="second"):
        assert path.read_text() == "second"


def test_another_machines_lock_holds_while_it_is_touched_and_then_lapses(tmp_path, monkeypatch, no_flock):
    path, claim = tmp_path / "lock", tmp_path / ".lock.held"
    with locked(path):
        claim.write_text("another-machine 1 1\n")
        with pytest.raises(LockHeld), locked(path, wait=False):
            pass
    claim.write_text("another-machine 1 1\n")
    monkeypatch.setattr(locks, "LAPSES_AFTER_S", 0.1)
    with locked(path, wait=False):
        assert str(os.getpid()) in claim.read_text()


def test_where_no_claim_can_be_made_it_takes_flock_to_hold_the_lock(tmp_path, request):
    path = tmp_path / ("x" * 255)  # the claim's name would be too long
    with locked(path), pytest.raises(LockHeld), locked(path, wait=False):
        pass
    request.getfixturevalue("no_flock")
    with pytest.raises(OSError, match="too long"), locked(path):
        pass


def test_a_lock_waits_for_room_for_its_file_and_its_claim(tmp_path, monkeypatch, no_flock):
    real_open, refused = os.open, []

    def open_at_the_second_try(path, flags, *rest, **options):
        if flags & os.O_CREAT and path not in refused:
            refused.append(path)
            raise OSError(errno.ENOSPC, "No space left on device")
        return real_open(path, flags, *rest, **options)

    monkeypatch.setattr(os, "open", open_at_the_second_try)
    with locked(tmp_path / "lock"):
        assert (
            sorted(os.listdir(tmp_path)) == sorted(map(os.path.basename, refused)) == [".lock.held", "lock"]
        )


def test_a_draft_replaces_the_file_only_on_success(tmp_path):
    path = tmp_path / "file[1]"
    with replacing(path) as draft:
        draft.write_text("whole")
        assert drafts_of(path) == [draft]
        assert not path.exists()
    with pytest.raises(KeyboardInterrupt), replacing(path) as draft:
        draft.write_text("ha")
        raise KeyboardInterrupt
    assert path.read_text() == "whole"
    assert list(tmp_path.iterdir()) == [path]
