"""Asks the user for a password."""

import getpass
import os
import sys


def can_ask_for_password() -> bool:
    """A batch job's standard input is /dev/null, from which none can come."""
    return sys.stdin is not None and not os.path.samestat(os.fstat(0), os.stat(os.devnull))


def ask_for_password(prompt: str) -> str:
    """Ask on the terminal, or else read a line of standard input. It is empty if none came."""
    if sys.stdin.isatty():
        return getpass.getpass(prompt)
    print(prompt, file=sys.stderr, flush=True)
    return sys.stdin.readline().rstrip("\r\n")
