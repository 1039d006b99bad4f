"""A live queue, and a job for it that can be preempted."""

import signal
import sys
from contextlib import ExitStack

from tests.harness.commands import eventually, spawn
from tests.harness.internals import QueueClient

# Adds up its step numbers until the file GATE exists, and notes each of its starts in the file STARTS.
COUNTER = """
import os, sys, time
import bpfkit

gate, starts = sys.argv[1:3]
rank, seen = os.environ["RANK"], []
with open(starts, "a") as file:
    file.write(os.environ["BPFKIT_RUN"] + "\\n")

def save(folder):
    (folder / "shards").mkdir(exist_ok=True)
    (folder / "shards" / rank).write_text(" ".join(seen))
    if rank == "0":
        (folder / "count").write_text(str(len(seen)))
        (folder / "weights").write_bytes(os.urandom(1 << 20))

def load(folder):
    seen[:] = (folder / "shards" / rank).read_text().split()
    assert int((folder / "count").read_text()) == len(seen)

hooks = {} if "--no-hook" in sys.argv else {"checkpoint": save, "restore": load}
for step in bpfkit.steps(range(100_000), **hooks):
    seen.append(str(step))
    time.sleep(0.05)
    if os.path.exists(gate):
        break
assert seen == [str(step) for step in range(len(seen))]
"""


class Queue:
    """A real `queue serve`, and the project from which jobs are submitted to it."""

    def __init__(self, workspace, folder, options):
        self.workspace = workspace
        self.project = workspace.folder
        self.folder = folder
        self.options = options
        self.client = QueueClient(folder)
        self.log = self.project.parent / "serve.log"
        self.servers = ExitStack()
        workspace.write("counter.py", COUNTER)

    def serve(self):
        with self.log.open("a") as log:
            arguments = ["queue", "serve", "--dir", self.folder, *self.options]
            server = spawn(*arguments, cwd=self.log.parent, stdout=log, stderr=log)
        self.server = self.servers.enter_context(server)
        eventually(self._answers)
        return self

    def _answers(self):
        assert self.server.poll() is None, self.log.read_text()
        return self.client.answers()

    def kill(self):
        self.server.send_signal(signal.SIGKILL)
        self.server.wait()

    def cli(self, verb, *args, **options):
        return self.workspace("queue", verb, "--dir", self.folder, *args, **options)

    def submit(self, *args):
        return self.cli("submit", "--json", *args).json["id"]

    def counter(self, gate, starts, *options, hook=True):
        command = ["python", "counter.py", gate, starts]
        if not hook:
            command.append("--no-hook")
        return self.submit(*options, "--", *command)

    def job(self, job_id):
        return self.client.ask("ls", ids=[job_id])["jobs"][0]

    def host(self, name):
        return next(host for host in self.client.ask("ls")["hosts"] if host["host"] == name)

    def until(self, job_id, state=None, holds=lambda job: True):
        def reached():
            job = self.job(job_id)
            is_there = state in (None, job["state"]) and holds(job)
            assert is_there or job["ended"] is None, job
            return is_there and job

        return eventually(reached, timeout=240)

    def until_stepping(self, job_id, past=0):
        return self.until(job_id, "running", lambda job: (job["step"] or 0) > past)

    def logs(self, job_id):
        return "".join(
            part["piece"]["text"] for part in self.client.logs(job_id, None, follow=False) if "piece" in part
        )

    def close(self):
        if self.server.poll() is None:
            jobs = [job["id"] for job in self.client.ask("ls")["jobs"]]
            self.client.ask("cancel", ids=jobs)
            eventually(lambda: all(job["ended"] for job in self.client.ask("ls")["jobs"]))
        print(self.log.read_text(), file=sys.stderr)
        assert "Traceback" not in self.log.read_text()
