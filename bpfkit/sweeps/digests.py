"""Digests of hidden settings. They are made with the user's own key, so no reader can test a guess."""

import hmac
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

_ID_DIGITS = 8


def key_file() -> Path:
    """Name the key's file. It is outside the runs folder, which people share."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "bpfkit/sweep-key"


def seal(text: str) -> str:
    """Digest a text. The first digits tell which key was used."""
    key = _key_in(key_file())
    of_key, of_text = (hmac.digest(key, os.fsencode(part), "sha256").hex() for part in ("", f":{text}"))
    return of_key[:_ID_DIGITS] + of_text[:24]


def have_one_key(digests: list[str]) -> bool:
    return len({digest[:_ID_DIGITS] for digest in digests}) <= 1


@cache
def _key_in(file: Path) -> bytes:
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=file.parent) as draft, suppress(FileExistsError):
            print(os.urandom(32).hex(), file=draft, flush=True)
            os.fsync(draft.fileno())
            os.link(draft.name, file)  # unlike a rename, it never replaces the key of a sweep that came first
    return file.read_bytes().strip()
