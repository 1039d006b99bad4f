"""The user's own Ansible tasks, before and after a job."""

import re
from pathlib import Path
from typing import Literal

from bpfkit.config.text import read_text
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.drivers.ansible import play_users_tasks
from bpfkit.runs.listener import Listener, Task


def run_users_tasks(
    cluster: Cluster, when: Literal["before", "after"], file: str, run_id: str, listener: Listener
) -> None:
    if re.search(r"\bbecome\b", read_text(Path(file))):
        cluster.become_root().all()
    cluster.probe().all()  # Ansible's workers have no terminal, so the connections must be open
    with listener.progress(Task(f"running the `{when}:` tasks")):
        play_users_tasks(cluster, when, file, run_id)
