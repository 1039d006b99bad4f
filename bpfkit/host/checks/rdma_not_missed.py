"""The job did not fall back to sockets, as NCCL does without a word."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.host import rdma
from bpfkit.host.checks import Doubt, EachHostCheck
from bpfkit.host.checks._times import times_withheld
from bpfkit.host.evidence import Evidence


class RdmaNotMissed(EachHostCheck):
    claim = "the job did not fall back from RDMA to sockets"
    order = 35

    def applies(self, evidence: Evidence) -> bool:
        could_use_it = evidence.has_gpus and evidence.backend != "gloo"
        return could_use_it and evidence.host_count > 1 and evidence.data_path is not None

    def doubts(self, evidence: Evidence) -> Iterator[Doubt]:
        adapters = evidence.samples[0].get("rdma_offered")
        if adapters and evidence.data_path == "socket":
            if any(map(rdma.is_slingshot, adapters)):
                cure = "On Slingshot, NCCL needs the site's aws-ofi-nccl plugin, and see `bpfkit doctor`"
            else:
                cure = "`bpfkit doctor` tells whether the image lacks libibverbs"
            yield times_withheld(
                evidence,
                f"the job used TCP sockets, although RDMA is active ({', '.join(adapters)}) and no limit "
                f"asked for them. {cure}; if sockets are meant, give --env NCCL_NET=Socket",
            )
