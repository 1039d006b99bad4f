"""Code that a job reads where it lies."""

from typing import TypedDict


class Places(TypedDict):
    paths: list[str]  # of files and folders


class Stamp(TypedDict):
    digest: str
    modified_ns: int


class Stamps(TypedDict):
    files: dict[str, Stamp]  # by path
