"""Who is asking."""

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


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid{uid}"
