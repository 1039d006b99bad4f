"""The ranks were one job, and not several that each trained alone."""

from __future__ import annotations

from collections.abc import Iterator

from bpfkit.common.format import counted
from bpfkit.host.checks import Doubt, WholeRunCheck, failed, unchecked
from bpfkit.host.evidence import RunEvidence

_IF_MEANT = "If that is meant, give --separate-groups"


class RanksJoined(WholeRunCheck):
    claim = "all ranks joined one group"
    order = 1

    def applies(self, evidence: RunEvidence) -> bool:
        return len(evidence.with_ranks) > 1 or len(evidence.infos) > 1

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        infos = evidence.infos
        # A launcher's own options may change the ranks of a host, but every host has at least one.
        fewest_ranks = sum(len(result["infos"]) or 1 for result in evidence.with_ranks.values())
        sizes = evidence.group_sizes
        is_training = any(info["sharing"].get("trained_bytes") for info in infos if "sharing" in info)
        if evidence.job["separate_groups"]:
            yield unchecked("--separate-groups was given")
        elif sizes and min(sizes) < fewest_ranks:
            yield failed(
                f"the ranks were not one job: one joined a group of only {counted(min(sizes), 'rank')}. "
                "If a script of yours starts torchrun, use --launch per-host, and leave out --standalone. "
                f"In JAX, call bpfkit.init_jax(). {_IF_MEANT}"
            )
        elif len(sizes) < len(infos) and is_training:
            yield failed(
                f"the ranks were not one job: {len(infos) - len(sizes)} of {len(infos)} joined no process "
                "group, and trained alone. Call torch.distributed.init_process_group(), or give Lightning's "
                f"Trainer strategy='ddp', num_nodes and devices. {_IF_MEANT}"
            )
        elif (
            evidence.is_meant_to_exchange
            and evidence.has_run_to_its_end
            and not evidence.any_rank("exchanges_between_loops")
            and evidence.exchanged_nothing("collectives_in_all")
        ):
            yield failed(
                "the ranks were not one job: they joined a group, but exchanged nothing in any step. "
                f"Wrap the model in DistributedDataParallel, or average it now and then. {_IF_MEANT}"
            )
        elif not infos or len(sizes) < len(infos):
            yield unchecked("the ranks joined no group of torch, its RPC, JAX, Horovod, BytePS or mpi4py")
