"""Ships an image over SSH: it is read and packed once, and streams to all the hosts that lack it."""

import subprocess
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import datetime
from typing import IO, NamedTuple, cast

from bpfkit.admin.shell import one_host
from bpfkit.common.format import format_size
from bpfkit.config.host import Host
from bpfkit.config.job import Job
from bpfkit.errors import InputError
from bpfkit.host.base import Json
from bpfkit.host.images import identity
from bpfkit.remote import ssh
from bpfkit.remote.cluster import Cluster
from bpfkit.remote.docker_engine import Engine, engine_on, explained, inspect_image, local_engine
from bpfkit.remote.replies import Replies
from bpfkit.remote.session import HostProblem
from bpfkit.runs.listener import Listener

_PIECE_BYTES = 1 << 20
_GZIP_FORMAT = 31  # which every version of `docker load` reads


class Source(NamedTuple):
    where: str
    engine: Engine
    image: Json


def image_of(job: Job, hosts: Sequence[Host]) -> str:
    names = {job.image or host.image for host in hosts}
    name = names.pop()
    if names or name is None:
        why = "the hosts have different images" if names else "the job has no `image:`"
        raise InputError(f"{why}; name one, as in `bpfkit image push IMAGE`")
    return name


def push_image(
    cluster: Cluster, name: str, origin: str | None, listener: Listener, *, dry_run: bool = False
) -> Replies[Json]:
    """Each host's reply has its `action`: none, tag or load."""
    if cluster.is_this_machine:
        raise InputError("there is no host to ship it to; name some with -H or -i, or in bpfkit.yml")
    if "@" in name:
        raise InputError(
            f"{name}: a digest does not survive without a registry; tag the image, and push that"
        )
    name += "" if ":" in name.rpartition("/")[2] else ":latest"  # or all of its tags would be saved
    engines = cluster.ask("describe_engine", {})
    held = cluster.subset(engines.ok).ask("find_image", {"image": name})
    known = {host: {**engines.ok[host], **found} for host, found in held.ok.items()}
    outcomes: dict[str, Json | HostProblem] = {**engines.failed, **held.failed}
    with _source(cluster, name, origin, known, Replies(outcomes)) as source:
        by_id = cluster.subset(known).ask("find_image", {"image": source.image["id"]}).ok
        for host, found in known.items():
            outcomes[host] = _plan(name, source, found, has_id=bool(by_id.get(host, {}).get("image")))
        if not dry_run:
            outcomes |= _carry_out(cluster, name, source, Replies(outcomes).ok, listener)
    return Replies({host.name: outcomes[host.name] for host in cluster.hosts})


@contextmanager
def _source(
    cluster: Cluster, name: str, origin: str | None, known: dict[str, Json], lost: Replies[Json]
) -> Iterator[Source]:
    """The named host; else this machine, or the host that has the newest image of that name."""
    here = local_engine() if origin is None else None
    if here:
        with closing(here), explained("this machine"):
            if inspected := inspect_image(here, name):
                yield Source("this machine", here, identity(inspected))
                return
    candidates = cluster.hosts if origin is None else one_host(cluster, origin).hosts
    holders = [host for host in candidates if known.get(host.name, {}).get("image")]
    if not holders:
        if any(host.name in lost.failed for host in candidates):
            raise lost.error()
        places = origin or "this machine or any host"
        raise InputError(f"{name} is not on {places}; check its name, or make it with `bpfkit image build`")
    newest = max(holders, key=lambda host: datetime.fromisoformat(known[host.name]["image"]["created"]))
    with engine_on(newest, known[newest.name]["endpoint"]) as engine, explained(newest.name):
        yield Source(newest.name, engine, known[newest.name]["image"])


def _plan(name: str, source: Source, host: Json, *, has_id: bool) -> Json | HostProblem:
    image = source.image
    if host["image"] and host["image"]["content"] == image["content"]:
        return {"changed": False, "action": "none"}
    if host["architecture"] != image["architecture"]:
        return HostProblem(
            f"it is {host['architecture']}, and {name} is for {image['architecture']}; "
            "build it there with `bpfkit image build --on HOST`"
        )
    if has_id:
        return {"changed": True, "action": "tag", "commands": [f"docker tag {image['id']} {name}"]}
    load = f"docker load  # {name} from {source.where}, {format_size(image['bytes'])}"
    return {"changed": True, "action": "load", "commands": [load]}


def _carry_out(
    cluster: Cluster, name: str, source: Source, plans: dict[str, Json], listener: Listener
) -> dict[str, HostProblem]:
    """Returns the failures. A host counts once the image has been read back from it."""
    to_tag, to_load = (
        cluster.subset(host for host, plan in plans.items() if plan["action"] == action)
        for action in ("tag", "load")
    )
    failed = to_tag.ask("tag_image", {"id": source.image["id"], "image": name}).failed
    if not to_load.hosts:
        return failed
    size, names = source.image["bytes"], ", ".join(host.name for host in to_load.hosts)
    label = f"sending {name} ({format_size(size)}) from {source.where} to {names}"
    with listener.progress(label, size, "bytes") as advance:
        said = _broadcast(_packed(source.engine.get_image(name, _PIECE_BYTES), advance), to_load.hosts)
    arrived = to_load.ask("find_image", {"image": name})
    for host, found in arrived.ok.items():
        if (found["image"] or {}).get("content") != source.image["content"]:
            failed[host] = HostProblem(f"the image did not arrive ({said[host]}); mend that, and push again")
    return failed | arrived.failed


def _packed(pieces: Iterable[bytes], advance: Callable[[int], None]) -> Iterator[bytes]:
    from isal import isal_zlib

    packer = isal_zlib.compressobj(1, wbits=_GZIP_FORMAT)
    for piece in pieces:
        yield packer.compress(piece)
        advance(len(piece))
    yield packer.flush()


def _broadcast(pieces: Iterable[bytes], hosts: Sequence[Host]) -> dict[str, str]:
    """Feeds every host's `docker load`, at the pace of the slowest. Returns each one's last words."""
    with ExitStack() as stack:
        logs = {host.name: stack.enter_context(tempfile.TemporaryFile()) for host in hosts}
        loads = [stack.enter_context(_loading(host, logs[host.name])) for host in hosts]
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
def _loading(host: Host, log: IO[bytes]) -> Iterator["subprocess.Popen[bytes]"]:
    argv = ["docker", "load"] if host.local else ssh.command(host, "docker load")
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
    return log.read().decode(errors="replace").strip().rpartition("\n")[2] or "docker load gave no reason"
