"""A set of hosts, asked all at once."""

import getpass
import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from typing import TYPE_CHECKING, Self, TypeVar

import msgspec

from bpfkit.config.host import Host, Inventory
from bpfkit.errors import InputError
from bpfkit.host.base import Json
from bpfkit.remote import ssh
from bpfkit.remote.replies import Replies
from bpfkit.remote.session import HostProblem, Session, Unreachable
from bpfkit.remote.wire import frames

if TYPE_CHECKING:
    from bpfkit.remote.playbook import Playbook

T = TypeVar("T")
# One request for all hosts, or a function that gives each host's own.
Requests = Json | Callable[[Host], Json]

_NEW_LOGINS_AT_ONCE = 8  # a jump host's sshd drops those beyond ten
_HOST_SETTINGS = (
    "name",
    "python",
    "interface",
    "gpus",
    "nproc",
    "image",
    "runtime",
    "mounts",
    "env",
    "dir",
    "grace_s",
)


def request_for(host: Host, requests: Requests) -> Json:
    settings = msgspec.to_builtins({key: getattr(host, key) for key in _HOST_SETTINGS})
    return {"host": settings, **(requests(host) if callable(requests) else requests)}


class Connections:
    """The sessions and the sudo password, which a cluster shares with its subsets."""

    def __init__(self, password: str | None) -> None:
        self.password = password
        self.sessions: dict[tuple[str, bool], Session] = {}
        self.root_logins: set[str] = set()
        self.new_logins = threading.Semaphore(_NEW_LOGINS_AT_ONCE)
        self.may_ask_a_person = True


class Cluster:
    """Sessions open at first use and reopen after a loss. One thread uses a cluster at a time."""

    def __init__(self, inventory: Inventory, sudo_password: str | None = None) -> None:
        self.inventory = inventory
        self.hosts = inventory.hosts
        self._shared = Connections(sudo_password)
        self._early: dict[tuple[str, tuple[str, ...], str | None], Playbook] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for session in self._shared.sessions.values():
            session.close()

    @property
    def sudo_password(self) -> str | None:
        return self._shared.password

    @property
    def is_this_machine(self) -> bool:
        return all(host.local for host in self.hosts) and not self.inventory.ansible_sources

    def subset(self, names: Iterable[str]) -> "Cluster":
        by_name = {host.name: host for host in self.hosts}
        part = Cluster(msgspec.structs.replace(self.inventory, hosts=tuple(by_name[name] for name in names)))
        part._shared = self._shared
        return part

    def without(self, names: Collection[str]) -> "Cluster":
        return self.subset(host.name for host in self.hosts if host.name not in names)

    def session(self, host: Host, *, as_root: bool = False) -> Session:
        session = self._session(host, as_root)
        self._open(session)
        if session.wants_password:
            password = host.sudo_password or self._shared.password
            if password is None:
                session.close()
                raise HostProblem("sudo wants a password")
            session.give_password(password)
        return session

    def each(self, work: Callable[[Host], T]) -> Replies[T]:
        """Do something for all hosts at once. A host that needs a person to log in gets another try."""
        outcomes = self._in_threads(work, self.hosts)
        for host in self.hosts if self._shared.may_ask_a_person else ():
            problem = outcomes[host.name]
            if isinstance(problem, Unreachable) and problem.needs_a_person:
                self._shared.may_ask_a_person = ssh.log_in_by_hand(host)
                if not self._shared.may_ask_a_person:
                    break
                outcomes |= self._in_threads(work, [host])
        return Replies(outcomes)

    def ask(
        self, op: str, requests: Requests, on_event: Callable[[Host, Json], object] = lambda host, event: None
    ) -> Replies[Json]:
        """Run an operation straight over SSH."""

        def call(host: Host) -> Json:
            request = request_for(host, requests)
            as_root = op in frames.NEEDS_ROOT and not request.get("dry_run")
            # One session for a whole command is cheaper than two, and a probe is the same for root.
            as_root |= op == "probe" and self._session(host, True).is_open
            reply = self.session(host, as_root=as_root).call(op, request, lambda event: on_event(host, event))
            if op not in ("probe", "check_job"):
                return reply
            if reply["uid"] == 0:
                self._shared.root_logins.add(host.name)
            return frames.as_peer(reply)

        return self.each(call)

    def become_root(self) -> Replies[Session]:
        """Asks for sudo's password once, if a host wants it, and tries it on one host before the others."""

        def knock(host: Host) -> Session:
            self._open(self._session(host, True))
            return self._session(host, True)

        knocked = self.each(knock)
        waiting = [session for session in knocked.ok.values() if session.wants_password]
        first = next((session for session in waiting if not session.host.sudo_password), None)
        if first and self._shared.password is None:
            self._drop_early_playbooks()  # they were started without it
            password = _ask_for_password(first.host)
            self.subset([first.host.name]).each(lambda host: first.give_password(password)).all()
            self._shared.password = password
        opened = self.subset(knocked.ok).each(lambda host: self.session(host, as_root=True))
        return Replies({**opened.ok, **opened.failed, **knocked.failed})

    def change(
        self, playbook: str, ops: Sequence[str], requests: Requests, variables: Mapping[str, str] = {}
    ) -> dict[str, Replies[Json]]:
        """Run a playbook's tasks for these operations. It ends at the first one that fails on a host."""
        by_host = {host.name: request_for(host, requests) for host in self.hosts}
        # Ansible has nothing to add to a dry run, nor on this machine unless the user has tasks of their own.
        is_dry = all(request.get("dry_run") for request in by_host.values())
        if is_dry or (self.is_this_machine and not variables):
            return self._change_directly([op for op in ops if op not in ("before", "after")], requests)
        python_tags = {name: session.python_tag for (name, _), session in self._shared.sessions.items()}
        for name, request in by_host.items():
            request["login"] = {
                "is_root": name in self._shared.root_logins,
                "python_tag": python_tags.get(name),
            }
        early = self._early.pop((playbook, tuple(ops), self._shared.password), None)
        with closing(early or self._playbook(playbook, ops, variables)) as running:
            return running.finish(by_host)

    @contextmanager
    def about_to_change(self, playbook: str, ops: Sequence[str]) -> Iterator[None]:
        """Ansible takes a second to start. This lets it do so during the rounds that lead up to `change`."""
        if not self.is_this_machine:
            self._early[playbook, tuple(ops), self._shared.password] = self._playbook(playbook, ops, {})
        try:
            yield
        finally:
            self._drop_early_playbooks()

    def _drop_early_playbooks(self) -> None:
        while self._early:
            self._early.popitem()[1].close()

    def _playbook(self, name: str, ops: Sequence[str], variables: Mapping[str, str]) -> "Playbook":
        from bpfkit.remote.playbook import Playbook

        return Playbook(name, ops, self.inventory, variables, self._shared.password)

    def _change_directly(self, ops: Sequence[str], requests: Requests) -> dict[str, Replies[Json]]:
        done = {}
        for op in ops:
            done[op] = self.ask(op, requests)
            if done[op].failed:
                break
        return done

    def _session(self, host: Host, as_root: bool) -> Session:
        sessions = self._shared.sessions
        if host.name in self._shared.root_logins and (host.name, as_root) not in sessions:
            as_root = not as_root  # either does
        return sessions.setdefault((host.name, as_root), Session(host, as_root=as_root))

    def _open(self, session: Session) -> None:
        if not session.is_open and not session.wants_password:
            has_master = session.host.local or ssh.control_path(session.host).exists()
            early = next(iter(self._early.values()), None)
            with (
                early.beside_its_start.turn() if early else nullcontext(),
                nullcontext() if has_master else self._shared.new_logins,
            ):
                session.open()

    def _in_threads(self, work: Callable[[Host], T], hosts: Sequence[Host]) -> dict[str, T | HostProblem]:
        outcomes: dict[str, T | HostProblem] = {}
        faults: list[Exception] = []
        # Not Thread.join: after Ctrl-C has broken into that, it may call a running thread finished.
        finished = {host.name: threading.Event() for host in hosts}

        def attend(host: Host) -> None:
            try:
                outcomes[host.name] = work(host)
            except HostProblem as problem:
                outcomes[host.name] = problem
            except Exception as fault:
                faults.append(fault)
            finally:
                finished[host.name].set()

        started = []
        try:
            for host in hosts:
                threading.Thread(target=attend, args=(host,), daemon=True).start()
                started.append(finished[host.name])
            for event in started:
                event.wait()
        except KeyboardInterrupt:
            while not all(event.wait(0.02) for event in started):
                for session in list(self._shared.sessions.values()):
                    session.interrupt()
            raise
        if faults:
            raise faults[0]
        return {host.name: outcomes[host.name] for host in hosts}


def _ask_for_password(host: Host) -> str:
    prompt = f"sudo password for {host.name}: "
    if sys.stdin.isatty():
        return getpass.getpass(prompt)
    print(prompt, file=sys.stderr, flush=True)
    password = sys.stdin.readline().rstrip("\r\n")
    if not password:
        raise InputError(
            f"{host.name}: sudo wants a password; "
            "use a terminal, pipe it in, or set ansible_become_password in a vault"
        )
    return password
