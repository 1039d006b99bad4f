"""Builds an image on this machine's engine, or on a host's."""

import getpass
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

from bpfkit.assets import asset
from bpfkit.config.settings import read_image
from bpfkit.config.text import no_such_file
from bpfkit.config.value import Value
from bpfkit.errors import BpfkitError, InputError
from bpfkit.host.images import describe_engine
from bpfkit.protocol.admin import EngineRequest
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.docker_engine import Engine, engine_on, explained, local_engine
from bpfkit.runs.listener import Listener

SHIPPED = ("torch", "jax")


class Built(TypedDict):
    image: str
    id: str | None  # None in a dry run
    built_on: str | None  # None for this machine
    commands: NotRequired[list[str]]


class Recipe(NamedTuple):
    context: Path
    dockerfile: Path
    tag: str
    arguments: dict[str, str]
    network: str | None
    no_cache: bool

    def __str__(self) -> str:
        """Write the `docker` command that does the same."""
        options = [f"--build-arg={name}={value}" for name, value in self.arguments.items()]
        if self.network:
            options.append(f"--network={self.network}")
        if self.no_cache:
            options.append("--no-cache")
        named = [f"--tag={self.tag}", f"--file={self.dockerfile}"]
        return shlex.join(["docker", "build", *named, *options, str(self.context)])


def recipe_for(
    source: str | None,
    tag: str | None,
    file: Path | None,
    base: str | None,
    arguments: Sequence[str],
    network: str | None,
    no_cache: bool,
) -> Recipe:
    source = source or ("." if file or os.path.isfile("Dockerfile") else SHIPPED[0])
    place = asset("images") / source if source in SHIPPED else Path(source).absolute()
    if not place.exists():
        raise InputError(f"{no_such_file(place, 'file or folder')} bpfkit's own images are torch and jax")
    context = (place if place.is_dir() else place.parent).resolve()
    dockerfile = place / "Dockerfile" if place.is_dir() else place
    if file:
        dockerfile = file.absolute()
    if not dockerfile.is_file():
        raise InputError(no_such_file(dockerfile))
    values = dict(map(_argument, arguments))
    if base is not None:
        values["BASE"] = read_image(Value(base, "--base"))
        if not re.search(rb"(?m)^\W*(?i:ARG)\s+BASE\b", dockerfile.read_bytes()):
            raise InputError(f"--base: {dockerfile} has no `ARG BASE`, so it would be ignored")
    name = f"bpfkit-{source}" if source in SHIPPED else _plain(context.name)
    # Colleagues share a host's engine, so each has a tag of their own.
    tag = f"{name}:{_plain(getpass.getuser())}" if tag is None else read_image(Value(tag, "--tag"))
    return Recipe(context, dockerfile, tag, values, network, no_cache)


def _argument(text: str) -> tuple[str, str]:
    name, has_value, value = text.partition("=")
    if not name or not (has_value or name in os.environ):
        raise InputError(
            f"--build-arg: {text!r} is neither NAME=VALUE nor the name of a variable that is set"
        )
    return name, value if has_value else os.environ[name]


def _plain(name: str) -> str:
    return "-".join(re.findall(r"[a-z0-9]+", name.lower())) or "image"


def build_image(
    cluster: Cluster,
    recipe: Recipe,
    builder: str | None,
    listener: Listener,
    *,
    runtime: str | None = None,
    dry_run: bool = False,
) -> Built:
    with _builder(cluster, builder, runtime, recipe) as (host, engine):
        built: Built = {"image": recipe.tag, "id": None, "built_on": host}
        if dry_run:
            return {**built, "commands": [str(recipe)]}
        where = host or "this machine"
        listener.note(f"building {recipe.tag} on {where}")
        with explained(where):
            steps = engine.build(
                path=str(recipe.context),
                dockerfile=str(recipe.dockerfile),
                tag=recipe.tag,
                buildargs=recipe.arguments,
                network_mode=recipe.network,
                nocache=recipe.no_cache,
                platform=None if host else _foreign_platform(cluster, runtime, engine, listener),
                forcerm=True,
                rm=True,
                decode=True,
            )
            for step in steps:
                if "error" in step:
                    raise BpfkitError(f"{where}: the build failed: {step['error'].strip()}")
                if "status" in step and not step.get("progressDetail"):
                    listener.note(" ".join(filter(None, (step.get("id"), step["status"]))))
                listener.log(where, "build", step.get("stream", ""))
                built["id"] = step.get("aux", {}).get("ID", built["id"])
    if built["id"] is None:
        raise BpfkitError(f"{where}: the build broke off before it made an image; try again")
    return built


@contextmanager
def _builder(
    cluster: Cluster, name: str | None, runtime: str | None, recipe: Recipe
) -> Iterator[tuple[str | None, Engine]]:
    here = local_engine() if name is None else None
    if here:
        with closing(here):
            yield None, here
        return
    if name is None and cluster.is_this_machine:
        raise BpfkitError("no Docker engine answers on this machine; start one, or name a host with -H or -i")
    (host,) = cluster.one_host(name).hosts
    found = cluster.subset([host.name]).ask(describe_engine, EngineRequest(runtime=runtime)).all()[host.name]
    if found["endpoint"] is None:
        raise InputError(
            f"{host.name} has no Docker engine to build with. In the image's folder there, run "
            f"`{found['words'][-1]} build --tag={recipe.tag} .`, and then `bpfkit image push {recipe.tag}`"
        )
    with engine_on(host, found["endpoint"]) as engine:
        yield host.name, engine


def _foreign_platform(
    cluster: Cluster, runtime: str | None, engine: Engine, listener: Listener
) -> str | None:
    """Name the hosts' platform, if this machine would build for another processor, as a Mac does."""
    first = cluster.one_host(None)
    found = {} if cluster.is_this_machine else first.ask(describe_engine, EngineRequest(runtime=runtime)).ok
    for name, theirs in found.items():
        if theirs["architecture"] != engine.version()["Arch"]:
            listener.note(f"building for {theirs['architecture']}, as {name} has; `--on {name}` is faster")
            return f"linux/{theirs['architecture']}"
    return None
