"""The forms of an image's name: a name in a registry, a path, an archive, or an address with a scheme."""

from __future__ import annotations

import os
import re

_ARCHIVE = re.compile(r"(docker-archive:|oci-archive:)(.+)")
_ADDRESS = re.compile(r"\w+://|docker-daemon:")


def has_scheme(image: str) -> bool:
    return bool(_ADDRESS.match(image) or _ARCHIVE.match(image))


def is_path(image: str) -> bool:
    """Tell whether it names a file or a folder. No name in a registry begins or ends like this."""
    return not has_scheme(image) and (image.startswith(("/", ".", "~")) or image.endswith((".sif", "/")))


def split_archive(image: str) -> tuple[str, str] | None:
    """Split a name such as docker-archive:torch.tar into its scheme, with the colon, and its path."""
    found = _ARCHIVE.match(image)
    return (found[1], found[2]) if found else None


def is_for_apptainer(image: str | None) -> bool:
    return bool(image and (is_path(image) or has_scheme(image)))


def from_folder(image: str, folder: str) -> str:
    """Make the path in a name absolute. A ~ stays, since it means each host's own home."""
    scheme, path = split_archive(image) or ("", image)
    if path.startswith("~") or not (scheme or is_path(image)):
        return image
    return scheme + os.path.abspath(os.path.join(folder, path))
