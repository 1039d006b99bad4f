"""Reads a file that a person saved, on any system."""

import codecs
from pathlib import Path

from bpfkit.common.spelling import closest
from bpfkit.errors import InputError

MAX_BYTES = 1 << 20
NO_BREAK_SPACE = "this has a no-break space, as text copied from a web page does. Type a plain space"

# UTF-32's marks come first, because one of them starts with UTF-16's.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    """Read a file's text, with no byte-order mark and with "\\n" ending its lines."""
    data = _read_bytes(path, max_bytes)
    encoding = _encoding(data)
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{shown(path)}:{line}: this is not UTF-8 text. Save the file as UTF-8") from None
    if "\0" in text:
        raise InputError(f"{shown(path)}: this is not a text file")
    text = text.lstrip("\ufeff").removesuffix("\x1a")  # old Windows tools end a file with Ctrl-Z
    return text.replace("\r\n", "\n").replace("\r", "\n")


def shown(path: Path) -> str:
    """Word a path for a message: relative where it lies under the current folder."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def no_such_file(path: Path, kind: str = "file") -> str:
    try:
        likely = closest(path.name, (entry.name for entry in path.parent.iterdir()))
    except OSError:
        likely = None
    hint = f". Did you mean {shown(path.parent / likely)}?" if likely and likely != path.name else ""
    return f"{shown(path)}: no such {kind}{hint}"


def _read_bytes(path: Path, max_bytes: int) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except FileNotFoundError:
        raise InputError(no_such_file(path)) from None
    except OSError as error:
        raise InputError(f"{shown(path)}: cannot read it: {error.strerror}") from None
    if len(data) > max_bytes:
        raise InputError(f"{shown(path)}: the file is over the limit of {max_bytes / (1 << 20):g} MiB")
    return data


def _encoding(data: bytes) -> str:
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if len(data) >= 4 and data[1] == data[3] == 0 and data[0]:
        return "utf-16-le"
    if len(data) >= 4 and data[0] == data[2] == 0 and data[1]:
        return "utf-16-be"
    return "utf-8"
