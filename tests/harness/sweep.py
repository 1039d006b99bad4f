"""A project's sweep, from its command to what it leaves behind."""

import csv
import json


class Sweep:
    """The sweep named `s` of the project's job.py. Calling it with flags runs it."""

    def __init__(self, project):
        self.project = project
        self.path = project.folder / "runs/s"

    def words(self, *flags):
        return ("sweep", "--name=s", "--warmup=1", *flags, "--", "python", "job.py")

    def __call__(self, *flags, **options):
        return self.project(*self.words(*flags), **options)

    def rows(self, name="results.csv"):
        with (self.path / name).open(newline="") as file:
            return list(csv.DictReader(file))

    def attempts(self):
        file = self.path / "sweep.json"
        return json.loads(file.read_text())["attempts"] if file.exists() else []

    def log(self, row, host="node1"):
        return (self.path / row["run"] / "hosts" / host / "rank0.log").read_text()

    def assert_hosts_are_clean(self):
        for host in self.project.lab.hosts:
            left = self.project.lab.run(host.name, "tc qdisc show dev eth0; ls /var/tmp/bpfkit-0/runs").stdout
            assert "noqueue" in left and left.count("qdisc") == 1
            assert not any(attempt["run"] in left for attempt in self.attempts())
