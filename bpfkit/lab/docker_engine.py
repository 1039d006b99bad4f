"""A host's own Docker engine."""

import json
import os
import shlex
from pathlib import Path

from bpfkit.errors import BpfkitError
from bpfkit.lab.lab_plan import IMAGE, LabHost, LabPlan
from bpfkit.lab.lab_processes import Namespaces, wait_until
from bpfkit.lab.skeleton import write


def start(plan: LabPlan, host: LabHost, inside: Namespaces) -> None:
    settings = {
        "bridge": "none",
        "iptables": False,
        "ip6tables": False,
        "ip-forward": False,
        "ip-masq": False,
        "cgroup-parent": f"/{plan.id}/{host.name}",
        "exec-opts": ["native.cgroupdriver=cgroupfs"],
    }
    write(host.disk / "etc/docker/daemon.json", json.dumps(settings, indent=2))
    inside.run("setsid --fork sh -c 'dockerd; touch /run/docker.ended' >/var/log/docker.log 2>&1 </dev/null")

    def answers() -> bool:
        if (inside.root / "run/docker.ended").exists():
            last_lines = inside.run("tail -n 3 /var/log/docker.log").stdout
            raise BpfkitError(f"{host.name}: Docker did not start; try --no-docker. It said:\n{last_lines}")
        listening = (inside.root / "run/docker.sock").exists()
        return listening and inside.run("docker version", check=False).returncode == 0

    wait_until(answers, f"{host.name}: Docker did not answer")
    load(host, inside, plan.folder / "images/lab.tar", IMAGE, plan.job_path)


def load(host: LabHost, inside: Namespaces, archive: Path, name: str, path: str) -> None:
    """Import a root folder's archive as the image `name`, with `path` as its PATH."""
    copy = host.disk / archive.name
    os.link(archive, copy)
    try:
        changes = ["--change", f'ENV PATH="{path}" LANG=C.UTF-8', "--change", 'CMD ["/bin/sh"]']
        inside.run(shlex.join(["docker", "import", *changes, f"/{copy.name}", name]))
    finally:
        copy.unlink()
