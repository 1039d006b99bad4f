"""The parts of Docker's and Podman's own answers that bpfkit reads."""

from typing import NotRequired, TypedDict


class ImageConfig(TypedDict, total=False):
    Env: list[str] | None
    Cmd: list[str] | None
    Entrypoint: list[str] | None
    WorkingDir: str
    User: str


class RootFilesystem(TypedDict, total=False):
    Layers: list[str]


class ImageInspection(TypedDict):
    Id: str
    RepoDigests: NotRequired[list[str] | None]
    Config: NotRequired[ImageConfig | None]
    RootFS: RootFilesystem
    Architecture: str
    Created: NotRequired[str]
    Size: int


class ContainerState(TypedDict):
    Pid: int
    ExitCode: int
    OOMKilled: bool


class Named(TypedDict):
    Name: str


class DockerServer(TypedDict, total=False):
    Components: list[Named] | None


class DockerVersion(TypedDict, total=False):
    Server: DockerServer | None


class DockerInfo(TypedDict):
    ServerVersion: str
    DockerRootDir: NotRequired[str]
    Runtimes: NotRequired[dict[str, object] | None]
    SecurityOptions: NotRequired[list[str] | None]


class PodmanSecurity(TypedDict):
    rootless: bool


class PodmanIds(TypedDict):
    uidmap: list[object] | None


class OciRuntime(TypedDict):
    name: str


class PodmanHost(TypedDict):
    hostname: str
    serviceIsRemote: bool
    security: PodmanSecurity
    idMappings: PodmanIds
    ociRuntime: OciRuntime
    cgroupVersion: str
    cgroupManager: str
    cgroupControllers: list[str] | None


class PodmanStore(TypedDict):
    graphRoot: str


class PodmanVersion(TypedDict):
    Version: str


class PodmanInfo(TypedDict):
    host: PodmanHost
    store: PodmanStore
    version: PodmanVersion
