"""A set of hosts, asked all at once."""

import copy
import queue
import threading
import time
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from contextlib import ExitStack, nullcontext
from typing import Any, Literal, Self, TypeVar, get_args

import msgspec

from bpfkit import outages
from bpfkit.common.spelling import suggestion
from bpfkit.config.host import Allotment, Host, Inventory
from bpfkit.errors import InputError, Problem
from bpfkit.host import probe
from bpfkit.host.serve import ENDS_A_STEP, NEEDS_ONLY_FILES
from bpfkit.protocol.frames import Call
from bpfkit.protocol.hosts import Nothing, Probe
from bpfkit.remote.open_files import Turns, hosts_at_once
from bpfkit.remote.passwords import ask_for_password
from bpfkit.remote.replies import Replies
from bpfkit.remote.session import Session
from bpfkit.remote.transports import Gone, Loan, Unreachable, loan_of, transport_of
from bpfkit.remote.wire import frames
from bpfkit.remote.wire.frames import Operation, ReplyT, RequestT

T = TypeVar("T")
# Takes the host, and an event of the type that the operation sends.
OnEvent = Callable[[Host, Any], object]
Role = Literal["user", "root", "deputy"]

_NEW_LOGINS_AT_ONCE = 8  # a jump host's sshd drops those beyond ten


def call_for(host: Host, operation: Operation[RequestT, ReplyT], request: RequestT) -> Call:
    return {"op": operation.__name__, "host": host.settings(), "request": request}


class Logins:
    """The sessions and the sudo password, which a cluster shares with its subsets."""

    def __init__(self, password: str | None, hosts: int) -> None:
        self.password = password
        self.sessions: dict[tuple[str, Role], Session] = {}  # by host
        self.gone: dict[tuple[str, Allotment | None], Gone] = {}
        self.as_root: set[str] = set()  # the hosts on which the login itself is root
        self.new = threading.Semaphore(_NEW_LOGINS_AT_ONCE)
        self.may_ask_a_person = True
        self.turns = Turns(hosts_at_once(hosts), self._close_sessions)

    def _close_sessions(self, host: str) -> None:
        for role in get_args(Role):
            if session := self.sessions.get((host, role)):
                session.close()


class Cluster:
    """Sessions open at first use and reopen after a loss. One thread uses a cluster at a time."""

    def __init__(
        self, inventory: Inventory, sudo_password: str | None = None, driver: str = "ansible"
    ) -> None:
        self.inventory = inventory
        self.driver = driver
        self._logins = Logins(sudo_password, len(inventory.hosts))
        self.on_exit = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        with self.on_exit:
            for session in self._logins.sessions.values():
                session.close()

    @property
    def hosts(self) -> tuple[Host, ...]:
        return self.inventory.hosts

    @property
    def names(self) -> list[str]:
        return [host.name for host in self.hosts]

    @property
    def hosts_at_once(self) -> int:
        """How many hosts can work at the same time. It is all of them, unless open files are scarce."""
        return self._logins.turns.at_once

    @property
    def sudo_password(self) -> str | None:
        return self._logins.password

    @property
    def loan(self) -> Loan | None:
        return loan_of(self.hosts)

    @property
    def is_this_machine(self) -> bool:
        return all(host.is_on_this_machine for host in self.hosts) and not self.inventory.ansible_sources

    def subset(self, names: Iterable[str]) -> Self:
        by_name = {host.name: host for host in self.hosts}
        return self.with_hosts(by_name[name] for name in names)

    def with_hosts(self, hosts: Iterable[Host]) -> Self:
        """Make a cluster of other hosts, or of the same with other settings, that shares our sessions."""
        other = copy.copy(self)
        other.inventory = msgspec.structs.replace(self.inventory, hosts=tuple(hosts))
        return other

    def without(self, names: Collection[str]) -> Self:
        return self.subset(name for name in self.names if name not in names)

    def one_host(self, name: str | None) -> Self:
        """Take the host of that name, or the first."""
        if name is not None and name not in self.names:
            raise InputError(f"{name!r} is not one of the hosts. {suggestion(name, self.names)}")
        return self.subset([name or self.names[0]])

    def ask(
        self, operation: Operation[RequestT, ReplyT], request: RequestT, on_event: OnEvent | None = None
    ) -> Replies[ReplyT]:
        """Run an operation on all hosts, with the same request."""
        return self.ask_each(operation, lambda host: request, on_event)

    def ask_each(
        self,
        operation: Operation[RequestT, ReplyT],
        request_of: Callable[[Host], RequestT],
        on_event: OnEvent | None = None,
    ) -> Replies[ReplyT]:
        """Run an operation on all hosts, each with its own request."""
        return self.each(lambda host: self.call(host, operation, request_of(host), on_event))

    def probe(self) -> Replies[Probe]:
        return self.ask(probe.probe, Nothing())

    def call(
        self,
        host: Host,
        operation: Operation[RequestT, ReplyT],
        request: RequestT,
        on_event: OnEvent | None = None,
        *,
        as_root: bool = False,
    ) -> ReplyT:
        """Run an operation on one host. It runs as root if it needs to, or if it is told to.

        Once a host is gone, this machine is its deputy wherever its files are enough.
        """
        if self._why_gone(host) is None:
            try:
                return self._call(host, operation, request, on_event, as_root)
            except Gone as gone:
                self._logins.gone[host.name, host.slurm] = gone
        return self._call(self._reached_as(host, operation), operation, request, on_event, as_root=False)

    def download(
        self, host: Host, operation: Operation[RequestT, Nothing], request: RequestT
    ) -> Generator[bytes, None, None]:
        """Yield the data that an operation sends. Stopping early closes the session."""
        host = self._reached_as(host, operation)
        return self.session(host).download(call_for(host, operation, request))

    def each(self, work: Callable[[Host], T]) -> Replies[T]:
        """Do something for all hosts at once. A host that needs a person to log in gets another try."""
        outcomes = self._in_threads(work, self.hosts)
        for host in self.hosts:
            problem = outcomes[host.name]
            if self._logins.may_ask_a_person and isinstance(problem, Unreachable) and problem.needs_a_person:
                self._logins.may_ask_a_person = transport_of(host).log_in_by_hand(host)
                if self._logins.may_ask_a_person:
                    outcomes |= self._in_threads(work, [host])
        return Replies(outcomes)

    def session(self, host: Host, *, as_root: bool = False) -> Session:
        session = self._opened(host, as_root)
        if session.wants_password:
            password = host.sudo_password or self._logins.password
            if password is None:
                session.close()
                raise Problem("sudo wants a password")
            session.give_password(password)
        return session

    def gives_root_freely(self) -> bool:
        """Try to open root's sessions with no password. A host that cannot be reached is an error."""
        opened = self.each(lambda host: self._opened(host, True).wants_password)
        if any(isinstance(problem, Unreachable) for problem in opened.failed.values()):
            raise opened.error()
        return not opened.failed and not any(opened.ok.values())

    def become_root(self) -> Replies[Session]:
        """Open root's sessions. If sudo wants a password, ask once, and try it on one host first."""
        opened = self.each(lambda host: self._opened(host, True).wants_password)
        first = next(
            (host for host in self.hosts if opened.ok.get(host.name) and not host.sudo_password), None
        )
        if first and self._logins.password is None:
            password = _ask_for_sudo_password(first)
            self.subset([first.name]).each(lambda host: self._try_password(host, password)).all()
            self._logins.password = password
        admitted = self.subset(opened.ok).each(lambda host: self.session(host, as_root=True))
        return admitted.with_failures(opened.failed)

    def logs_in_as_root(self, host: Host) -> bool:
        return host.name in self._logins.as_root

    def python_tag(self, host: Host) -> str | None:
        """Tell which Python a host's session has started, if it has had one."""
        sessions = (self._logins.sessions.get((host.name, role)) for role in get_args(Role))
        return next((session.python_tag for session in sessions if session and session.python_tag), None)

    def _call(
        self,
        host: Host,
        operation: Operation[RequestT, ReplyT],
        request: RequestT,
        on_event: OnEvent | None,
        as_root: bool,
    ) -> ReplyT:
        call = call_for(host, operation, request)
        # One session for a whole command is cheaper than two, and a probe is the same for root.
        may_share = operation is probe.probe and self._session(host, True).is_open
        session = self.session(host, as_root=as_root or may_share or frames.needs_root(call))
        reply: ReplyT = session.call(call, lambda event: on_event and on_event(host, event))
        if call["op"] in frames.PROBING and reply["uid"] == 0:
            self._logins.as_root.add(host.name)
        if call["op"] in ENDS_A_STEP and transport_of(host).ends_what_it_started:
            session.close()  # a later call that is broken off would take the job with it
        return reply

    def _why_gone(self, host: Host) -> Gone | None:
        return self._logins.gone.get((host.name, host.slurm))

    def _reached_as(self, host: Host, operation: Operation[Any, Any]) -> Host:
        gone = self._why_gone(host)
        if gone and not (host.shares_dir and operation.__name__ in NEEDS_ONLY_FILES):
            raise gone
        return host.deputy() if gone else host

    def _session(self, host: Host, as_root: bool) -> Session:
        sessions = self._logins.sessions
        if host.is_deputy:
            return sessions.setdefault((host.name, "deputy"), Session(host))
        if self.logs_in_as_root(host) and (host.name, "root" if as_root else "user") not in sessions:
            as_root = not as_root  # either does
        return sessions.setdefault((host.name, "root" if as_root else "user"), Session(host, as_root=as_root))

    def _opened(self, host: Host, as_root: bool) -> Session:
        session = self._session(host, as_root)
        if not session.is_open and not session.wants_password:
            with self._logins.new if transport_of(host).needs_new_login(host) else nullcontext():
                session.open()
        return session

    def _try_password(self, host: Host, password: str) -> None:
        session = self._opened(host, True)
        if session.wants_password:
            session.give_password(password)

    def _in_threads(self, work: Callable[[Host], T], hosts: Sequence[Host]) -> dict[str, T | Problem]:
        outcomes: dict[str, T | Problem] = {}
        faults: list[Exception] = []
        # Ctrl-C can break into Thread.start, Thread.join and Event.wait at any point, so the threads
        # keep their own account. None may outlive this call: the next one would share its session.
        working: set[str] = set()
        wake_ups: queue.SimpleQueue[None] = queue.SimpleQueue()
        is_interrupted = False

        def work_on(host: Host) -> None:
            working.add(host.name)
            try:
                with self._logins.turns.of(host.name):
                    if not is_interrupted:
                        outcomes[host.name] = work(host)
            except Problem as problem:
                outcomes[host.name] = problem
            except Exception as fault:
                faults.append(fault)
            finally:
                working.remove(host.name)
                wake_ups.put(None)

        try:
            for host in hosts:
                threading.Thread(target=work_on, args=(host,), daemon=True).start()
            for _ in hosts:
                wake_ups.get()
        except KeyboardInterrupt:
            is_interrupted = True
            with outages.interrupted():
                while working:
                    for session in list(self._logins.sessions.values()):
                        session.interrupt()
                    time.sleep(0.02)
            raise
        if faults:
            raise faults[0]
        return {host.name: outcomes[host.name] for host in hosts}


def _ask_for_sudo_password(host: Host) -> str:
    password = ask_for_password(f"sudo password for {host.name}: ")
    if not password:
        raise InputError(
            f"{host.name}: sudo wants a password; "
            "use a terminal, pipe it in, or set ansible_become_password in a vault. "
            "A bandwidth limit needs none with --limiter pace"
        )
    return password
