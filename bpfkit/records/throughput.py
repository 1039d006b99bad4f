"""The samples that a whole job trains on in a step, or why that cannot be known. Pure.

Ranks that split a model between them see the same batch, so their counts cannot simply be added up.
"""

from collections.abc import Sequence
from typing import NamedTuple

from bpfkit.host.evidence import RunEvidence
from bpfkit.protocol.results import RankSharing, RankSteps

_GIVE_IT = "give --global-batch-size"
_ALONE: RankSharing = {
    "has_optimizer": False,
    "replicas": None,
    "mesh_size": None,
    "sharded_over": 1,
    "stage": None,
    "has_sent": False,
    "first_batch": None,
}


class GlobalBatch(NamedTuple):
    usual: int | None = None
    mean: float | None = None  # over the measured steps
    withheld: str | None = None  # why there is no mean


class _Rank(NamedTuple):
    steps: RankSteps
    sharing: RankSharing


def global_batch(evidence: RunEvidence) -> GlobalBatch:
    if given := evidence.job["global_batch_size"]:
        return GlobalBatch(given, given)
    ranks = [
        _Rank(steps, result["infos"][str(steps["rank"])].get("sharing", _ALONE))
        for result in evidence.results.values()
        for steps in result["ranks"]
    ]
    if not ranks:
        return GlobalBatch()
    silent = max(info.get("group_size") or 0 for info in evidence.infos) - len(ranks)
    if silent > 0:
        return GlobalBatch(withheld=f"{silent} of the job's ranks recorded no step; {_GIVE_IT}")
    is_pipeline = any(rank.sharing["stage"] is not None for rank in ranks)
    fed = [rank for rank in ranks if rank.sharing["stage"] == 0] if is_pipeline else ranks
    copies = _copies_of_a_batch([rank.sharing for rank in fed], is_pipeline)
    if isinstance(copies, str):
        return GlobalBatch(withheld=f"{copies}; {_GIVE_IT}")
    sizes = [rank.steps["batch_size"] or 0 for rank in fed]
    if not all(sizes):
        return GlobalBatch(withheld="bpfkit saw no batch that it could count; give --batch-size")
    means = [rank.steps.get("samples_per_step") or 0 for rank in fed]
    if not all(means):
        lacking = "not every measured step has a count of its samples; give --batch-size"
        return GlobalBatch(sum(sizes) // copies, withheld=lacking)
    return GlobalBatch(sum(sizes) // copies, sum(means) / copies)


def _copies_of_a_batch(fed: Sequence[RankSharing], is_pipeline: bool) -> int | str:
    """Find how many of the ranks that take in batches take each one, or say why that is in doubt."""
    if not fed:
        return "the pipeline's first stage recorded no step"
    if len(fed) == 1 or all(rank["replicas"] == len(fed) for rank in fed):
        return 1
    digests = [rank["first_batch"] for rank in fed if rank["first_batch"]]
    distinct = len(set(digests))
    spreads = {(rank["mesh_size"] or 1) // rank["sharded_over"] or 1 for rank in fed}
    if spreads != {1}:
        copies = max(spreads)
        if len(spreads) > 1 or len(fed) % copies or distinct > len(fed) // copies:
            return "the ranks split the model's tensors, but did not begin with the same batch"
        return copies
    if not is_pipeline and any(rank["has_sent"] for rank in fed):
        return "the ranks send tensors to each other, as the stages of a pipeline with one batch do"
    if distinct < len(digests):
        return "some ranks began with the same batch, so they may share their batches"
    if not digests and any(rank["replicas"] for rank in fed):
        return "the data-parallel groups hold only some of the ranks"
    return 1
