import json
import re
import shlex
import subprocess
import sys

import click
import pytest

from bpfkit import cli
from tests.harness import ROOT

HEAVY = {
    "ansible",
    "ansible_runner",
    "docker",
    "fabric",
    "highspy",
    "matplotlib",
    "numpy",
    "rich",
    "torch",
    "zstandard",
}
INTERACTIVE = {"shell", "completion"}


def leaves(command=cli.cli, path=()):
    if not isinstance(command, click.Group):
        return [(path, command)]
    context = click.Context(command)
    names = command.list_commands(context)
    return [leaf for name in names for leaf in leaves(command.get_command(context, name), (*path, name))]


@pytest.mark.parametrize("arguments", [["--help"], ["status"]])
def test_quick_commands_load_no_heavy_library(tmp_path, arguments):
    command = [sys.executable, "-X", "importtime", "-m", "bpfkit", *arguments]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    loaded = set(re.findall(r"\| +(\w+)$", done.stderr, re.M))
    assert "click" in loaded
    assert not loaded & HEAVY


def test_every_command_has_help_and_json():
    for path, command in leaves():
        assert command.help, path
        assert path[0] in INTERACTIVE or any("--json" in param.opts for param in command.params), path


@pytest.mark.parametrize(
    ("typed", "read"),
    [
        ("-i hosts tc add 10", "tc add -i hosts 10"),
        ("tc --json add 10", "tc add --json 10"),
        ("-H run status", "status -H run"),
        ("--json -i stop run -- python stop", "run --json -i stop -- python stop"),
        ("--nproc=2 run", "run --nproc=2"),
        ("logs status", "logs status"),
    ],
)
def test_options_work_before_the_verb(typed, read):
    assert cli._verbs_first(click.Context(cli.cli), cli.cli, typed.split()) == read.split()


@pytest.mark.parametrize(
    ("files", "arguments", "message"),
    [
        ({"bpfkit.yml": "nproc: 2\nimgae: x\n"}, ["start"], r"bpfkit.yml:2: .*'imgae'.*image"),
        ({}, ["tc", "add", "fast"], "'fast'"),
        ({}, ["run", "--bandwidth", "10MB/s"], "--bandwidth"),
        ({}, ["run", "--profile", "troch"], "torch"),
        ({"hosts.ini": "# none\n"}, ["status", "-i", "hosts.ini"], "hosts.ini.*no host"),
        ({"hosts.ini": "localhost\n"}, ["status", "-i", "host.ini"], "host.ini"),
        ({}, ["collect"], "there is no run"),
        ({"runs/1/run.json": "{"}, ["logs"], "run.json is damaged"),
        ({"runs/1/run.json": '{"format": 2, "run": "1", "hosts": []}'}, ["wait"], "newer bpfkit"),
    ],
)
def test_bad_input_gets_one_line_and_exit_code_2(here, files, arguments, message):
    for name, text in files.items():
        here.write(name, text)
    done = here.in_process(*arguments, "--json")
    assert done.returncode == 2
    assert re.fullmatch(f"error: .*{message}.*\n", done.stderr)
    assert list(json.loads(done.stdout)) == ["error"]


def test_make_passes_its_verbs_on():
    def typed(*arguments):
        command = ["make", "--dry-run", "--old-file=.venv/.installed", *arguments]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert 'bpfkit tc add "10"' in typed("tc-add", "RATE=10").stdout
    assert "bpfkit gpu reset" in typed("gpu-reset").stdout
    assert "RATE=10" in typed("tc-add").stderr


def test_the_docs_link_only_to_what_exists():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name} links to {target}"
    assert {page.name for page in (ROOT / "docs").glob("*.md")} <= set(
        re.findall(r"[\w-]+\.md", (ROOT / "README.md").read_text())
    )


def test_make_acts_on_the_project_where_it_was_typed(tmp_path):
    project = tmp_path / "ada's $project"
    project.mkdir()
    (project / "bpfkit.yml").write_text("hosts: missing.yml\n")
    typed = f"make --old-file=.venv/.installed -C {shlex.quote(str(ROOT))} gpu-reset ARGS=--dry-run"
    done = subprocess.run(["bash", "-c", typed], cwd=project, capture_output=True, text=True)
    assert done.returncode != 0
    assert "missing.yml" in done.stderr
