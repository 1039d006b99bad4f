"""How OpenSSH would reach a host. `ssh -G` reads the user's config, so Include and Match just work."""

import re
import shlex
import subprocess

from bpfkit.config.host import Host
from bpfkit.remote import ssh
from bpfkit.remote.session import HostProblem

_HOP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?P<address>\[.+\]|[^:]+)(?::(?P<port>\d+))?")


def ssh_argv(host: Host, *options: str) -> list[str]:
    """A login of its own, which rides on no master and opens none of the config's forwardings."""
    fresh = ("-o", "ControlPath=none", "-o", "RemoteCommand=none", "-o", "ClearAllForwardings=yes")
    return ["ssh", *options, *fresh, *ssh.login_options(host), "--", ssh.destination(host)]


class Settings:
    def __init__(self, host: Host) -> None:
        self.host = host
        done = subprocess.run(ssh_argv(host, "-G"), stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if done.returncode:
            raise HostProblem(f"ssh cannot read its settings: {done.stderr.strip()}")
        self._values: dict[str, list[str]] = {}
        for line in done.stdout.splitlines():
            name, _, value = line.partition(" ")
            self._values.setdefault(name, []).append(value)
        self.address, self.user, self.port = self.get("hostname"), self.get("user"), int(self.get("port"))

    def get(self, name: str) -> str:
        value = self._values.get(name, [""])[0]
        return "" if value == "none" else value

    @property
    def identity_files(self) -> list[str]:
        return [self._expand(name) for name in self._values.get("identityfile", []) if name != "none"]

    @property
    def jump_host(self) -> Host | None:
        """The last hop. As in OpenSSH, it shares this host's config file and none of its other options."""
        *earlier, last = self.get("proxyjump").split(",")
        hop = _HOP.fullmatch(last)
        if not hop:
            return None
        arguments = self.host.ssh_args
        config = [
            f"-F{word[2:] or following}"
            for word, following in zip(arguments, (*arguments[1:], ""), strict=False)
            if word.startswith("-F")
        ]
        return Host(
            name=last,
            address=hop["address"].strip("[]"),
            user=hop["user"],
            port=int(hop["port"]) if hop["port"] else None,
            ssh_args=(*config[-1:], *(("-J", ",".join(earlier)) if earlier else ())),
        )

    @property
    def proxy_command(self) -> str | None:
        """Shell text whose standard input and output lead to the host's sshd."""
        if jump := self.jump_host:
            return shlex.join(ssh_argv(jump, "-o", "BatchMode=yes", "-W", f"[{self.address}]:{self.port}"))
        return self._expand(self.get("proxycommand")) or None

    def _expand(self, text: str) -> str:
        typed = ssh.destination(self.host)
        tokens = {"%": "%", "h": self.address, "p": str(self.port), "r": self.user, "n": typed, "d": "~"}
        tokens["k"] = self.get("hostkeyalias") or typed
        return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), text)
