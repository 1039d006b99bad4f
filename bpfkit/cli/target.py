"""The options that say which project and which hosts a command is about."""

import functools
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import click

from bpfkit.cli.output import json_option, note
from bpfkit.errors import BpfkitError, InputError

if TYPE_CHECKING:
    from bpfkit.config.host import Inventory
    from bpfkit.config.project import Project, SavedFile
    from bpfkit.records.run import Run
    from bpfkit.remote.cluster import Cluster
    from bpfkit.runs.submission import Submission

Command = Callable[..., Any]


class Target(NamedTuple):
    config: Path | None
    inventories: tuple[str, ...]
    hosts: str | None
    limit: str | None
    connection: str | None = None
    interface: str | None = None
    emulate: str | None = None

    @property
    def names_hosts(self) -> bool:
        return bool(self.inventories) or self.hosts is not None

    def project(self, overrides: Mapping[str, object] = {}, saved: "SavedFile | None" = None) -> "Project":
        from bpfkit.config.project import load_project

        return load_project(
            saved or self.config, {"interface": self.interface, "connection": self.connection, **overrides}
        )

    def inventory(self, project: "Project") -> "Inventory":
        from bpfkit.config.inventory import load_inventory

        inventory = load_inventory(project, self.inventories, self.hosts, self.limit, emulate=self.emulate)
        for text in inventory.notes:
            note(f"note: {text}")
        return inventory

    def cluster(self, project: "Project") -> "Cluster":
        from bpfkit.remote.allocation import open_cluster

        return open_cluster(self.inventory(project), project, note)

    def submission(self, name: str | None) -> "Submission | None":
        """Find what was submitted with --sbatch, if the name means that."""
        from bpfkit.runs.submission import meant_by

        return meant_by(name, self.project().runs_dir)

    def run(self, name: str | None, *, as_a_whole: bool = False) -> "tuple[Run, Cluster]":
        """Find a run and its hosts. -i and -H can say how to reach them; only --limit leaves some out."""
        from bpfkit.records.store import RunStore

        if as_a_whole and self.limit is not None:
            raise InputError("--limit: a run's hosts work as one, so this command is for all of them")
        project = self.project()
        submission = self.submission(name)
        run = submission.latest_run() if submission else RunStore(project.runs_dir).find(name)
        if run is None:
            raise BpfkitError("the batch job has made no run so far; see `bpfkit status`")
        return run, self.cluster_of(run, project)

    def cluster_of(self, run: "Run", project: "Project") -> "Cluster":
        from bpfkit.remote.cluster import Cluster
        from bpfkit.runs.connections import inventory_of

        cluster = Cluster(inventory_of(run, self.inventory(project) if self.names_hosts else None))
        if self.limit is None:
            return cluster
        names = cluster.names
        has_groups = self.names_hosts or project.hosts or os.environ.get("BPFKIT_INVENTORY")
        listed = self if has_groups else self._replace(hosts=",".join(names))
        chosen = {host.name for host in listed.inventory(project).hosts}
        if chosen.isdisjoint(names):
            raise InputError(f"--limit: {self.limit!r} leaves none of the hosts of run {run.id}")
        return cluster.subset(name for name in names if name in chosen)


def options(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    """Join several options into one decorator, listed in --help in the order given."""
    return lambda command: functools.reduce(lambda inner, add: add(inner), reversed(decorators), command)


def on_hosts(command: Command) -> Command:
    """Add --json and the options of `Target`, which the command gets as its first argument."""

    @options(
        click.option("-i", "--inventory", multiple=True, metavar="FILE", help="An inventory or a hostfile."),
        click.option(
            "-H", "--hosts", metavar="HOSTS", help="Names, ssh aliases or a range such as gpu[1-4]."
        ),
        click.option("-l", "--limit", metavar="PATTERN", help="Only these of the listed hosts."),
        click.option(
            "--connection",
            metavar="ssh|srun",
            help="The way to the hosts.  [default: ssh; srun in a Slurm job]",
        ),
        click.option("-c", "--config", type=Path, metavar="FILE", help="In place of ./bpfkit.yml."),
        json_option,
    )
    @functools.wraps(command)
    def with_target(
        config: Path | None,
        inventory: tuple[str, ...],
        hosts: str | None,
        limit: str | None,
        connection: str | None,
        **rest: Any,
    ) -> Any:
        return command(Target(config, inventory, hosts, limit, connection), **rest)

    return with_target


def interface_option(command: Command) -> Command:
    """Add --interface to the `Target` of a command that uses the hosts' network. It goes below `on_hosts`."""

    @click.option(
        "--interface", metavar="NAME", help="The network to use.  [default: the fastest that all hosts share]"
    )
    @functools.wraps(command)
    def with_interface(target: Target, interface: str | None, **rest: Any) -> Any:
        return command(target._replace(interface=interface), **rest)

    return with_interface


def emulate_option(command: Command) -> Command:
    """Add --emulate to the `Target` of a command that sees its job to the end. It goes below `on_hosts`."""

    @click.option("--emulate", metavar="N", help="Make N hosts on this machine, with no root.")
    @functools.wraps(command)
    def with_emulation(target: Target, emulate: str | None, **rest: Any) -> Any:
        if emulate is not None and rest.get("sbatch") is not None:
            raise InputError(
                "--emulate makes hosts on one machine; run it under `srun -N 1`, not with --sbatch"
            )
        return command(target._replace(emulate=emulate), **rest)

    return with_emulation


def parse_seconds(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    from bpfkit.common.parse import parse_duration
    from bpfkit.config.value import Value

    return None if text is None else Value(text, option.opts[-1]).parse(parse_duration)


def complete_runs(context: click.Context, parameter: click.Parameter, start: str) -> list[str]:
    from bpfkit.config.project import load_project
    from bpfkit.errors import BpfkitError
    from bpfkit.records.store import RunStore

    try:
        runs_dir = load_project(context.params.get("config")).runs_dir
    except BpfkitError:
        return []
    return [folder.name for folder in reversed(RunStore(runs_dir).folders()) if folder.name.startswith(start)]


def _be_patient(context: click.Context, option: click.Parameter, text: str | None) -> None:
    from bpfkit import outages

    if not context.resilient_parsing:
        context.with_resource(
            outages.patience(parse_seconds(context, option, text) or outages.USUAL_PATIENCE_S)
        )


patience_option = click.option(
    "--patience",
    metavar="TIME",
    expose_value=False,
    callback=_be_patient,
    help="How long to wait for Slurm's controller.  [default: 30m]",
)
run_argument = click.argument("name", metavar="[RUN]", required=False, shell_complete=complete_runs)
force_option = click.option("--force", is_flag=True, help="Also where a GPU or a setting is somebody else's.")
