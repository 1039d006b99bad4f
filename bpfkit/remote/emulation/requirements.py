"""Whether this machine can emulate hosts for this user, and if not, why."""

import sys

from bpfkit.common.files import read_if_there
from bpfkit.errors import Problem
from bpfkit.host.tools import attempt, require, which

_PACKAGES = {
    "unshare": "util-linux",
    "nsenter": "util-linux",
    "taskset": "util-linux",
    "mount": "mount",
    "hostname": "hostname",
    "ip": "iproute2",
}
_TURNED_OFF = {
    "kernel.unprivileged_userns_clone": "user",
    "user.max_user_namespaces": "user",
    "user.max_net_namespaces": "network",
    "user.max_mnt_namespaces": "mount",
}
_APPARMOR = "kernel.apparmor_restrict_unprivileged_userns"
_INSTEAD = "or use real hosts, where `--limiter pace` needs no root"


def missing_program() -> Problem | None:
    if not sys.platform.startswith("linux"):
        return Problem(f"hosts are emulated with Linux's namespaces, and this is {sys.platform}")
    for program, package in _PACKAGES.items():
        if not which(program):
            return Problem(f"emulated hosts need {program}, which is not installed", f"install {package}")
    return None


def why_unavailable() -> Problem | None:
    """Try what an emulation does first, in namespaces that end with the command."""
    if missing := missing_program():
        return missing
    script = 'mount -n -t sysfs sysfs /sys; "$0" link add hub type bridge; "$0" link add type veth'
    unshare = ["unshare", "--user", "--map-root-user", "--net", "--mount"]
    tried = attempt([*unshare, "sh", "-ec", script, require("ip")])
    return explain(" ".join(tried.text.split())) if tried.code else None


def explain(said: str) -> Problem:
    """Find the setting behind a refusal to make namespaces."""
    for name, kind in _TURNED_OFF.items():
        if _setting(name) == "0":
            return Problem(
                f"hosts cannot be emulated: {kind} namespaces are turned off here ({name} is 0)",
                f"ask the administrator to raise it, {_INSTEAD}",
            )
    if _setting(_APPARMOR) == "1" and "not permitted" in said.lower():
        return Problem(
            "hosts cannot be emulated: Ubuntu's AppArmor rule forbids user namespaces to ordinary users",
            f"ask the administrator for `sysctl {_APPARMOR}=0`, {_INSTEAD}",
        )
    return Problem(
        f"hosts cannot be emulated: making their namespaces failed ({said})",
        f"a container usually forbids that, so run bpfkit outside it, {_INSTEAD}",
    )


def _setting(name: str) -> str:
    return read_if_there(f"/proc/sys/{name.replace('.', '/')}")
