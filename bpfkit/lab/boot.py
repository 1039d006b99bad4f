"""One host, from an empty folder to an sshd that answers."""

import os
import shlex
import shutil

from bpfkit.errors import BpfkitError
from bpfkit.lab import accounts, apptainer, docker_engine, podman, skeleton, wiring
from bpfkit.lab.lab_plan import SYSTEM_PATH, LabHost, LabPlan
from bpfkit.lab.lab_processes import Namespaces, wait_until
from bpfkit.lab.skeleton import make_folder, write


def boot(plan: LabPlan, host: LabHost, hub: Namespaces, password_hash: str) -> Namespaces:
    _create_disk(plan, host)
    accounts.create(plan, host.disk, password_hash)
    inside = Namespaces.create(host.name, plan.id, _setup_script(plan, host))
    wiring.connect(plan, host, hub, inside)
    if plan.options.shared_folders:
        podman.allow_rootless(inside)
    _start_sshd(plan, host, inside)
    if plan.options.docker and host != plan.jump:
        docker_engine.start(plan, host, inside)
    if plan.options.podman and host != plan.jump:
        podman.load_image(plan, inside)
    if plan.options.mixed_nics:  # Only now: an engine that starts without a bridge deletes any docker0.
        wiring.add_docker_bridge(inside)
    return inside


def _create_disk(plan: LabPlan, host: LabHost) -> None:
    skeleton.create(host.disk)
    (host.disk / "sbin").symlink_to("usr/sbin")
    etc = host.disk / "etc"
    write(etc / "hosts", f"127.0.0.1 localhost\n::1 localhost\n{_known_names(plan, host)}")
    write(etc / "hostname", f"{host.name}\n")
    write(etc / "resolv.conf", "nameserver 127.0.0.1\n")
    write(etc / "ssh/sshd_config", _sshd_config(plan, host))
    shutil.copy(plan.key("host.key"), etc / "ssh/ssh_host_ed25519_key")
    for file in plan.image_files:
        copy = host.disk / file.lstrip("/")
        make_folder(copy.parent)
        os.link(plan.original(file), copy)
    podman.configure(plan, host)
    if plan.options.apptainer:
        apptainer.install(plan, host)


def _known_names(plan: LabPlan, host: LabHost) -> str:
    if plan.options.slurm:
        return "".join(f"{each.login_address} {each.name}\n" for each in plan.hosts_and_jump)
    # As on Debian, a host's own name is a loopback address. It knows no other host's name.
    return f"127.0.1.1 {host.name}\n"


def _setup_script(plan: LabPlan, host: LabHost) -> str:
    """Write the script that makes the host's folder its root, with the machine's programs mounted in it."""

    def mount(*how: str, at: str) -> str:
        return shlex.join(["mount", "-n", "-o", "X-mount.mkdir", *how, f"{host.disk}{at}"])

    lines = [
        f"echo {host.name} >/proc/sys/kernel/hostname",
        mount("--bind", str(host.disk), at=""),
        mount("-t", "proc", "proc", at="/proc"),
        mount("-t", "sysfs", "sysfs", at="/sys"),
        mount("--rbind", "/sys/fs/cgroup", at="/sys/fs/cgroup"),
        # A copy of /dev, so that rootless containers get what they need and the machine's stays as it is.
        mount("-t", "tmpfs", "-o", "mode=755", "dev", at="/dev"),
        shlex.join(["cp", "--archive", "--one-file-system", "/dev/.", f"{host.disk}/dev"]),
        mount("--rbind", "/dev/pts", at="/dev/pts"),
        mount("-t", "mqueue", "mqueue", at="/dev/mqueue"),
        mount("-t", "tmpfs", "shm", at="/dev/shm"),
        mount("-t", "tmpfs", "-o", "mode=755", "run", at="/run"),
    ]
    lines += [mount("--bind", str(plan.shared(folder)), at=folder) for folder in plan.options.shared_folders]
    lines += [mount("-o", "rbind,ro", folder, at=folder) for folder in ["/etc/alternatives", *plan.borrowed]]
    lines += [
        f"cd {shlex.quote(str(host.disk))}",
        "for device in dev/fuse dev/net/tun; do [ ! -e $device ] || chmod 666 $device; done",
        "mkdir run/sshd run/machine",
        "pivot_root . run/machine",
        "umount -n --lazy /run/machine",
        "rmdir /run/machine",
        "mount -n --make-rshared /",
    ]
    return "\n".join(lines)


def _sshd_config(plan: LabPlan, host: LabHost) -> str:
    lines = [
        f"Port {plan.options.port}",
        "HostKey /etc/ssh/ssh_host_ed25519_key",
        "UsePAM no",
        "PermitRootLogin yes",
        f"PasswordAuthentication {'yes' if plan.options.password_login else 'no'}",
        "KbdInteractiveAuthentication no",
        "PrintLastLog no",
        "MaxSessions 1000",
        "MaxStartups 1000",
        "Subsystem sftp internal-sftp",
        "SetEnv " + " ".join(f'"{name}={value}"' for name, value in plan.login_environment.items()),
    ]
    if plan.jump and host != plan.jump:
        lines.append(f"AllowUsers *@{plan.jump.login_address}")
    if host in plan.compute_hosts:
        login = plan.hosts[0]
        addresses = filter(None, [login.login_address, login.address, login.address6])
        lines += [f"DenyUsers *@{address}" for address in addresses]
    return "\n".join(lines) + "\n"


def _start_sshd(plan: LabPlan, host: LabHost, inside: Namespaces) -> None:
    command = f"{shutil.which('sshd', path=SYSTEM_PATH)} -E /var/log/sshd.log"
    if inside.run(accounts.with_login_limits(plan, command), check=False).returncode != 0:
        raise BpfkitError(f"{host.name}: sshd did not start: {inside.run('cat /var/log/sshd.log').stdout}")
    wait_until((inside.root / "run/sshd.pid").exists, f"{host.name}: sshd did not listen")
