"""Changes go through an Ansible playbook. This is the default."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing
from typing import Any, Literal

from bpfkit.common.defaults import GRACE_S
from bpfkit.config.host import Host
from bpfkit.errors import Problem
from bpfkit.host.jobs.install import install_job
from bpfkit.host.jobs.layer import INSTALLS_WITHIN_S
from bpfkit.protocol.frames import Handover
from bpfkit.remote.cluster import Cluster, call_for
from bpfkit.remote.drivers import Change, Driver
from bpfkit.remote.drivers._playbook import Playbook
from bpfkit.remote.replies import Replies
from bpfkit.remote.transports import transport_of
from bpfkit.remote.wire import frames
from bpfkit.remote.wire.frames import Operation, ReplyT, RequestT

_GRACES_FOR_A_CHANGE = 5
_SHORTEST_GRACE_S = 20


class Ansible(Driver):
    def has_use_for(self, cluster: Cluster) -> bool:
        """Ansible has nothing to add on this machine alone, and cannot follow every transport.

        Nor can it hold a command open for as long as the job that the command has started.
        """
        ways = ((transport_of(host), host) for host in cluster.hosts)
        can_follow = all(way.ansible_variables(host) and not way.ends_what_it_started for way, host in ways)
        return bool(cluster.hosts) and can_follow and not cluster.is_this_machine

    def begin(
        self, cluster: Cluster, operations: Sequence[Operation[Any, Any]]
    ) -> AbstractContextManager[Change]:
        return closing(_PlaybookChange(cluster, [operation.__name__ for operation in operations]))


class _PlaybookChange:
    """Ansible takes a second to start, so it starts at once, and its tasks wait for their requests."""

    def __init__(self, cluster: Cluster, ops: Sequence[str]) -> None:
        self._cluster = cluster
        self._ops = ops
        self._playbook = self._start()

    def ask_each(
        self, operation: Operation[RequestT, ReplyT], request_of: Callable[[Host], RequestT], /
    ) -> Replies[ReplyT]:
        cluster, op = self._cluster, operation.__name__
        if self._playbook.sudo_password != cluster.sudo_password:  # the user has typed it meanwhile
            self._playbook.close()
            self._playbook = self._start()
        handovers = {
            host.name: Handover(
                call=call_for(host, operation, request_of(host)),
                python=host.python,
                is_root=cluster.logs_in_as_root(host),
                python_tag=cluster.python_tag(host),
            )
            for host in cluster.hosts
        }
        outcomes: dict[str, ReplyT | Problem] = {}
        for name, frame in self._playbook.exchange(op, handovers, self._deadline_s(operation)).items():
            try:
                outcomes[name] = frames.reply_in(frame, op)
            except Problem as problem:
                outcomes[name] = problem
        return Replies(outcomes)

    def close(self) -> None:
        self._playbook.close()

    def _deadline_s(self, operation: Operation[Any, Any]) -> float:
        """Ansible shows no signs of life from a host, so an operation gets all the time that it can need."""
        grace_s = max(_SHORTEST_GRACE_S, *(host.grace_s or GRACE_S for host in self._cluster.hosts))
        return _GRACES_FOR_A_CHANGE * grace_s + (2 * INSTALLS_WITHIN_S if operation is install_job else 0)

    def _start(self) -> Playbook:
        # Our sessions become root by sudo, so the same must hold for our tasks.
        variables = {"ansible_become_method": "sudo"}
        return Playbook(self._ops, self._cluster.inventory, variables, self._cluster.sudo_password)


def play_users_tasks(cluster: Cluster, when: Literal["before", "after"], file: str, run_id: str) -> None:
    """Run a file of the user's own tasks. The hosts' connections must be open: Ansible has no terminal."""
    variables = {f"job_{when}": file, "job_run": run_id}
    with closing(Playbook([when], cluster.inventory, variables, cluster.sudo_password)) as playbook:
        playbook.wait()
