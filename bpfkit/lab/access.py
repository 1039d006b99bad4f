"""The way into a lab: keys, known hosts, and an ssh_config and an inventory for each user."""

import shlex
import shutil
import subprocess
from pathlib import Path

from bpfkit.lab.lab_plan import SYSTEM_PATH, LabPlan
from bpfkit.lab.lab_processes import MARK, Namespaces, environment
from bpfkit.lab.skeleton import make_folder, write


def create_keys(plan: LabPlan) -> None:
    make_folder(plan.folder / "keys", 0o700)
    for name in ["host.key", *plan.options.users]:
        command = [
            "ssh-keygen",
            "-q",
            "-t",
            "ed25519",
            "-N",
            "",
            "-C",
            f"{name}@lab",
            "-f",
            str(plan.key(name)),
        ]
        subprocess.run(command, check=True, stdin=subprocess.DEVNULL, env=environment(plan.id))


def publish(plan: LabPlan, hub: Namespaces) -> None:
    """Write the files with which users reach the running hosts."""
    host_key = plan.key("host.key.pub").read_text()
    port = plan.options.port
    logins = [host.login_address for host in plan.hosts_and_jump]
    addresses = [address if port == 22 else f"[{address}]:{port}" for address in logins]
    write(plan.folder / "known_hosts", "".join(f"{address} {host_key}" for address in addresses))
    # A copy, so that the lab stays reachable when bpfkit is moved or reinstalled.
    shutil.copy(Path(__file__).with_name("proxy.py"), plan.folder / "proxy.py")
    for user in plan.options.users:
        write(plan.ssh_config(user), _ssh_config(plan, user, hub))
        write(plan.inventory(user), _inventory(plan, user))


def _ssh_config(plan: LabPlan, user: str, hub: Namespaces) -> str:
    python = str(shutil.which("python3", path=SYSTEM_PATH))
    proxy = shlex.join([python, "-IS", str(plan.folder / "proxy.py"), str(hub.pid), f"{MARK}={plan.id}"])
    lines = []
    for host in plan.hosts_and_jump:
        lines += [f"Host {host.name}", f"    HostName {host.login_address}"]
        if plan.jump and host != plan.jump:
            lines.append("    ProxyJump jump")
    settings = [
        f"User {user}",
        f"Port {plan.options.port}",
        f'IdentityFile "{plan.key(user)}"',
        "IdentitiesOnly yes",
        f'UserKnownHostsFile "{plan.folder}/known_hosts"',
        "GlobalKnownHostsFile /dev/null",
        "StrictHostKeyChecking yes",
        "UpdateHostKeys no",
    ]
    lines += ["Host *", *(f"    {setting}" for setting in settings)]
    # Every name goes through the hub, so that a mistyped one sends no packet out of the machine.
    direct = "*"
    if plan.jump:
        direct += "".join(f" !{host.name}" for host in plan.hosts)
    lines += [f"Host {direct}", f"    ProxyCommand {proxy} %h %p", "    ProxyUseFdpass yes"]
    return "\n".join(lines) + "\n"


def _inventory(plan: LabPlan, user: str) -> str:
    import yaml

    variables: dict[str, object] = {
        "ansible_ssh_common_args": shlex.join(["-F", str(plan.ssh_config(user))]),
        # Ansible names a master connection after the host alone, and every lab has a node1.
        "ansible_control_path": f"%(directory)s/{plan.id[-12:]}-%%r-%%n",
    }
    if not plan.options.docker:
        variables["bpfkit_runtime"] = plan.options.runtime
    if plan.image:
        variables["bpfkit_image"] = plan.image
        variables["bpfkit_mounts"] = plan.mounts
    else:
        variables["bpfkit_env"] = {"PATH": plan.job_path}
    if plan.options.slots:
        variables["bpfkit_slots"] = plan.options.slots
    document = {"all": {"hosts": {host.name: {} for host in plan.hosts}, "vars": variables}}
    return yaml.safe_dump(document, sort_keys=False, allow_unicode=True, width=1000)
