"""The parts of Docker's own answers that bpfkit reads."""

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
