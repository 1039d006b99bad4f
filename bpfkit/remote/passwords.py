"""Asks the user for a password."""

import getpass
import sys


def ask_for_password(prompt: str) -> str:
    """Ask on the terminal, or else read a line of standard input. It is empty if none came."""
    if sys.stdin.isatty():
        return getpass.getpass(prompt)
    print(prompt, file=sys.stderr, flush=True)
    return sys.stdin.readline().rstrip("\r\n")
