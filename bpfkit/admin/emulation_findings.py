"""What `doctor` says of `--emulate`."""

from collections.abc import Iterator, Mapping, Sequence

from bpfkit.admin.findings import Finding
from bpfkit.common.format import listed, numbered
from bpfkit.config.host import Host
from bpfkit.host.tools import which
from bpfkit.protocol.admin import Health
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.emulation import requirements

THIS_MACHINE = "this machine"
_CHECK = "emulate"


def diagnose(cluster: Cluster, healths: Mapping[str, Health]) -> list[Finding]:
    """Those who have other hosts, and root on them, need no emulation and hear nothing of it."""
    if any(host.is_emulated for host in cluster.hosts):
        return list(_shares(cluster.hosts))
    lacks_root = any(health["sudo"] in ("absent", "refused") for health in healths.values())
    return [_tried_here()] if cluster.is_this_machine or lacks_root else []


def _tried_here() -> Finding:
    """Tell whether hosts could be emulated on the machine that bpfkit runs on."""
    if problem := requirements.why_unavailable():
        return Finding(THIS_MACHINE, _CHECK, "warning", problem.found, problem.fix)
    if not which("tc"):
        found = "hosts can be emulated, but without tc they can have no latency or loss"
        return Finding(THIS_MACHINE, _CHECK, "warning", found, "install iproute2 (on RHEL, iproute-tc)")
    return Finding(THIS_MACHINE, _CHECK, "ok", "`--emulate N` makes hosts here, with limits and no root")


def _shares(hosts: Sequence[Host]) -> Iterator[Finding]:
    """Say what each emulated host was dealt."""
    dealt = {host.name: _dealt_to(host) for host in hosts}
    for name, parts in dealt.items():
        others = {part for other, theirs in dealt.items() if other != name for part in theirs}
        if shared := [part for part in parts if part in others]:
            fix = "emulate fewer hosts, or its compute may be slower than that of a real one"
            yield Finding(name, _CHECK, "warning", f"it shares {listed(shared)} with other hosts", fix)
        else:
            yield Finding(name, _CHECK, "ok", f"it has {listed(parts)} to itself")


def _dealt_to(host: Host) -> list[str]:
    parts = [numbered("core", host.cores)]
    return [*parts, numbered("GPU", host.gpus)] if host.gpus and isinstance(host.gpus, tuple) else parts
