"""Who is asking."""

import os
import pwd


def caller_uid() -> int:
    """Find the user who asked, also under sudo."""
    return int(os.environ.get("SUDO_UID", 0)) if os.geteuid() == 0 else os.geteuid()


def caller_name() -> str:
    return user_name(caller_uid())


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid{uid}"
