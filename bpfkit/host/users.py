"""Who is asking."""

from __future__ import annotations

import os
import pwd

_FIRST_PERSON, _NOBODY = 1000, 65534


def caller_uid() -> int:
    """Find the user who asked, also under sudo."""
    return int(os.environ.get("SUDO_UID", 0)) if os.geteuid() == 0 else os.geteuid()


def caller_name() -> str:
    return user_name(caller_uid())


def is_a_person(uid: int) -> bool:
    """Tell a login from the accounts of services, by the numbers that Linux distributions give them."""
    return uid >= _FIRST_PERSON and uid != _NOBODY


def owner_name(uid: int | None) -> str:
    """Name a process's owner. From inside a user namespace, all other users look like nobody."""
    return "an unknown user" if uid is None or uid == _NOBODY else user_name(uid)


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid{uid}"
