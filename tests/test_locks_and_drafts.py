import threading

import pytest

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
