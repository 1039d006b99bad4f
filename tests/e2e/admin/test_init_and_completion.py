import subprocess
import sys

import pytest

from bpfkit.config.project import load_project
from tests.harness import bpfkit


def test_init_writes_a_file_that_reads_back_as_given(tmp_path):
    command = ["python", "train.py", "--note", "it's {{ 1 }}: #2", "", "no", "010"]
    bpfkit("init", "-H", "gpu[1-4]", "--image", "lab/torch:2", "--", *command, cwd=tmp_path)
    project = load_project(tmp_path / "bpfkit.yml")
    assert (project.hosts, project.job.image) == ("gpu[1-4]", "lab/torch:2")
    assert list(project.job.command) == command


@pytest.mark.parametrize(
    ("is_cluster", "flags", "hint"),
    [(False, [], "set `hosts:`"), (True, [], "salloc"), (True, ["-H", "gpu[1-4]"], "bpfkit doctor")],
)
def test_init_names_the_next_step_for_this_kind_of_host(here, monkeypatch, is_cluster, flags, hint):
    monkeypatch.setattr("bpfkit.slurm.commands.is_configured", lambda: is_cluster)
    assert f"Next: {hint}" in here.in_process("init", *flags).stderr


@pytest.mark.parametrize("name", ["bpfkit.yml", "bpfkit.yaml"])
def test_init_replaces_a_file_only_when_forced(tmp_path, name):
    (tmp_path / name).write_text("steps: [broken")
    refused = bpfkit("init", cwd=tmp_path, check=False)
    assert refused.returncode == 2 and "--force" in refused.stderr
    assert (tmp_path / name).read_text() == "steps: [broken"
    bpfkit("init", "--force", cwd=tmp_path)
    assert [file.name for file in tmp_path.iterdir()] == [name]
    assert load_project(tmp_path / name).hosts is None


@pytest.mark.parametrize(
    ("flags", "code"),
    [(["--dry-run"], 0), (["-i", "absent.yml"], 2), (["-H", "gpu[4-"], 2), (["--image", "a b"], 2)],
)
def test_init_writes_nothing_in_a_dry_run_or_from_bad_input(tmp_path, flags, code):
    assert bpfkit("init", *flags, cwd=tmp_path, check=False).returncode == code
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("doc", ["doctor"]),
        ("image pu", ["push"]),
        ("doctor --coll", ["--collective"]),
        ("logs 2026", ["2026-b", "2026-a"]),
    ],
)
def test_bash_completes_verbs_options_and_runs(tmp_path, line, offered):
    for run in ("2025-z", "2026-a", "2026-b"):
        (tmp_path / "runs" / run).mkdir(parents=True)
        (tmp_path / "runs" / run / "run.json").write_text("{}")
    program = tmp_path / "bpfkit-here"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m bpfkit "$@"\n')
    program.chmod(0o755)
    script = f"""eval "$(./bpfkit-here completion bash)"
        COMP_WORDS=(bpfkit {line}); COMP_CWORD={len(line.split())}
        _bpfkit_completion ./bpfkit-here; echo "${{COMPREPLY[@]}}" """
    assert subprocess.check_output(["bash", "-c", script], cwd=tmp_path, text=True).split() == offered


def test_completion_follows_the_login_shell(tmp_path):
    assert "#compdef bpfkit" in bpfkit("completion", cwd=tmp_path, env={"SHELL": "/bin/zsh"}).stdout
    assert "--command bpfkit" in bpfkit("completion", "fish", cwd=tmp_path).stdout
    assert bpfkit("completion", cwd=tmp_path, env={"SHELL": "/bin/csh"}, check=False).returncode == 2
