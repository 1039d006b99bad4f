import subprocess

import pytest

from bpfkit.records.provenance import git_state


def git(folder, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    subprocess.run(["git", *identity, *arguments], cwd=folder, check=True, capture_output=True)


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


@pytest.fixture
def project(tmp_path):
    """A committed project, in a folder of its repository."""
    project = tmp_path / "repository/project"
    write(project / "train.py")
    write(project / "models/net.py")
    for arguments in (["init"], ["add", "."], ["commit", "-m", "code"]):
        git(project.parent, *arguments)
    return project


@pytest.fixture(params=["runs", "out [1]/runs", ".", "..", "../../elsewhere", "link out", "link in"])
def runs_dir(request, project):
    """A runs folder that holds a run and a sweep."""
    folder = project / request.param
    targets = {"link out": project.parent.parent / "disk", "link in": project.parent / "results"}
    if target := targets.get(request.param):
        target.mkdir()
        folder.symlink_to(target)
    for name in ("one/run.json", "one/hosts/node1/rank0.log", "s/sweep.json", "s/two/run.json"):
        write(folder / name)
    return folder


def test_results_and_bytecode_are_no_uncommitted_changes(project, runs_dir):
    write(project / "models/__pycache__/net.cpython-311.pyc")
    assert git_state(project, runs_dir)["dirty"] is False


@pytest.mark.parametrize("name", ["train.py", "new.py", "models/net.py", "new/net.py", "../library.py"])
def test_changed_or_new_code_is_one_wherever_the_results_are(project, runs_dir, name):
    write(project / name, "changed")
    assert git_state(project, runs_dir)["dirty"] is True


@pytest.mark.parametrize("change", [["rm", "train.py"], ["mv", "train.py", "fit.py"]])
def test_code_that_was_removed_or_moved_is_one(project, change):
    git(project, *change)
    assert git_state(project, project / "runs")["dirty"] is True


def test_outside_a_repository_nothing_is_known(tmp_path):
    assert git_state(tmp_path, tmp_path / "runs") == {"commit": None, "dirty": None}
