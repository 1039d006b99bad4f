"""Made-up secrets reach the job, and nothing else. The same with --sbatch is among Slurm's tests."""

import subprocess
from contextlib import ExitStack

import pytest

from tests.harness import Workspace, eventually
from tests.harness.queue import Queue
from tests.harness.secrets import (
    FILES,
    FLAGS,
    JOB,
    MARK,
    PROOF,
    files_with_secrets,
    processes_with_secrets,
    watching,
)


def write_project(project):
    for name, text in {"job.py": JOB, **FILES}.items():
        project.write(name, text)


def test_on_this_machine(here):
    write_project(here)
    seen = set()

    def has_ended(process):
        """Look at the command's own process once it has started its job, and at those that it starts."""
        listing = subprocess.run(["ps", "-eww", "-o", "pid=,args="], capture_output=True, text=True).stdout
        for pid, line in (row.split(None, 1) for row in listing.splitlines()):
            is_ours = int(pid) == process.pid and here.sweep.attempts()
            if is_ours or line.startswith("python job.py"):
                seen.add(line)
        return process.poll() is not None

    with here.spawn("sweep", "--name=s", "--var=X=1", *FLAGS) as sweep:
        eventually(lambda: here.sweep.attempts() or sweep.poll() is not None)
        eventually(lambda: has_ended(sweep))
        done = sweep.finish()
    (row,) = here.sweep.rows()
    assert PROOF in here.sweep.log(row, "localhost")
    assert any("--name=s" in line for line in seen) and not processes_with_secrets(seen)
    assert (here.sweep.path / "report.html").exists() and not files_with_secrets(here.folder / "runs")
    assert MARK not in done.stdout + done.stderr + here("report", "s", "--json").stdout


@pytest.mark.parametrize("runtime", ["docker", "process"])
def test_over_ssh(on_lab, runtime):
    write_project(on_lab)
    with watching(on_lab.lab) as lines:
        done = on_lab("run", f"--runtime={runtime}", *FLAGS)
    assert PROOF in on_lab.collected("node2", "rank1.log")
    assert ".env, .git-credentials, id_rsa may hold credentials" in done.stderr
    assert not processes_with_secrets(lines)
    assert (
        MARK
        not in done.stdout + done.stderr + on_lab("run", "--dry-run", f"--runtime={runtime}", *FLAGS).stdout
    )
    stores = [on_lab.lab.path(host.name, "/var/tmp/bpfkit-0") for host in on_lab.lab.hosts]
    assert not files_with_secrets(on_lab.folder / "runs", *stores)


def test_through_the_queue(on_lab):
    project = Workspace(on_lab.folder / "project")
    queue = Queue(project, on_lab.folder / "queue", ("-i", on_lab.inventory, "--slots", "1"))
    write_project(project)
    with ExitStack() as stack, watching(on_lab.lab) as lines:
        stack.enter_context(queue.servers)
        stack.callback(queue.serve().close)
        job = queue.submit(*FLAGS)
        assert MARK not in queue.cli("ls", "--json").stdout
        queue.until(job, "finished")
        assert PROOF in queue.logs(job)
        stores = [on_lab.lab.path(host.name, "/var/tmp/bpfkit-0") for host in on_lab.lab.hosts]
        eventually(lambda: not files_with_secrets(queue.folder, *stores), timeout=20)
    assert not processes_with_secrets(lines)
    assert MARK not in queue.log.read_text()


def test_a_failure_is_stored_and_an_error_is_worded_without_them(here):
    here.write("job.py", "import argparse; argparse.ArgumentParser().parse_args()")
    here("run", "--", "python", "job.py", "--api-key", f"{MARK}01", check=False)
    assert "unrecognized arguments: --api-key <hidden>" in here.record()["result"]["failure"]["tail"]
    refused = here("run", "--", f"HF_TOKEN={MARK}01", "python", check=False)
    assert "HF_TOKEN=<hidden>" in refused.stderr and MARK not in refused.stderr


def test_a_failure_names_the_data_that_stayed_behind_and_the_advice_sends_it(on_lab):
    on_lab.write("job.py", "import os; open(os.path.abspath('data/train.bin'))")
    on_lab.write("data/train.bin", "")
    on_lab.write(".gitignore", "data/")
    said = on_lab("run", "--runtime=process", "--", "python", "job.py", check=False).stderr
    assert "was not sent to the hosts. A line `!data/train.bin` in .bpfkitignore" in said
    on_lab.write(".bpfkitignore", "!data/train.bin")
    on_lab("run", "--runtime=process", "--", "python", "job.py")
