"""Docker engines for the SDK: this machine's, or a host's through a socket that OpenSSH forwards."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from bpfkit.config.host import Host
from bpfkit.errors import BpfkitError
from bpfkit.protocol.docker import ImageInspection
from bpfkit.remote.transports import transport_of

Engine = Any  # docker.APIClient, which has no types

_ANSWERS_WITHIN_S = 20


def local_engine() -> Engine | None:
    """Connect to this machine's engine, if one answers. DOCKER_HOST or the current context names it."""
    import docker

    try:
        engine = docker.from_env(timeout=_ANSWERS_WITHIN_S, use_ssh_client=True).api
    except (docker.errors.DockerException, OSError):
        return None
    engine.timeout = None  # saving a large image is silent for minutes
    return engine


def inspect_image(engine: Engine, name: str) -> ImageInspection | None:
    import docker

    try:
        inspected: ImageInspection = engine.inspect_image(name)
    except docker.errors.NotFound:
        return None
    return inspected


@contextmanager
def engine_on(host: Host, endpoint: str) -> Iterator[Engine]:
    """Connect to a host's engine. `endpoint` is the host's own DOCKER_HOST."""
    import docker

    if not endpoint.startswith("unix://"):
        raise BpfkitError(f"{host.name}: its Docker is at {endpoint}; choose a host whose engine is its own")
    with transport_of(host).forwarded(host, endpoint.removeprefix("unix://")) as path:
        try:
            engine = docker.APIClient(f"unix://{path}", timeout=_ANSWERS_WITHIN_S)
        except (docker.errors.DockerException, OSError):
            raise BpfkitError(
                f"{host.name}: its sshd did not forward Docker's socket; "
                "ask for AllowStreamLocalForwarding and AllowTcpForwarding, or use Docker on this machine"
            ) from None
        engine.timeout = None
        with closing(engine):
            yield engine


@contextmanager
def explained(where: str) -> Iterator[None]:
    """Turn the SDK's errors, and those of the HTTP library under it, into ours."""
    import docker
    from urllib3.exceptions import HTTPError

    try:
        yield
    except docker.errors.APIError as error:
        raise BpfkitError(f"{where}: Docker said: {error.explanation or error}") from None
    except (docker.errors.DockerException, HTTPError, OSError) as error:
        raise BpfkitError(f"{where}: the work with Docker broke off ({error}); try again") from None
