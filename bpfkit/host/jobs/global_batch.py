"""The samples that a whole job trains on in a step: declared, confirmed, or withheld with the reason. Pure.

A sample that several ranks work on counts once.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from bpfkit.common.format import numbered
from bpfkit.host.evidence import Rank, RunEvidence
from bpfkit.host.timeline.recovery import is_timed_by_kept_steps, progress_of, restarts_s

_LEAST_UNEVEN = 0.02  # beyond the step or two by which ranks differ when a job is stopped
_GIVE_GLOBAL = "give --global-batch-size"
_MARK_THE_LOOP = "wrap the loop in bpfkit.steps(batches, samples=...)"


class GlobalBatch(NamedTuple):
    usual: int
    mean: float  # over the measured steps


def global_batch(evidence: RunEvidence) -> GlobalBatch | str:
    """Give the batch, or why it is withheld."""
    ranks, per_rank, whole = evidence.ranks, evidence.job["batch_size"], evidence.job["global_batch_size"]
    if uneven := uneven_steps(evidence):
        return uneven
    uncounted = [rank for rank in ranks if rank.account["basis"] is None]
    if not all(rank.account["are_alike"] for rank in uncounted):
        return f"the steps differ in their passes or their batches, so no one size fits; {_MARK_THE_LOOP}"
    confirmed = _confirmed(evidence)
    if whole:
        if isinstance(confirmed, GlobalBatch) and confirmed.usual != whole:
            return _contradiction("--global-batch-size", whole, confirmed.usual)
        counted = None if uncounted else _sum_of(ranks)  # which tells how short the last batches were
        return GlobalBatch(whole, whole * counted.mean / counted.usual if counted else whole)
    for rank in ranks:
        if per_rank and rank.account["basis"] and rank.figures["batch_size"] != per_rank:
            return _contradiction("--batch-size", per_rank, rank.figures["batch_size"])
    is_declared = per_rank or all(rank.account["basis"] == "declared" for rank in ranks)
    if isinstance(confirmed, GlobalBatch) or not is_declared:
        return confirmed
    if doubt := doubt_of_adding_up(evidence):
        return f"{doubt}; {_GIVE_GLOBAL}"
    if per_rank and uncounted:
        return GlobalBatch(per_rank * len(ranks), per_rank * len(ranks))
    return _sum_of(ranks)


def uneven_steps(evidence: RunEvidence) -> str | None:
    counts = [rank.figures["steps"] for rank in evidence.ranks]
    usual = 2 + len(restarts_s(evidence)) + _LEAST_UNEVEN * max(counts)
    if max(counts) - min(counts) <= usual or _some_ran_on(evidence) or _each_host_counts(evidence):
        return None
    advice = "have each host tell its step number" if restarts_s(evidence) else f"give --steps {min(counts)}"
    return f"the ranks took from {min(counts)} to {max(counts)} steps; {advice}"


def _each_host_counts(evidence: RunEvidence) -> bool:
    """Tell whether the mean step already holds the steps that a replica missed, which are all of one size."""
    if not is_timed_by_kept_steps(evidence) or isinstance(progress := progress_of(evidence), str):
        return False
    sizes = {rank.figures["batch_size"] for rank in evidence.ranks}
    return progress.accounts.keys() == evidence.with_ranks.keys() and len(sizes) == 1


def doubt_of_adding_up(evidence: RunEvidence) -> str | None:
    return _silence(evidence) or _sign_of_sharing(evidence)


def _some_ran_on(evidence: RunEvidence) -> bool:
    """Tell whether ranks that kept one pace were merely stopped one after the other, at the target."""
    paces = [rank.figures.get("mean_step_ms") or 0 for rank in evidence.ranks]
    has_reached = any(result["reached"] for result in evidence.results.values())
    return has_reached and 0 < max(paces) <= (1 + 2 * _LEAST_UNEVEN) * min(paces)


def _confirmed(evidence: RunEvidence) -> GlobalBatch | str:
    """Add up the ranks whose sampler and model agree, where it is clear which of them have the same batch."""
    ranks = evidence.ranks
    if silence := _silence(evidence):
        return f"{silence}; {_GIVE_GLOBAL}"
    if unconfirmed := [rank for rank in ranks if rank.account["basis"] != "confirmed"]:
        advice = f"{_advice(evidence)}. If the steps differ in size, {_MARK_THE_LOOP}"
        return f"{_why_unconfirmed(unconfirmed)}; {advice}"
    by_batch: dict[object, list[Rank]] = {}
    for rank in ranks:
        by_batch.setdefault((rank.sharing["indices"], rank.sharing["batch"]), []).append(rank)
    if evidence.job["separate_groups"] or (len(by_batch) == len(ranks) and _have_own_samples(ranks)):
        return _sum_of(ranks)
    leaders = [group[0] for group in by_batch.values()]
    are_dealt_evenly = len({len(group) for group in by_batch.values()}) == 1
    if all(map(_splits_the_model, ranks)) and are_dealt_evenly and _differ(leaders, "indices"):
        return _sum_of(leaders)
    return f"some ranks began with the same samples, or with parts of them; {_GIVE_GLOBAL}"


def _have_own_samples(ranks: Sequence[Rank]) -> bool:
    # The same indices are other samples if each replica has its own data set. Only whole items can show that.
    are_whole = all(
        rank.sharing["is_replica"] and not rank.sharing["has_own_collator"] and not _splits_the_model(rank)
        for rank in ranks
    )
    return _differ(ranks, "inputs") and (_differ(ranks, "indices") or are_whole)


def _silence(evidence: RunEvidence) -> str | None:
    expected = max([len(evidence.with_ranks), *evidence.group_sizes])
    silent = expected - len(evidence.ranks)
    return f"{silent} of the job's ranks recorded no step" if silent > 0 else None


def _sign_of_sharing(evidence: RunEvidence) -> str | None:
    """Find what speaks against adding up the samples that each rank has declared."""
    ranks = evidence.ranks
    if len(ranks) == 1 or evidence.job["separate_groups"]:
        return None
    if any(map(_splits_the_model, ranks)):
        return "the ranks split the model, or send tensors to each other, so they may work on one batch"
    # Replicas that are given the very same input, as in a benchmark, each do all of its work.
    beginnings = {(rank.sharing["batch"], rank.sharing["inputs"]) for rank in ranks}
    are_copies = len(beginnings) == 1 and ranks[0].sharing["is_replica"]
    if are_copies or (_differ(ranks, "batch") and _differ(ranks, "inputs")):
        return None
    return "some ranks began with the same batch"


def _why_unconfirmed(ranks: Sequence[Rank]) -> str:
    who = numbered("rank", [rank.figures["rank"] for rank in ranks])
    if any(rank.account["has_drawn"] for rank in ranks):
        return f"on {who}, the samples that the DataLoader gave out are not the rows that entered the model"
    return f"{who} trained on no DataLoader's batches, and a tensor's shape alone does not tell its samples"


def _advice(evidence: RunEvidence) -> str:
    if len(evidence.ranks) == 1:
        return "give --batch-size"
    if _sign_of_sharing(evidence) or not all(rank.sharing["is_replica"] for rank in evidence.ranks):
        return _GIVE_GLOBAL
    return f"give --batch-size if each rank has samples of its own, and else {_GIVE_GLOBAL}"


def _contradiction(flag: str, given: int, seen: int | None) -> str:
    return f"{flag} says {given}, but the job counted {seen} samples in a step; leave the flag out"


def _splits_the_model(rank: Rank) -> bool:
    return rank.sharing["splits_tensors"] or rank.sharing["has_sent"]


def _differ(ranks: Sequence[Rank], part: Literal["indices", "batch", "inputs"]) -> bool:
    digests = [digest for rank in ranks if (digest := rank.sharing[part]) is not None]
    return len(set(digests)) == len(digests)


def _sum_of(ranks: Sequence[Rank]) -> GlobalBatch:
    sizes = [rank.figures["batch_size"] or 0 for rank in ranks]
    means = [rank.figures.get("samples_per_step") or size for rank, size in zip(ranks, sizes)]
    return GlobalBatch(sum(sizes), sum(means))
