"""Tells whether two runs got the same remark, though each has its own hosts and numbers in it."""

import re

_HOSTS = re.compile(r"^[^\s,:]+(, [^\s,:]+)*: ")
_NUMBER = re.compile(r"\d[\d.,]*( ?([kMGT]?bit/s|[KMGT]?i?B|[mu]?s)\b)?")


def gist_of(text: str) -> str:
    parts = (_NUMBER.sub("#", _HOSTS.sub("", part)) for part in text.split("; "))
    return "; ".join(dict.fromkeys(parts))
