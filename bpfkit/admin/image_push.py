"""Ships an image over SSH: it is read and packed once, and streams to all the hosts that lack it."""

import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from typing import IO, Literal, NamedTuple, cast

from bpfkit.common.format import format_size
from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.errors import BpfkitError, InputError, Problem, hosts_error
from bpfkit.host.images import describe_engine, find_image, identity_of, tag_image
from bpfkit.protocol.admin import EngineFacts, EngineRequest, ImageIdentity, ImageRequest, TagRequest
from bpfkit.protocol.hosts import Outcome
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.docker_engine import engine_on, explained, inspect_image, local_engine
from bpfkit.remote.replies import Replies
from bpfkit.remote.transports import transport_of
from bpfkit.runs.listener import Listener, Task

_PIECE_BYTES = 1 << 20
_MARK = "@@archive"
_GZIP_FORMAT = 31  # which every version of `docker load` reads


class Pushed(Outcome):
    action: Literal["none", "tag", "load"]


class Holder(NamedTuple):
    """A host's engine, and the image that it has under the name."""

    engine: EngineFacts
    image: ImageIdentity | None


class ImageSource(NamedTuple):
    where: str
    read: Callable[[], Iterable[bytes]]  # its archive
    image: ImageIdentity


def image_of(job: Job, hosts: Sequence[Host]) -> str:
    names = {job.image or host.image for host in hosts}
    name = names.pop()
    if names or name is None:
        why = "the hosts have different images" if names else "the job has no `image:`"
        raise InputError(f"{why}; name one, as in `bpfkit image push IMAGE`")
    return name


def push_image(
    cluster: Cluster,
    name: str,
    origin: str | None,
    listener: Listener,
    *,
    runtime: str | None = None,
    dry_run: bool = False,
) -> Replies[Pushed]:
    if cluster.is_this_machine:
        raise InputError("there is no host to ship it to; name some with -H or -i, or in bpfkit.yml")
    if "@" in name:
        raise InputError(
            f"{name}: a digest does not survive without a registry; tag the image, and push that"
        )
    if ":" not in name.rpartition("/")[2]:
        name += ":latest"  # or all of its tags would be saved
    engines = cluster.ask(describe_engine, EngineRequest(runtime=runtime))
    held = (
        cluster.subset(engines.ok)
        .ask(find_image, ImageRequest(runtime=runtime, image=name))
        .with_failures(engines.failed)
    )
    known = {host: Holder(engines.ok[host], found["image"]) for host, found in held.ok.items()}
    outcomes: dict[str, Pushed | Problem] = dict(held.failed)
    with _source(cluster, name, origin, known, held.failed) as source:
        by_id = (
            cluster.subset(known).ask(find_image, ImageRequest(runtime=runtime, image=source.image["id"])).ok
        )
        for host, holder in known.items():
            outcomes[host] = _plan(name, source, holder, has_id=host in by_id and bool(by_id[host]["image"]))
        if not dry_run:
            outcomes |= _carry_out(cluster, runtime, name, source, Replies(outcomes).ok, engines.ok, listener)
    return Replies({host: outcomes[host] for host in cluster.names})


@contextmanager
def _source(
    cluster: Cluster, name: str, origin: str | None, known: dict[str, Holder], lost: dict[str, Problem]
) -> Iterator[ImageSource]:
    """Open the named host's engine; else this machine's, or that of the host with the newest such image."""
    here = local_engine() if origin is None else None
    if here:
        with closing(here), explained("this machine"):
            if inspected := inspect_image(here, name):
                yield ImageSource(
                    "this machine", lambda: here.get_image(name, _PIECE_BYTES), identity_of(inspected)
                )
                return
    candidates = cluster.hosts if origin is None else cluster.one_host(origin).hosts
    images = {name: holder.image for name, holder in known.items() if holder.image}
    holders = [host for host in candidates if host.name in images]
    if not holders:
        if any(host.name in lost for host in candidates):
            raise hosts_error(lost)
        places = origin or "this machine or any host"
        raise InputError(f"{name} is not on {places}; check its name, or make it with `bpfkit image build`")
    newest = max(holders, key=lambda host: datetime.fromisoformat(images[host.name]["created"]))
    facts, image = known[newest.name].engine, images[newest.name]
    if facts["endpoint"] is None:
        yield ImageSource(newest.name, lambda: _saved(newest, [*facts["words"], "save", "--", name]), image)
        return
    with engine_on(newest, facts["endpoint"]) as engine, explained(newest.name):
        yield ImageSource(newest.name, lambda: engine.get_image(name, _PIECE_BYTES), image)


def _saved(host: Host, command: Sequence[str]) -> Iterator[bytes]:
    """Read an archive from a host's command. A line of ours marks the end of what its login prints."""
    argv = transport_of(host).command(host, f"echo {_MARK}; exec {shlex.join(command)}")
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log) as save:
            output = cast(IO[bytes], save.stdout)
            for line in output:
                if line.endswith(f"{_MARK}\n".encode()):
                    break
            yield from iter(lambda: output.read(_PIECE_BYTES), b"")
        if save.returncode:
            raise BpfkitError(f"{host.name}: the image could not be read ({_last_line(log)}); try again")


def _plan(name: str, source: ImageSource, host: Holder, *, has_id: bool) -> Pushed | Problem:
    image = source.image
    if host.image and host.image["content"] == image["content"]:
        return {"changed": False, "action": "none"}
    if host.engine["architecture"] != image["architecture"]:
        return Problem(
            f"it is {host.engine['architecture']}, and {name} is for {image['architecture']}",
            "build it there with `bpfkit image build --on HOST`",
        )
    program = shlex.join(host.engine["words"])
    if has_id:
        return {"changed": True, "action": "tag", "commands": [f"{program} tag {image['id']} {name}"]}
    load = f"{program} load  # {name} from {source.where}, {format_size(image['bytes'])}"
    return {"changed": True, "action": "load", "commands": [load]}


def _carry_out(
    cluster: Cluster,
    runtime: str | None,
    name: str,
    source: ImageSource,
    plans: dict[str, Pushed],
    engines: Mapping[str, EngineFacts],
    listener: Listener,
) -> dict[str, Problem]:
    """Tag and load, and return the failures. A host counts once the image has been read back from it."""
    to_tag, to_load = (
        cluster.subset(host for host, plan in plans.items() if plan["action"] == action)
        for action in ("tag", "load")
    )
    failed = to_tag.ask(tag_image, TagRequest(runtime=runtime, id=source.image["id"], image=name)).failed
    if not to_load.hosts:
        return failed
    size, names = source.image["bytes"], ", ".join(host.name for host in to_load.hosts)
    label = f"sending {name} ({format_size(size)}) from {source.where} to {names}"
    with listener.progress(Task(label, size, in_bytes=True)) as advance:
        said = _broadcast(_packed(source.read(), advance), to_load.hosts, engines)
    arrived = to_load.ask(find_image, ImageRequest(runtime=runtime, image=name))
    for host, found in arrived.ok.items():
        if not found["image"] or found["image"]["content"] != source.image["content"]:
            failed[host] = Problem(f"the image did not arrive ({said[host]})", "mend that, and push again")
    return failed | arrived.failed


def _packed(pieces: Iterable[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
    from isal import isal_zlib

    packer = isal_zlib.compressobj(1, wbits=_GZIP_FORMAT)
    for piece in pieces:
        yield packer.compress(piece)
        advance(len(piece))
    yield packer.flush()


def _broadcast(
    pieces: Iterable[bytes], hosts: Sequence[Host], engines: Mapping[str, EngineFacts]
) -> dict[str, str]:
    """Feed every host's `load` command, at the pace of the slowest. Returns each one's last words."""
    with ExitStack() as stack:
        logs = {host.name: stack.enter_context(tempfile.TemporaryFile()) for host in hosts}
        loads = [stack.enter_context(_loading(host, engines[host.name], logs[host.name])) for host in hosts]
        inlets = [cast(IO[bytes], load.stdin) for load in loads]
        for piece in pieces:
            for inlet in list(inlets):
                try:
                    inlet.write(piece)
                except BrokenPipeError:  # the others go on
                    inlets.remove(inlet)
            if not inlets:
                break
        for inlet in inlets:
            with suppress(BrokenPipeError):
                inlet.close()
        for load in loads:
            load.wait()
        return {name: _last_line(log) for name, log in logs.items()}


@contextmanager
def _loading(host: Host, engine: EngineFacts, log: IO[bytes]) -> Iterator["subprocess.Popen[bytes]"]:
    start = "exec" if engine["loads_gzip"] else "gzip -d |"
    argv = transport_of(host).command(host, f"{start} {shlex.join(engine['words'])} load")
    load = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=log, stderr=log)
    try:
        yield load
    finally:
        load.kill()
        with suppress(BrokenPipeError):
            cast(IO[bytes], load.stdin).close()
        load.wait()


def _last_line(log: IO[bytes]) -> str:
    log.seek(0)
    return log.read().decode(errors="replace").strip().rpartition("\n")[2] or "it gave no reason"
