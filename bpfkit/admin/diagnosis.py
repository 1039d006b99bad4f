"""From what each host says of itself to findings about it, each with its fix. Pure."""

from collections import Counter
from collections.abc import Iterator, Mapping

from bpfkit.admin import comparison, libraries
from bpfkit.admin.findings import Finding, Status, from_problem
from bpfkit.common import defaults
from bpfkit.common.format import format_duration, listed
from bpfkit.config.job import Job
from bpfkit.errors import Problem
from bpfkit.host import nvidia
from bpfkit.host.conditions.kinds import kind_for, quantities
from bpfkit.host.conditions.links import BANDWIDTH
from bpfkit.host.runtimes import RUNTIMES
from bpfkit.protocol.admin import Health
from bpfkit.protocol.hosts import Gpu
from bpfkit.protocol.record import ClockOffset
from bpfkit.runs.permission import WITHOUT_ROOT

_QUICK_QUERY_S = 3
_SUDO = {
    "root": "the login is root",
    "free": "needs no password",
    "password": "needs a password, which is asked for when a limit is set",
}


def diagnose(
    healths: Mapping[str, Health],
    clocks: Mapping[str, ClockOffset],
    job: Job,
    *,
    are_lent: bool = False,
) -> list[Finding]:
    findings = []
    for host, health in healths.items():
        findings.append(Finding(host, "python", "ok", health["python"]))
        findings.append(_sudo(host, health, job, are_lent))
        findings += _limiter(host, health)
        findings += _tools(host, health, job)
        findings += _runtime(host, health)
        findings += libraries.diagnose(host, health, job, has_peers=len(healths) > 1)
        findings += _gpus(host, health)
        findings += _slow_nvidia_smi(host, health)
        findings += _conditions(host, health)
        findings += _trouble(host, health, "disks", "disk", "set bpfkit_dir to another folder")
    return findings + comparison.compare(healths, clocks)


def _trouble(host: str, health: Health, part: str, check: str, usual_fix: str) -> Iterator[Finding]:
    if part in health["troubles"]:
        yield from_problem(host, check, Problem.from_trouble(health["troubles"][part]), usual_fix)


def _sudo(host: str, health: Health, job: Job, are_lent: bool) -> Finding:
    access, user = health["sudo"], health["probe"]["user"]
    if access == "password" and health.get("has_sudo_rs") and (job.before or job.after):
        found = (
            "it is sudo-rs, whose password prompt `become` in your own tasks misses before ansible-core 2.21"
        )
        return Finding(host, "sudo", "warning", found, "set ansible_become_exe=sudo.ws in the inventory")
    if access in _SUDO:
        return Finding(
            host, "sudo", "ok", _SUDO[access] + (" (sudo-rs)" if health.get("has_sudo_rs") else "")
        )
    if access is None:
        why = health["troubles"]["sudo"]["found"]
    else:
        why = "there is no sudo" if access == "absent" else f"{user} may not use it"
    limiter = job.limiter or WITHOUT_ROOT
    wanted = [q.title for q in quantities() if job.wish(q) and kind_for(q, limiter).needs_root]
    if not wanted:
        return Finding(host, "sudo", "ok", f"{why}, which only tc, latency, loss and GPU settings need")
    fix = f"use --limiter {WITHOUT_ROOT} for the bandwidth, and --emulate or `bpfkit predict` for the rest"
    if not are_lent:
        fix += f", or ask the administrator to give {user} sudo"
    return Finding(host, "sudo", "problem", f"{why}, so the job's {listed(wanted)} cannot be set", fix)


def _limiter(host: str, health: Health) -> Iterator[Finding]:
    """Say which limiter a bandwidth gets on this host, if the user names none."""
    if health["probe"]["loopback"] != "lo":
        return
    if why := _why_not_tc(health):
        yield Finding(host, "limiter", "ok", f"{WITHOUT_ROOT}, on the job's own sockets, because {why}")
    else:
        yield Finding(host, "limiter", "ok", f"tc; {WITHOUT_ROOT} works too, and needs no root")


def _why_not_tc(health: Health) -> str | None:
    if health["sudo"] in ("absent", "refused"):
        return "there is no root"
    tools = kind_for(BANDWIDTH, defaults.LIMITER).tools
    missing = (tool for tool in tools if tool in health["missing_tools"])
    return next((f"there is no {tool} (package {tools[tool]})" for tool in missing), None)


def _tools(host: str, health: Health, job: Job) -> Iterator[Finding]:
    if health["probe"]["loopback"] != "lo":  # a Mac, which runs jobs only by itself
        return
    status: Status
    if "ip" in health["missing_tools"]:
        status = "problem" if any(job.wish(q) for q in quantities() if q.is_of_links) else "warning"
        yield Finding(
            host, "tools", status, "without ip, the data interface cannot be found", "install iproute2"
        )
    limiter = job.limiter or (WITHOUT_ROOT if _why_not_tc(health) else None)
    for quantity in quantities():
        status = "problem" if job.wish(quantity) else "warning"
        for tool, package in kind_for(quantity, limiter).tools.items():
            if tool in health["missing_tools"]:
                found = f"without {tool}, no {quantity.title} can be set"
                yield Finding(host, "tools", status, found, f"install {package}")


def _runtime(host: str, health: Health) -> Iterator[Finding]:
    check, runtime = RUNTIMES[health["runtime_name"]].check_name, health["runtime"]
    yield from _trouble(host, health, "runtime", check, f"see what `{check} info` says there")
    if runtime:
        yield Finding(
            host, check, "problem" if "fix" in runtime else "ok", runtime["found"], runtime.get("fix")
        )
        for caution in runtime.get("cautions", []):
            yield Finding(host, check, "warning", caution["found"], caution["fix"])
    for source in health["missing_mounts"]:
        yield Finding(host, "mounts", "problem", f"{source} does not exist", "make it, or mend `mounts:`")


def _gpus(host: str, health: Health) -> Iterator[Finding]:
    yield from _trouble(host, health, "gpus", "gpus", "see what `nvidia-smi` says there")
    gpus = health["gpus"]
    if not gpus or gpus["absent"]:
        return
    if partitioned := nvidia.objection_to_mig(gpus["chosen"]):
        yield from_problem(host, "gpus", partitioned, "")
    elif gpus["users"]:
        yield Finding(
            host, "gpus", "problem", "\n".join(gpus["users"]), "wait, or choose other GPUs with `gpus:`"
        )
    else:
        yield Finding(
            host, "gpus", "ok", f"{_models(gpus['chosen'])}, idle" if gpus["chosen"] else "none asked for"
        )


def _slow_nvidia_smi(host: str, health: Health) -> Iterator[Finding]:
    gpus = health["gpus"]
    if not gpus or gpus.get("query_s", 0) <= _QUICK_QUERY_S:
        return
    found = (
        f"nvidia-smi took {format_duration(round(gpus['query_s']))}, and each start calls it several times"
    )
    if any(gpu["persistence"] == "Disabled" for gpu in gpus["chosen"]):
        fix = "keep the GPUs awake: `sudo nvidia-smi -pm 1`, or nvidia-persistenced with --persistence-mode"
    else:
        fix = "look in dmesg for errors of the driver (NVRM)"
    yield Finding(host, "gpus", "warning", found, fix)


def _models(gpus: list[Gpu]) -> str:
    counts = Counter(gpu["name"] for gpu in gpus)
    return (
        " and ".join(f"{count} x {name}" for name, count in counts.items()) + f", driver {gpus[0]['driver']}"
    )


def _conditions(host: str, health: Health) -> Iterator[Finding]:
    yield from _trouble(host, health, "conditions", "conditions", "run `bpfkit reset`")
    for held in health["conditions"] or []:
        fix = "run `bpfkit reset`" if held["owner"] == health["probe"]["user"] else f"ask {held['owner']}"
        found = f"a {held['kind']} setting of {held['owner']}'s is in force, and may slow the job"
        yield Finding(host, "conditions", "warning", found, f"see `bpfkit status`; to end it, {fix}")
