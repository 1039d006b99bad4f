"""How OpenSSH would reach a host: its address, keys and jump host."""

import re
import shlex

from bpfkit.config.host import Host
from bpfkit.remote import openssh

_HOP = re.compile(r"(?:ssh://)?(?:(?P<user>.+)@)?(?P<address>\[.+\]|[^:]+)(?::(?P<port>\d+))?")


class SshSettings:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._values = openssh.read_settings(host)
        self.address = self.get("hostname")
        self.user = self.get("user")
        self.port = int(self.get("port"))

    def get(self, name: str) -> str:
        value = self._values.get(name, [""])[0]
        return "" if value == "none" else value

    @property
    def identity_files(self) -> list[str]:
        return [self._expand(name) for name in self._values.get("identityfile", []) if name != "none"]

    @property
    def jump_host(self) -> Host | None:
        """Find the last hop on the way.

        As in OpenSSH, it shares this host's config file and none of its other options.
        """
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
        ssh_args = config[-1:]
        if earlier:
            ssh_args += ["-J", ",".join(earlier)]
        return Host(
            name=last,
            address=hop["address"].strip("[]"),
            user=hop["user"],
            port=int(hop["port"]) if hop["port"] else None,
            ssh_args=tuple(ssh_args),
        )

    @property
    def proxy_command(self) -> str | None:
        """Shell text whose standard input and output lead to the host's sshd."""
        if jump := self.jump_host:
            return shlex.join(
                openssh.fresh_login(jump, "-o", "BatchMode=yes", "-W", f"[{self.address}]:{self.port}")
            )
        return self._expand(self.get("proxycommand")) or None

    def _expand(self, text: str) -> str:
        typed = openssh.destination(self.host)
        tokens = {"%": "%", "h": self.address, "p": str(self.port), "r": self.user, "n": typed, "d": "~"}
        tokens["k"] = self.get("hostkeyalias") or typed
        return re.sub(r"%(.)", lambda token: tokens.get(token[1], token[0]), text)
