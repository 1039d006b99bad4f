"""Finds the public key that ssh will offer to a host, or makes one."""

import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from bpfkit.config.text import read_text
from bpfkit.errors import BpfkitError, InputError
from bpfkit.remote.authorize.ssh_settings import SshSettings

_PUBLIC_KEY = re.compile(r"((?:ssh|ecdsa|sk)-[\w@.-]+) +(AAAA[A-Za-z0-9+/=]+)[ \t]*(.*)", re.ASCII)


class PublicKey(NamedTuple):
    origin: str
    key: str  # its type and its data
    comment: str


class Keyring:
    def __init__(self, chosen: Path | None, may_make: Callable[[Path], bool]) -> None:
        self.chosen = _read(chosen.expanduser()) if chosen else None
        if chosen and not self.chosen:
            raise InputError(
                f"--key: {chosen} is not an OpenSSH key; name a file such as ~/.ssh/id_ed25519.pub"
            )
        self._may_make = may_make

    def find(self, settings: SshSettings) -> PublicKey | None:
        on_disk = (_read(Path(name).expanduser()) for name in settings.identity_files)
        found = self.chosen or next(filter(None, on_disk), None)
        if found or settings.get("identitiesonly") == "yes":
            return found
        return _parse(_output("ssh-add", "-L"), "the agent's first key")

    def find_or_make(self, settings: SshSettings) -> PublicKey:
        if found := self.find(settings):
            return found
        files = [Path(name).expanduser() for name in settings.identity_files]
        free = [file for file in files if not file.exists()]
        if not free:
            raise InputError("found no public key to install; name one with --key")
        path = next((file for file in free if file.name == "id_ed25519"), free[0])
        if not self._may_make(path):
            raise InputError(f"you have no SSH key; pass --new-key to make {path}, or name one with --key")
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        _output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", str(path))
        if made := _read(path):
            return made
        raise BpfkitError(f"ssh-keygen could not make {path}; run it yourself to see why")


def _read(path: Path) -> PublicKey | None:
    """Read the public key from its own file, or from the private key's. No secret comes back."""
    for file in (Path(f"{path}.pub"), path):
        if file.is_file() and (found := _parse(read_text(file), str(file))):
            return found
    return (
        _parse(_output("ssh-keygen", "-y", "-P", "", "-f", str(path)), str(path)) if path.is_file() else None
    )


def _parse(text: str, origin: str) -> PublicKey | None:
    found = _PUBLIC_KEY.match(text.strip())
    if not found:
        return None
    return PublicKey(origin, f"{found[1]} {found[2]}", re.sub(r"[^\w@.-]", "_", found[3].strip(), flags=re.A))


def _output(*argv: str) -> str:
    return subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True).stdout
