"""Files on their way to a host, and on their way back."""

from typing import Literal, NotRequired, TypedDict

Compression = Literal["zstd", "gzip"]
ListedFile = tuple[str, int, int]  # name, size, and modification time in ns


class ManifestEntry(TypedDict, total=False):
    """A file, with its `digest` and whether it is `executable`; or a `link`."""

    digest: str
    executable: bool
    link: str


Manifest = dict[str, ManifestEntry]  # by path


class CheckpointEntry(TypedDict):
    """A file with its `digest`, a `link`, or else a folder."""

    mode: int
    mtime_ns: int
    digest: NotRequired[str]
    link: NotRequired[str]


CheckpointListing = dict[str, CheckpointEntry]  # by path


class Digests(TypedDict):
    digests: list[str]


class BlobPiece(TypedDict):
    digest: str
    name: str
    offset: int
    last: bool
    data: str  # compressed, in base64


class BlobPieces(TypedDict):
    pieces: list[BlobPiece]


class FolderRequest(TypedDict):
    run: str
    checkpoint: NotRequired[bool]  # the checkpoint's new files, in place of the run's output


class FileListing(TypedDict):
    present: bool
    folder: str
    may_change: bool  # whether the job still runs
    files: list[ListedFile]
    skipped: list[str]
    unreadable: list[str]
    written_beside_the_code: list[str]
    compression: Compression


class SendRequest(FolderRequest):
    files: list[str]
    compression: Compression


class Spooled(TypedDict):
    path: str


class Fetched(TypedDict):
    files: int
    bytes: int
