"""`launch: mpi`: an sshd on each host that admits the run's key alone, and defaults for mpirun. Pure.

The first host runs the command, and holds an SSH session, the tether, to each of the others. There the
session writes to a named pipe, and the job lasts until that pipe closes.
"""

from __future__ import annotations

import ipaddress
import os
import re
import shlex
import sys
from dataclasses import replace
from pathlib import Path
from typing import Mapping

from bpfkit.job import environment
from bpfkit.job.launch_spec import LaunchError, LaunchPlan, PlannedProcess, Purpose, Spec

TETHER = "bpfkit-tether"

# mpirun sends every rank to its own $PWD, but the job's folder has another path on each host.
_OWN_FOLDER = "/proc/self/cwd"
_MPIRUN = ("mpirun", "mpiexec")
_SHELL_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_SHELL_OWNED = ("PWD", "OLDPWD", "SHLVL", "SHELLOPTS", "BASHOPTS", "UID", "EUID", "PPID", "_")


def plan(spec: Spec, environ: Mapping[str, str], main: PlannedProcess) -> LaunchPlan:
    """Plan this host's part of an MPI job, around the user's command `main`."""
    folder = spec.control / "mpi"
    files = {
        folder / "hostfile": "".join(f"{host.address} slots={host.nproc}\n" for host in spec.hosts),
        folder / "mpich_hosts": "".join(f"{host.address}:{host.nproc}\n" for host in spec.hosts),
        # MPICH would give every rank the first host's variables and folder.
        folder / "mpich_options": f"-genvnone -wdir {_OWN_FOLDER} -localhost {spec.host.address}\n",
    }
    defaults = {**_open_mpi_defaults(spec, folder), **_mpich_defaults(folder)}
    env = {**main.env, **environment.unless_set(environ, defaults)}
    if len(spec.hosts) == 1:
        return LaunchPlan([replace(main, env=env)], files)
    if spec.mpi_key is None:
        raise LaunchError(f"{spec.command[0]} reaches other hosts by itself: set `launch: mpi`")

    search_path = environ.get("PATH", os.defpath)
    env["PATH"] = f"{folder / 'launchers'}:{folder / 'bin'}:{search_path}"
    if os.path.basename(spec.command[0]) in _MPIRUN:  # perhaps by a full path, which passes our wrapper by
        env["PWD"] = _OWN_FOLDER
    public = spec.mpi_key["public"].strip()
    files.update(
        {
            folder / "key": spec.mpi_key["private"].strip() + "\n",
            folder / "authorized_keys": f"{public}\n",
            folder / "known_hosts": f"bpfkit {public}\n",
            folder / "ssh_config": _ssh_config(spec, folder),
            folder / "sshd_config": _sshd_config(spec, folder),
            folder / "session": _session(folder, {**environ, **env}),
            folder / "bin" / "ssh": _ssh_wrapper(folder, search_path),
            **{folder / "launchers" / name: _mpirun_wrapper(folder, name) for name in _MPIRUN},
        }
    )
    agent = [sys.executable, "-m", "bpfkit.job.launcher.mpi_agent"]
    sshd = PlannedProcess("sshd", Purpose.SERVICE, [*agent, "serve", str(folder)], env)
    if spec.manual:  # every host stays until it is stopped, so none needs a tether
        return LaunchPlan([sshd, replace(main, env=env)] if spec.host_index == 0 else [sshd], files)
    if spec.host_index == 0:
        others = ",".join(host.address for host in spec.hosts[1:])
        command = [*agent, "lead", str(folder), others, *main.command]
    else:
        command = [*agent, "follow", str(folder)]
    return LaunchPlan([sshd, replace(main, command=command, env=env)], files, [folder / "tether"])


def _mpich_defaults(folder: Path) -> dict[str, str]:
    return {
        "HYDRA_HOST_FILE": str(folder / "mpich_hosts"),
        "HYDRA_CONFIG_FILE": str(folder / "mpich_options"),
        "HYDRA_LAUNCHER": "ssh",
        "HYDRA_LAUNCHER_EXEC": str(folder / "bin" / "ssh"),
    }


def _open_mpi_defaults(spec: Spec, folder: Path) -> dict[str, str]:
    defaults = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_orte_default_hostfile": str(folder / "hostfile"),
        "OMPI_MCA_plm_rsh_no_tree_spawn": "1",
        "OMPI_MCA_rmaps_base_mapping_policy": "slot",
        "OMPI_MCA_hwloc_base_binding_policy": "none",  # each rank binds itself to its GPU's socket
        "OMPI_MCA_btl_vader_single_copy_mechanism": "none",  # containers forbid the default
        # Open MPI 5 has other names for the same.
        "PRTE_MCA_prte_default_hostfile": str(folder / "hostfile"),
        "PRTE_MCA_plm_ssh_no_tree_spawn": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": "slot",
        "PRTE_MCA_hwloc_default_binding_policy": "none",
    }
    # mpirun hands its own values to every host, so they name the interfaces of all.
    interfaces = ",".join(sorted({host.interface for host in spec.hosts if host.interface}))
    if interfaces and len(spec.hosts) > 1:
        for name in (
            "OMPI_MCA_btl_tcp_if_include",
            "OMPI_MCA_oob_tcp_if_include",
            "PRTE_MCA_prte_if_include",
        ):
            defaults[name] = interfaces
    if "," in interfaces and not any(":" in host.address for host in spec.hosts):
        # The TCP transport gives up at a name that its host lacks.
        defaults["OMPI_MCA_btl_tcp_if_include"] = _subnets([host.address for host in spec.hosts])
    return defaults


def _subnets(addresses: list[str]) -> str:
    """Cover the addresses with one subnet where that is narrow, and otherwise with one each.

    With one each, a host warns of the others' subnets, and goes on.
    """
    for bits in range(31, 15, -1):
        subnets = {ipaddress.ip_network(f"{address}/{bits}", strict=False) for address in addresses}
        if len(subnets) == 1:
            return str(subnets.pop())
    return ",".join(f"{address}/31" for address in addresses)


def _ssh_config(spec: Spec, folder: Path) -> str:
    return "".join(
        f"""Host {host.name} {host.address}
    HostName {host.address}
    Port {spec.ssh_port}
    IdentityFile "{folder}/key"
    IdentitiesOnly yes
    IdentityAgent none
    HostKeyAlias bpfkit
    UserKnownHostsFile "{folder}/known_hosts"
    StrictHostKeyChecking yes
    CheckHostIP no
    BatchMode yes
    ConnectionAttempts 120
    ConnectTimeout 20
    ServerAliveInterval 30
    LogLevel ERROR
"""
        for host in spec.hosts
    )


def _sshd_config(spec: Spec, folder: Path) -> str:
    return f"""ListenAddress {environment.endpoint(spec.host.address, spec.ssh_port)}
HostKey "{folder}/key"
AuthorizedKeysFile "{folder}/authorized_keys"
AuthenticationMethods publickey
PermitRootLogin prohibit-password
PermitUserRC no
DisableForwarding yes
StrictModes no
PidFile none
ClientAliveInterval 30
ForceCommand exec /bin/sh {shlex.quote(str(folder / "session"))}
"""


def _session(folder: Path, env: Mapping[str, str]) -> str:
    """Write the script that gives every SSH session the job's environment, which sshd would empty."""
    exports = "".join(
        f"export {name}={shlex.quote(value)}\n"
        for name, value in env.items()
        if _SHELL_NAME.fullmatch(name) and name not in _SHELL_OWNED and not name.startswith("SSH_")
    )
    return f"""{exports}cd "$(cat {shlex.quote(str(folder / "workdir"))})"
if [ "$SSH_ORIGINAL_COMMAND" = {TETHER} ]; then
    echo ready
    exec cat > {shlex.quote(str(folder / "tether"))}
fi
exec /bin/sh -c "$SSH_ORIGINAL_COMMAND"
"""


def _mpirun_wrapper(folder: Path, name: str) -> str:
    """Write the mpirun that a user's script finds first, which starts ranks in each host's own folder.

    It calls the real one by its bare name, because a full path would change the other hosts' PATH.
    """
    return f"""#!/bin/sh
ours={shlex.quote(f"{folder}/launchers:")}
PATH=${{PATH%%"$ours"*}}${{PATH#*"$ours"}}
[ . -ef "$(cat {shlex.quote(str(folder / "workdir"))})" ] && export PWD={_OWN_FOLDER}
exec {name} "$@"
"""


def _ssh_wrapper(folder: Path, search_path: str) -> str:
    config = shlex.quote(str(folder / "ssh_config"))
    return f'#!/bin/sh\nPATH={shlex.quote(search_path)}\nexec ssh -F {config} "$@"\n'
