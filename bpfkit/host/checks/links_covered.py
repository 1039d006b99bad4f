"""A limit was on every link between the job's hosts. One that was set by hand may be for other hosts."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.common.format import first_few, plural
from bpfkit.host.checks import Doubt, EachHostCheck, failed
from bpfkit.host.evidence import Evidence


class LinksCovered(EachHostCheck):
    claim = "the limit was on every link between the job's hosts"

    def applies(self, evidence: Evidence) -> bool:
        return any(kind.scope == "link" for kind, _ in evidence.conditions())

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        for kind, readings in evidence.conditions():
            if free := readings[0].get("free_links"):
                links = f"{plural(len(free), 'link')} to {first_few(free, 4)}"
                yield failed(
                    f"{kind.title(None)} does not cover the {links}. Set it for all of the job's hosts"
                )
