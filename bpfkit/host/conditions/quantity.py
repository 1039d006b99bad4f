"""What users ask of a run, such as a bandwidth. Flags, keys, columns and sweep axes are made from this."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from bpfkit.common.units import Unit

_WORDS_FOR_NONE = ("unlimited", "default")


class Quantity(NamedTuple):
    key: str  # in bpfkit.yml; with dashes, it is the flag
    field: str  # in run.json and results.csv, with the unit at its end
    title: str  # in tables, figures and sentences
    unit: Unit
    metavar: str
    help: str
    axis_help: str
    example: str  # a value for the bpfkit.yml that `init` writes
    unset: str = "default"  # what a run without it is called
    per_host: bool = False  # whether hosts can be given different values
    is_of_links: bool = False  # whether it needs two hosts or more, and applies only between sites
    is_added: bool = False  # whether more of it is harsher, so that none of it is zero
    is_predictable: bool = False  # whether `predict` takes it

    @property
    def flag(self) -> str:
        return "--" + self.key.replace("_", "-")

    @property
    def by_host_field(self) -> str:
        return f"{self.key}_by_host"

    @property
    def by_pair_field(self) -> str:
        return f"{self.key}_by_pair"

    def tightest(self, values: Iterable[float]) -> float:
        return max(values) if self.is_added else min(values)

    def amount(self, value: float | None) -> str:
        return self.unit.format(value) if value else self.unset

    def parse(self, text: str) -> float | None:
        """Read a typed value. None and zero leave the hosts as they are."""
        if self.is_added and text.strip().lower() in ("none", *_WORDS_FOR_NONE):
            return 0
        return None if text.strip().lower() in _WORDS_FOR_NONE else self.unit.parse(text)
