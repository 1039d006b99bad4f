"""A host's users, their passwords and what sudo lets them do."""

import os
import subprocess
from pathlib import Path

from bpfkit.lab.lab_plan import LabPlan
from bpfkit.lab.lab_processes import environment
from bpfkit.lab.skeleton import make_folder, write

SYSTEM_PASSWD = """\
root:x:0:0:root:/root:/bin/bash
sshd:x:100:65534::/run/sshd:/usr/sbin/nologin
nobody:x:65534:65534::/nonexistent:/usr/sbin/nologin
"""
SYSTEM_GROUP = "root:x:0:\ntty:x:5:\nnogroup:x:65534:\n"
_FIRST_UID = 2001
_DOCKER_GID = 999
_SUBIDS = 65536  # for each user's rootless containers
_PAM = "auth required pam_unix.so nodelay\naccount required pam_permit.so\nsession required pam_permit.so\n"


def hash_password(plan: LabPlan, password: str) -> str:
    command = ["openssl", "passwd", "-6", "-stdin"]
    return subprocess.check_output(command, input=password, text=True, env=environment(plan.id)).strip()


def create(plan: LabPlan, disk: Path, password_hash: str) -> None:
    users = uids(plan)
    passwd = [f"{user}:x:{uid}:{uid}::/home/{user}:/bin/bash\n" for user, uid in users.items()]
    groups = [f"{user}:x:{uid}:\n" for user, uid in users.items()]
    write(disk / "etc/passwd", SYSTEM_PASSWD + "".join(passwd))
    write(disk / "etc/group", f"{SYSTEM_GROUP}docker:x:{_DOCKER_GID}:{','.join(users)}\n" + "".join(groups))
    write(
        disk / "etc/shadow", "".join(f"{user}:{password_hash}:::::::\n" for user in ["root", *users]), 0o600
    )
    write(disk / "etc/sudoers", _sudoers(plan), 0o440)
    for service in ["sudo", "other"]:
        write(disk / "etc/pam.d" / service, _PAM)
    ranges = [f"{user}:{_SUBIDS * number}:{_SUBIDS}\n" for number, user in enumerate(users, 2)]
    for file in ["subuid", "subgid"]:
        write(disk / "etc" / file, "".join(ranges))
    if not plan.options.shared_folders:
        _create_homes(plan, disk / "home", disk / "root")


def create_shared_homes(plan: LabPlan) -> None:
    make_folder(plan.shared("/home"))
    _create_homes(plan, plan.shared("/home"), plan.shared("/root"))


def with_login_limits(plan: LabPlan, daemon: str) -> str:
    """Give the command that starts a daemon which runs users' programs."""
    if not plan.options.shared_folders or plan.options.user == "root":
        return daemon
    # No login can regain these, so root under sudo stays out of users' folders, as on NFS.
    return f"setpriv --bounding-set -dac_override,-dac_read_search {daemon}"


def uids(plan: LabPlan) -> dict[str, int]:
    """Give the id of each user but root."""
    return {user: uid for uid, user in enumerate(plan.options.users, _FIRST_UID) if user != "root"}


def _create_homes(plan: LabPlan, parent: Path, home_of_root: Path) -> None:
    if plan.options.user == "root":
        _create_home(plan, home_of_root, "root", 0)
    for user, uid in uids(plan).items():
        _create_home(plan, parent / user, user, uid)


def _create_home(plan: LabPlan, home: Path, user: str, uid: int) -> None:
    make_folder(home, 0o700)
    if not plan.options.password_login:
        make_folder(home / ".ssh", 0o700)
        write(home / ".ssh/authorized_keys", plan.key(f"{user}.pub").read_text(), 0o600)
    for path in [home, *home.rglob("*")]:
        os.chown(path, uid, uid)


def _sudoers(plan: LabPlan) -> str:
    lines = [f'Defaults env_reset, !lecture, !fqdn, timestamp_timeout=0, secure_path="{plan.login_path}"']
    lines.append("root ALL=(ALL:ALL) ALL")
    if plan.options.sudo != "none":
        tag = "NOPASSWD: " if plan.options.sudo == "free" else ""
        lines += [f"{user} ALL=(ALL:ALL) {tag}ALL" for user in uids(plan)]
    return "\n".join(lines) + "\n"
