"""Installs the user's key on hosts, and first on the jump hosts that lead to them."""

import getpass
import shlex
import subprocess
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from bpfkit.config.host import Host
from bpfkit.errors import InputError
from bpfkit.host.base import Json
from bpfkit.remote.authorize import password_login
from bpfkit.remote.authorize.keys import Keyring, PublicKey
from bpfkit.remote.authorize.password_login import Door, UnknownHostKey, WrongPassword, knock
from bpfkit.remote.authorize.ssh_settings import Settings, ssh_argv
from bpfkit.remote.replies import Replies
from bpfkit.remote.session import HostProblem

S = TypeVar("S")
T = TypeVar("T")
Outcomes = dict[str, Json | HostProblem]

_AT_ONCE = 8  # a jump host's sshd drops logins beyond ten
_MOST_HOPS = 8
_ADDED = "bpfkit-added-the-key"
# One line with no backslash or exclamation mark, so that any login shell passes it on. $1 is the key.
_INSTALL = (
    "umask 077; cd && mkdir -p .ssh && f=.ssh/authorized_keys && touch -a $f || exit; "
    'grep -v "^ *#" $f | grep -qF "$1" && exit; [ -z "$(tail -c 1 $f)" ] || echo >>$f; '
    f'echo "$1 $2" >>$f && echo {_ADDED} || exit; '
    "restorecon -F .ssh $f 2>/dev/null; exit 0"
)


class Authorization:
    def __init__(self, keyring: Keyring, *, accept_new: bool = False, dry_run: bool = False) -> None:
        self._keyring, self._accept_new, self._dry_run = keyring, accept_new and not dry_run, dry_run
        self._password: str | None = None
        self._refused = False
        self._jump_hosts: Outcomes = {}

    def admit(self, hosts: Sequence[Host]) -> Replies[Json]:
        """A reply says whether the host has `changed`, and by which `key`. Jump hosts come first."""
        outcomes = self._admit(hosts, _MOST_HOPS)
        return Replies({**self._jump_hosts, **outcomes})

    def _admit(self, hosts: Sequence[Host], hops_left: int) -> Outcomes:
        outcomes: Outcomes = {}
        reachable = []
        for name, settings in _for_each({host.name: host for host in hosts}, Settings).items():
            if isinstance(settings, HostProblem):
                outcomes[name] = settings
            elif barred := self._clear_the_way(settings, hops_left):
                outcomes[name] = barred
            else:
                reachable.append(settings)
        outcomes |= self._admit_reachable({settings.host.name: settings for settings in reachable})
        return {host.name: outcomes[host.name] for host in hosts}

    def _clear_the_way(self, settings: Settings, hops_left: int) -> Json | HostProblem | None:
        """The host's outcome, if its jump host settles it."""
        jump = settings.jump_host
        if jump is None:
            return None
        if not hops_left:
            raise InputError(f"the jump host {jump.name} leads to itself; mend ProxyJump in your ssh config")
        if jump.name not in self._jump_hosts:
            self._jump_hosts |= self._admit([jump], hops_left - 1)
        outcome = self._jump_hosts[jump.name]
        if isinstance(outcome, HostProblem):
            return HostProblem(f"not tried: the way leads through {jump.name}")
        return self._rehearse(settings) if self._dry_run and outcome["changed"] else None

    def _admit_reachable(self, hosts: dict[str, Settings]) -> Outcomes:
        outcomes: Outcomes = {}
        locked: dict[str, Door] = {}
        for name, door in _for_each(hosts, self._knock).items():
            if isinstance(door, UnknownHostKey) and not self._dry_run:
                password_login.ask_about_host_key(hosts[name].host)
                door = _attempt(self._knock, hosts[name])
            if isinstance(door, HostProblem):
                outcomes[name] = door
            elif door is None and not self._keyring.chosen:
                outcomes[name] = {"changed": False, "key": None}
            elif self._dry_run:
                outcomes[name] = self._rehearse(hosts[name])
            elif door is None:
                outcomes[name] = _attempt(self._install_by_key, hosts[name])
            else:
                locked[name] = door
        keys = {name: self._keyring.find_or_make(hosts[name]) for name in locked}
        return outcomes | self._unlock(hosts, locked, keys)

    def _unlock(
        self, hosts: dict[str, Settings], doors: dict[str, Door], keys: dict[str, PublicKey]
    ) -> Outcomes:
        """One host at a time until the password has worked, so that a wrong one locks no account."""

        def install(name: str) -> Json:
            return self._install_by_password(hosts[name], doors[name], keys[name])

        def install_unless_shared(name: str) -> Json:
            has_it_now = self._knock(hosts[name]) is None  # through a home that the hosts share
            return {"changed": True, "key": keys[name].origin} if has_it_now else install(name)

        outcomes: Outcomes = {}
        waiting = list(doors)
        while waiting and not self._refused:
            name, is_proven = waiting[0], self._password is not None
            self._password = self._password or _ask_for_password(hosts[name])
            outcomes[name] = _attempt(install, name)
            if isinstance(outcomes[name], WrongPassword):
                # A jump host's password need not be that of the hosts behind it.
                self._password, self._refused = None, not is_proven
                if is_proven:
                    continue
            waiting.pop(0)
            if not isinstance(outcomes[name], HostProblem):
                return outcomes | _for_each({name: name for name in waiting}, install_unless_shared)
        return outcomes | dict.fromkeys(waiting, HostProblem("not tried, since the password was refused"))

    def _knock(self, settings: Settings) -> Door | None:
        return knock(settings.host, accept_new=self._accept_new)

    def _rehearse(self, settings: Settings) -> Json:
        key = self._keyring.find(settings)
        step = f"add {key.origin if key else 'a new key'} to ~{settings.user}/.ssh/authorized_keys"
        return {"changed": True, "key": key and key.origin, "commands": [step]}

    def _install_by_key(self, settings: Settings) -> Json:
        key = self._keyring.find_or_make(settings)
        argv = [*ssh_argv(settings.host, "-T", "-o", "BatchMode=yes"), _command(key)]
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        return _reply(key, done.returncode, done.stdout + done.stderr)

    def _install_by_password(self, settings: Settings, door: Door, key: PublicKey) -> Json:
        reply = _reply(
            key, *password_login.run_with_password(settings, door, str(self._password), _command(key))
        )
        if self._knock(settings):
            raise HostProblem(
                f"it has {key.origin}, but ssh still cannot log in; unlock the key with ssh-add, name it as "
                "IdentityFile, and see that only you can write to your home and ~/.ssh there"
            )
        return reply


def _command(key: PublicKey) -> str:
    return shlex.join(["sh", "-c", _INSTALL, "sh", key.key, key.comment])


def _reply(key: PublicKey, code: int, said: str) -> Json:
    if code:
        last = said.strip().rpartition("\n")[2] or f"exit code {code}"
        raise HostProblem(f"could not write to ~/.ssh/authorized_keys ({last}); log in and see why")
    return {"changed": _ADDED in said, "key": key.origin}


def _ask_for_password(settings: Settings) -> str:
    prompt = f"password of {settings.user} on {settings.host.name}: "
    if sys.stdin.isatty():
        password = getpass.getpass(prompt)
    else:
        print(prompt, file=sys.stderr, flush=True)
        password = sys.stdin.readline().rstrip("\r\n")
    if not password:
        raise InputError(f"{settings.host.name}: it wants a password; use a terminal, or pipe it in")
    return password


def _attempt(work: Callable[[S], T], subject: S) -> T | HostProblem:
    try:
        return work(subject)
    except HostProblem as problem:
        return problem


def _for_each(subjects: dict[str, S], work: Callable[[S], T]) -> dict[str, T | HostProblem]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(
            zip(subjects, pool.map(lambda subject: _attempt(work, subject), subjects.values()), strict=True)
        )
