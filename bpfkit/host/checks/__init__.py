"""The validity checks. Each other module here is one, and every run passes through all of them."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator

from bpfkit.common.registry import Registered, Registry
from bpfkit.host.evidence import Evidence


class Check(Registered):
    @abstractmethod
    def objections(self, evidence: Evidence) -> Iterator[str]:
        """Yield each reason why the run's figures cannot be trusted. Any one makes the run invalid."""


CHECKS: Registry[Check] = Registry(__name__)
