"""`lab up`, `lab down`, `lab cut` and `lab heal`."""

import shlex
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.output import dry_run_option, json_option, print_json, print_labelled, print_table

if TYPE_CHECKING:
    from bpfkit.lab import Lab

dir_option = click.option(
    "--dir",
    "folder",
    metavar="DIR",
    help="The lab's folder.  [default: $BPFKIT_LAB, or ~/.local/state/bpfkit/lab]",
)


@click.group()
def lab() -> None:
    """Run several real hosts on this machine, to try things on."""


@lab.command()
@click.option("-n", "--hosts", type=int, metavar="N", help="How many hosts.  [default: 2, or 3 with --slurm]")
@dir_option
@click.option("--slurm", is_flag=True, help="Make a Slurm cluster, with node1 as its login host.")
@click.option("--no-docker", is_flag=True, help="Start no Docker engines.")
@click.option("--podman", is_flag=True, help="Load the lab's image into Podman, for root and for each user.")
@click.option("--apptainer", is_flag=True, help="Give hosts this machine's Apptainer, and a .sif image.")
@click.option("--base-image", is_flag=True, help="Add an image that needs no mounts, to build others on.")
@click.option("--bin", metavar="DIR", help="Put this folder first on the hosts' PATH, also under sudo.")
@click.option("--share", metavar="DIR", multiple=True, help="Show this folder to hosts and jobs, read-only.")
@click.option("--user", metavar="NAME", default="root", show_default=True, help="Log in as this user.")
@click.option(
    "--sudo",
    type=click.Choice(["password", "free", "none"]),
    default="password",
    show_default=True,
    help="What sudo asks of users other than root.",
)
@click.option("--colleague", is_flag=True, help="Add a second user, with their own key and inventory.")
@click.option("--shared-home", is_flag=True, help="Share /home between the hosts, and keep root out of it.")
@click.option("--password-login", is_flag=True, help="Accept passwords over SSH, and authorize no key yet.")
@click.option("--port", type=int, default=22, show_default=True, metavar="P", help="The hosts' SSH port.")
@click.option("--jump", is_flag=True, help="Accept logins only through a jump host.")
@click.option(
    "--mixed-nics", is_flag=True, help="Vary the NICs' names, and give every host the same docker0."
)
@click.option("--multiqueue", is_flag=True, help="Give each NIC four queues and an mq qdisc.")
@click.option("--ipv6", is_flag=True, help="Give each host an IPv6 address too.")
@click.option("--link-rate", metavar="RATE", help="The speed of each host's link.  [default: unlimited]")
@click.option("--management-rate", metavar="RATE", help="Add a second network of this speed, for SSH.")
@click.option("--gpus", type=click.IntRange(0), metavar="N", help="GPUs per host, for the queue or Slurm.")
@click.option("--cpus", type=click.IntRange(1), metavar="N", help="CPUs per host, for the queue or Slurm.")
@click.option("--memory", metavar="SIZE", help="Memory per host, for the queue or Slurm.")
@json_option
@dry_run_option
def up(
    folder: str | None,
    no_docker: bool,
    base_image: bool,
    link_rate: str | None,
    management_rate: str | None,
    as_json: bool,
    dry_run: bool,
    **options: Any,
) -> None:
    """Start hosts node1 to nodeN, and write an inventory for them."""
    from bpfkit.common.format import format_rate
    from bpfkit.common.parse import parse_rate
    from bpfkit.lab import Lab
    from bpfkit.lab.wiring import MANAGEMENT_NIC

    if base_image and no_docker:
        raise click.UsageError("--base-image needs Docker; leave out --no-docker")
    options["docker"] = not no_docker
    options["link_bps"] = None if link_rate is None else parse_rate(link_rate)
    options["management_bps"] = None if management_rate is None else parse_rate(management_rate)
    started = Lab.preview(folder, **options) if dry_run else Lab.up(folder, **options)
    base = started.base_image() if base_image and not dry_run else None
    if as_json:
        print_json({**started.summary(), "base_image": base, "dry_run": dry_run})
        return
    click.echo(f"Would start a lab in {started.dir}:" if dry_run else f"The lab in {started.dir} is up:")
    print_table(["HOST", "ADDRESS", "INTERFACE"], [(h.name, h.address, h.interface) for h in started.hosts])
    if rate := started.options.management_bps:
        click.echo(f"SSH goes over a second network, {MANAGEMENT_NIC}, at {format_rate(rate)}.")
    if not dry_run:
        _print_next_steps(started, base, named_folder=folder is not None)


@lab.command()
@dir_option
@json_option
@dry_run_option
def down(folder: str | None, as_json: bool, dry_run: bool) -> None:
    """End the hosts and all that runs on them, and delete their disks."""
    from bpfkit.lab import Lab
    from bpfkit.lab.lab_plan import resolve_folder

    place = resolve_folder(folder)
    found = Lab.remove(place, dry_run=dry_run)
    if as_json:
        print_json({"dir": str(place), "changed": found, "dry_run": dry_run})
    elif not found:
        click.echo(f"There is no lab in {place}.")
    else:
        click.echo(f"{'Would remove' if dry_run else 'Removed'} the lab in {place}, with its hosts' disks.")


@lab.command()
@click.argument("host")
@dir_option
@json_option
@dry_run_option
def cut(host: str, folder: str | None, as_json: bool, dry_run: bool) -> None:
    """Drop every packet to and from HOST, which keeps running."""
    _set_link(host, folder, is_cut=True, as_json=as_json, dry_run=dry_run)


@lab.command()
@click.argument("host")
@dir_option
@json_option
@dry_run_option
def heal(host: str, folder: str | None, as_json: bool, dry_run: bool) -> None:
    """Connect HOST again."""
    _set_link(host, folder, is_cut=False, as_json=as_json, dry_run=dry_run)


def _set_link(name: str, folder: str | None, *, is_cut: bool, as_json: bool, dry_run: bool) -> None:
    from bpfkit.lab import Lab

    running = Lab.open(folder)
    host = running.host(name)
    if not dry_run:
        if is_cut:
            running.cut(host.name)
        else:
            running.heal(host.name)
    if as_json:
        print_json({**running.summary(), "host": host.name, "cut": is_cut, "dry_run": dry_run})
    else:
        click.echo(f"{host.name} {'would be' if dry_run else 'is'} {'cut off' if is_cut else 'connected'}.")


def _print_next_steps(lab: "Lab", base_image: str | None, *, named_folder: bool) -> None:
    down = ["bpfkit", "lab", "down"]
    if named_folder:
        down += ["--dir", str(lab.dir)]
    salloc = f"salloc --nodes {lab.options.hosts - 1} srun hostname"
    click.echo()
    print_labelled(
        [
            ("Use it:", f"export BPFKIT_INVENTORY={shlex.quote(str(lab.inventory))}"),
            ("Colleague:", str(lab.colleague_inventory) if lab.colleague_inventory else None),
            ("Log in:", shlex.join(["ssh", "-F", str(lab.ssh_config), lab.hosts[0].name])),
            ("Then try:", salloc if lab.options.slurm else None),
            ("Password:", lab.password if lab.options.asks_for_password else None),
            ("Base image:", base_image),
            ("End it:", shlex.join(down)),
        ]
    )
