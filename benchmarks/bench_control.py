"""`tc add` and `status` on 32 hosts, beside a loop of ssh, a stock playbook and pdsh."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.timing import side_by_side, verdict
from bpfkit.config.inventory import load_inventory
from bpfkit.config.project import load_project
from bpfkit.lab import Lab
from bpfkit.remote import openssh

HOSTS = 32
BIN = Path(sys.executable).parent
SET = "tc qdisc replace dev eth0 root tbf rate 10gbit burst 5mb limit 50mb"
READ_BACK = "tc qdisc show dev eth0"
STOCK_PLAYBOOK = f"""
- hosts: all
  tasks:
    - ansible.builtin.command: {SET}
    - ansible.builtin.command: {READ_BACK}
"""


def main() -> bool:
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab.up(Path(folder, "lab"), HOSTS, docker=False)
        try:
            return measure(lab, Path(folder))
        finally:
            lab.down()


def measure(lab: Lab, folder: Path) -> bool:
    names = [host.name for host in lab.hosts]
    environment = os.environ | {"BPFKIT_INVENTORY": str(lab.inventory), "LC_ALL": "C.UTF-8"}
    environment["PDSH_SSH_ARGS_APPEND"] = f"-F {lab.ssh_config}"
    (folder / "stock.yml").write_text(STOCK_PLAYBOOK)

    def run(*command: object) -> None:
        words = list(map(str, command))
        subprocess.run(
            words, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, check=True
        )

    def bpfkit(*arguments: str) -> None:
        run(BIN / "bpfkit", *arguments)

    def unlimit() -> None:
        bpfkit("tc", "reset")
        for name in names:
            lab.run(name, "tc qdisc del dev eth0 root", check=False)

    def log_out() -> None:
        for host in load_inventory(load_project(), [str(lab.inventory)]).hosts:
            subprocess.run(
                ["ssh", "-S", openssh.control_path(host), "-O", "exit", host.name], capture_output=True
            )

    on_one = f'ssh -F {lab.ssh_config} $host "{SET} && {READ_BACK}"'
    loop = f"for host in {' '.join(names)}; do {on_one} || exit; done"
    ours, by_loop, by_playbook = side_by_side(
        {
            "bpfkit tc add": lambda: bpfkit("tc", "add", "10"),
            "a shell loop of ssh": lambda: run("sh", "-c", loop),
            "a stock playbook": lambda: run(BIN / "ansible-playbook", "-i", lab.inventory, "stock.yml"),
        },
        repeats=5,
        reset=unlimit,
    ).values()

    unlimit()
    bpfkit("start", "--", "sleep", "3600")
    pdsh = [shutil.which("pdsh"), "-R", "ssh", "-S", "-w", ",".join(names), READ_BACK]
    status, by_pdsh = side_by_side(
        {"bpfkit status": lambda: bpfkit("status"), "pdsh": lambda: run(*pdsh)}, 5
    ).values()
    side_by_side({"bpfkit status, logging in anew (no target)": lambda: bpfkit("status")}, reset=log_out)
    return all(
        [
            verdict("tc add / the loop", ours / by_loop, at_most=0.55),
            verdict("the playbook / tc add", by_playbook / ours, at_least=5),
            verdict("status / pdsh", status / by_pdsh, at_most=0.7),
        ]
    )
