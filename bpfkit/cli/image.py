"""`image build` and `image push`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from bpfkit.cli.job_options import job_flags
from bpfkit.cli.output import dry_run_option, note, print_json
from bpfkit.cli.target import Target, on_hosts
from bpfkit.cli.terminal import Terminal, print_replies

if TYPE_CHECKING:
    from bpfkit.admin.image_push import Pushed
    from bpfkit.remote.cluster import Cluster


@click.group()
def image() -> None:
    """Build an image, and ship it to the hosts with no registry."""


@image.command()
@on_hosts
@dry_run_option
@job_flags("runtime")
@click.argument("source", required=False, metavar="[torch|jax|DIR|DOCKERFILE]")
@click.option("-t", "--tag", metavar="IMAGE", help="Its name.  [default: from the source, and your login]")
@click.option("-f", "--file", type=Path, metavar="FILE", help="The Dockerfile, if it is not DIR/Dockerfile.")
@click.option("--base", metavar="IMAGE", help="The build argument BASE: the image to build on.")
@click.option("--build-arg", "arguments", multiple=True, metavar="NAME=VALUE", help="A build argument.")
@click.option("--network", metavar="NAME", help="The network of RUN steps, such as host.")
@click.option("--no-cache", is_flag=True, help="Run every step again.")
@click.option("--on", "builder", metavar="HOST", help="Build on this host.  [default: here, or the first]")
@click.option("--push", "then_push", is_flag=True, help="Then ship it to the hosts.")
def build(
    target: Target,
    builder: str | None,
    then_push: bool,
    runtime: str | None,
    dry_run: bool,
    as_json: bool,
    **choices: Any,
) -> int:
    """Build bpfkit's torch or jax image, or your own Dockerfile.

    By default it builds ./Dockerfile, and torch if there is none.
    """
    from bpfkit.admin.image_build import build_image, recipe_for

    recipe = recipe_for(**choices)
    project = target.project({"runtime": runtime})
    with target.cluster(project) as cluster:
        built = build_image(
            cluster,
            recipe,
            builder,
            Terminal(logs_to_stderr=True),
            runtime=project.job.runtime,
            dry_run=dry_run,
        )
        where = built["built_on"] or "this machine"
        if dry_run and not as_json:
            click.echo(f"{where}:\n  {recipe}")
            return 0
        if not as_json:
            click.echo(f"built {recipe.tag} ({str(built['id']).removeprefix('sha256:')[:12]}) on {where}")
        if then_push and not dry_run:
            return _push(cluster, project.job.runtime, recipe.tag, built["built_on"], False, as_json, built)
    if as_json:
        print_json(built)
    else:
        note(f"Next: bpfkit image push {recipe.tag}, and name it as `image:` in bpfkit.yml")
    return 0


@image.command()
@on_hosts
@dry_run_option
@job_flags("runtime")
@click.argument("name", required=False, metavar="[IMAGE]")
@click.option(
    "--from", "source", metavar="HOST", help="Take it from this host.  [default: here, or the newest]"
)
def push(
    target: Target,
    name: str | None,
    source: str | None,
    runtime: str | None,
    dry_run: bool,
    as_json: bool,
) -> int:
    """Ship an image over SSH to the hosts that lack it: by default the job's."""
    from bpfkit.admin.image_push import image_of

    project = target.project({"runtime": runtime, "image": name})
    with target.cluster(project) as cluster:
        name = image_of(project.job, cluster.hosts)
        return _push(cluster, project.job.runtime, name, source, dry_run, as_json, {"image": name})


def _push(
    cluster: "Cluster",
    runtime: str | None,
    name: str,
    source: str | None,
    dry_run: bool,
    as_json: bool,
    heading: Mapping[str, object],
) -> int:
    from bpfkit.admin.image_push import push_image

    def describe(host: "Pushed") -> str:
        return {
            "none": f"has {name} already",
            "tag": f"had the image, and now calls it {name}",
            "load": f"received {name}",
        }[host["action"]]

    replies = push_image(cluster, name, source, Terminal(), runtime=runtime, dry_run=dry_run)
    return print_replies(replies, describe, as_json=as_json, dry_run=dry_run, **heading)
