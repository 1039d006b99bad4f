"""The tokens that a whole job trains on in a step: declared, or withheld with the reason. Pure."""

from __future__ import annotations

import math
from collections import Counter

from bpfkit.common.format import numbered
from bpfkit.host.evidence import RunEvidence
from bpfkit.host.jobs.global_batch import GlobalBatch, doubt_of_adding_up, global_batch, uneven_steps

_AGREE_WITHIN = 0.02


def are_declared(evidence: RunEvidence) -> bool:
    is_in_a_loop = any(rank.account["has_tokens"] for rank in evidence.ranks)
    return bool(evidence.timed_ranks) and (is_in_a_loop or bool(evidence.job["tokens_per_sample"]))


def tokens_per_step(evidence: RunEvidence) -> float | str:
    """Give their mean over the measured steps, or why it is withheld."""
    batch, per_sample = global_batch(evidence), evidence.job["tokens_per_sample"]
    counted = _counted(evidence, batch)
    if not per_sample:
        return counted
    if isinstance(batch, str):
        return batch if isinstance(counted, str) else counted
    if isinstance(counted, str):
        return per_sample * batch.mean
    if not math.isclose(counted, per_sample * batch.mean, rel_tol=_AGREE_WITHIN):
        return (
            f"--tokens-per-sample says {per_sample}, but the job counted {counted / batch.mean:.4g} tokens "
            "in a sample; leave the flag out"
        )
    return counted


def _counted(evidence: RunEvidence, batch: GlobalBatch | str) -> float | str:
    """Add up what the ranks have told `bpfkit.steps`. A sample that several work on counts once."""
    ranks = evidence.ranks
    if uneven := uneven_steps(evidence):
        return uneven
    if silent := [rank.figures["rank"] for rank in ranks if not rank.account["tokens_per_step"]]:
        return f"some steps of {numbered('rank', silent)} have no tokens; give each loop its tokens="
    means = [rank.account["tokens_per_step"] or 0 for rank in ranks]
    sizes = [rank.figures["batch_size"] or 0 for rank in ranks]
    if isinstance(batch, str) or not all(sizes):
        if doubt := doubt_of_adding_up(evidence):
            return f"{doubt}; give bpfkit.steps() samples= too, and give --global-batch-size"
        return sum(means)
    sharers, rest = divmod(sum(sizes), batch.usual)
    if rest or any(count % sharers for count in Counter(means).values()):
        return "the ranks' tokens do not fit their shares of the global batch; give --tokens-per-sample"
    return sum(means) / sharers
