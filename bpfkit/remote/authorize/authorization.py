"""Installs the user's key on hosts, and first on the jump hosts that lead to them."""

import shlex
import subprocess
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NotRequired, TypedDict, TypeVar

from bpfkit.config.host import Host
from bpfkit.errors import InputError, Problem
from bpfkit.remote import openssh
from bpfkit.remote.authorize import password_login
from bpfkit.remote.authorize.keys import Keyring, PublicKey
from bpfkit.remote.authorize.password_login import PasswordLogin, UnknownHostKey, WrongPassword, try_key_login
from bpfkit.remote.authorize.ssh_settings import SshSettings
from bpfkit.remote.passwords import ask_for_password
from bpfkit.remote.replies import Replies

S = TypeVar("S")
T = TypeVar("T")


class KeyOutcome(TypedDict):
    changed: bool
    key: str | None
    commands: NotRequired[list[str]]


Outcomes = dict[str, KeyOutcome | Problem]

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
        self._keyring = keyring
        self._accept_new = accept_new and not dry_run
        self._dry_run = dry_run
        self._password: str | None = None
        self._refused = False
        self._jump_hosts: Outcomes = {}

    def admit(self, hosts: Sequence[Host]) -> Replies[KeyOutcome]:
        """Install the key where it is needed. Jump hosts come first."""
        outcomes = self._admit(hosts, _MOST_HOPS)
        return Replies({**self._jump_hosts, **outcomes})

    def _admit(self, hosts: Sequence[Host], hops_left: int) -> Outcomes:
        outcomes: Outcomes = {}
        reachable = []
        for name, settings in _for_each({host.name: host for host in hosts}, SshSettings).items():
            if isinstance(settings, Problem):
                outcomes[name] = settings
            elif barred := self._clear_the_way(settings, hops_left):
                outcomes[name] = barred
            else:
                reachable.append(settings)
        outcomes |= self._admit_reachable({settings.host.name: settings for settings in reachable})
        return {host.name: outcomes[host.name] for host in hosts}

    def _clear_the_way(self, settings: SshSettings, hops_left: int) -> KeyOutcome | Problem | None:
        """Admit the user to a host's jump host. Return the host's own outcome if that settles it."""
        jump = settings.jump_host
        if jump is None:
            return None
        if not hops_left:
            raise InputError(f"the jump host {jump.name} leads to itself; mend ProxyJump in your ssh config")
        if jump.name not in self._jump_hosts:
            self._jump_hosts |= self._admit([jump], hops_left - 1)
        outcome = self._jump_hosts[jump.name]
        if isinstance(outcome, Problem):
            return Problem(f"not tried: the way leads through {jump.name}")
        return self._dry_run_on(settings) if self._dry_run and outcome["changed"] else None

    def _admit_reachable(self, hosts: dict[str, SshSettings]) -> Outcomes:
        outcomes: Outcomes = {}
        locked: dict[str, PasswordLogin] = {}
        for name, login in _for_each(hosts, self._try_key_login).items():
            if isinstance(login, UnknownHostKey) and not self._dry_run:
                password_login.ask_about_host_key(hosts[name].host)
                login = _attempt(self._try_key_login, hosts[name])
            if isinstance(login, Problem):
                outcomes[name] = login
            elif login is None and not self._keyring.chosen:
                outcomes[name] = {"changed": False, "key": None}
            elif self._dry_run:
                outcomes[name] = self._dry_run_on(hosts[name])
            elif login is None:
                outcomes[name] = _attempt(self._install_by_key, hosts[name])
            else:
                locked[name] = login
        keys = {name: self._keyring.find_or_make(hosts[name]) for name in locked}
        return outcomes | self._unlock(hosts, locked, keys)

    def _unlock(
        self, hosts: dict[str, SshSettings], logins: dict[str, PasswordLogin], keys: dict[str, PublicKey]
    ) -> Outcomes:
        """Install by password: on one host at a time until it has worked, so that no account is locked."""

        def install(name: str) -> KeyOutcome:
            return self._install_by_password(hosts[name], logins[name], keys[name])

        def install_unless_shared(name: str) -> KeyOutcome:
            has_it_now = self._try_key_login(hosts[name]) is None  # through a home that the hosts share
            return {"changed": True, "key": keys[name].origin} if has_it_now else install(name)

        outcomes: Outcomes = {}
        waiting = list(logins)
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
            if not isinstance(outcomes[name], Problem):
                return outcomes | _for_each({name: name for name in waiting}, install_unless_shared)
        return outcomes | dict.fromkeys(waiting, Problem("not tried, since the password was refused"))

    def _try_key_login(self, settings: SshSettings) -> PasswordLogin | None:
        return try_key_login(settings.host, accept_new=self._accept_new)

    def _dry_run_on(self, settings: SshSettings) -> KeyOutcome:
        key = self._keyring.find(settings)
        step = f"add {key.origin if key else 'a new key'} to ~{settings.user}/.ssh/authorized_keys"
        return {"changed": True, "key": key.origin if key else None, "commands": [step]}

    def _install_by_key(self, settings: SshSettings) -> KeyOutcome:
        key = self._keyring.find_or_make(settings)
        argv = [*openssh.fresh_login(settings.host, "-T", "-o", "BatchMode=yes"), _command(key)]
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
        )
        return _reply(key, done.returncode, done.stdout + done.stderr)

    def _install_by_password(self, settings: SshSettings, login: PasswordLogin, key: PublicKey) -> KeyOutcome:
        reply = _reply(
            key, *password_login.run_with_password(settings, login, str(self._password), _command(key))
        )
        if self._try_key_login(settings):
            raise Problem(
                f"it has {key.origin}, but ssh still cannot log in",
                "unlock the key with ssh-add, name it as "
                "IdentityFile, and see that only you can write to your home and ~/.ssh there",
            )
        return reply


def _command(key: PublicKey) -> str:
    return shlex.join(["sh", "-c", _INSTALL, "sh", key.key, key.comment])


def _reply(key: PublicKey, code: int, said: str) -> KeyOutcome:
    if code:
        last = said.strip().rpartition("\n")[2] or f"exit code {code}"
        raise Problem(f"could not write to ~/.ssh/authorized_keys ({last})", "log in and see why")
    return {"changed": _ADDED in said, "key": key.origin}


def _ask_for_password(settings: SshSettings) -> str:
    password = ask_for_password(f"password of {settings.user} on {settings.host.name}: ")
    if not password:
        raise InputError(f"{settings.host.name}: it wants a password; use a terminal, or pipe it in")
    return password


def _attempt(work: Callable[[S], T], subject: S) -> T | Problem:
    try:
        return work(subject)
    except Problem as problem:
        return problem


def _for_each(subjects: dict[str, S], work: Callable[[S], T]) -> dict[str, T | Problem]:
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        return dict(
            zip(subjects, pool.map(lambda subject: _attempt(work, subject), subjects.values()), strict=True)
        )
