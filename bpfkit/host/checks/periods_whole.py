"""The measured steps hold whole periods of the job's work and traffic, and no other work."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bpfkit.common.format import counted, format_milliseconds, format_size, numbered
from bpfkit.host.checks import STEP_TIME, TO_TARGET, Doubt, WholeRunCheck, warning, withheld
from bpfkit.host.evidence import Rank, RunEvidence
from bpfkit.host.jobs.periods import CHATTER_BYTES
from bpfkit.host.timeline.recovery import is_timed_by_kept_steps

if TYPE_CHECKING:
    from bpfkit.protocol.results import RareWork

_LEAST_SHARE_OF_THE_MODEL = 0.01
_MARK_THEM = "wrap the loop in bpfkit.steps()"
_NOTABLE_SHARE = 0.02
_STEPS_FOR_AN_UNSEEN_PERIOD = 1200  # two of DiLoCo's usual 500


class PeriodsWhole(WholeRunCheck):
    claim = "the measured steps hold whole periods of the job's work and traffic"
    order = 3

    def applies(self, evidence: RunEvidence) -> bool:
        return bool(evidence.timed_ranks)

    def doubts(self, evidence: RunEvidence) -> Iterator[Doubt]:
        ranks = evidence.timed_ranks
        if evidence.any_rank("has_graphed_steps") and not evidence.any_rank("marks_steps"):
            figures = STEP_TIME + (TO_TARGET if evidence.job["until"] else ())
            why = "the job's updates are inside a CUDA graph or a compiled one, where they are not seen"
            yield withheld(figures, f"{why}; {_MARK_THEM}")
        if silence := _lack_of_exchange(evidence):
            yield withheld(STEP_TIME, f"{silence} in the measured steps, {_way_to_an_exchange(evidence)}")
        if is_timed_by_kept_steps(evidence):  # that mean leaves nothing out
            return
        if any(rank.account["unsure_ms"] > _NOTABLE_SHARE * rank.measured_ms for rank in ranks):
            yield withheld(
                STEP_TIME,
                "the steps with validation also hold collectives, which may be its own or an exchange; "
                f"{_MARK_THEM}, and validate between two loops",
            )
        for rank in ranks:
            if rare_work := rank.account["rare_work"]:
                yield withheld(STEP_TIME, _describe(rare_work, rank))
                break
        yield from _other_work(max(ranks, key=lambda rank: rank.account["left_out_ms"]))


def _lack_of_exchange(evidence: RunEvidence) -> str | None:
    if not evidence.is_meant_to_exchange:
        return None
    if evidence.exchanged_nothing("collectives"):
        return "the ranks exchanged nothing"
    # A loss that is averaged in every step is a collective too. If the script ran to its end, it had no more.
    sent, ranks = evidence.most_sent_bytes, evidence.ranks
    model_bytes = max(rank.sharing["trained_bytes"] for rank in ranks)
    is_token = sent is not None and sent < min(CHATTER_BYTES, _LEAST_SHARE_OF_THE_MODEL * model_bytes)
    is_long_enough = evidence.has_run_to_its_end or ranks[0].figures["steps"] >= _STEPS_FOR_AN_UNSEEN_PERIOD
    if is_token and not is_long_enough:
        return f"no step sent over {format_size(sent or 0)}, for a model of {format_size(model_bytes)},"
    return None


def _way_to_an_exchange(evidence: RunEvidence) -> str:
    if evidence.any_rank("exchanges_between_loops"):
        return "but did so between two loops of bpfkit.steps(). Move that exchange into the loop"
    taken = evidence.ranks[0].figures["steps"]
    enough = _STEPS_FOR_AN_UNSEEN_PERIOD if taken < _STEPS_FOR_AN_UNSEEN_PERIOD else 5 * taken
    return (
        f"which may miss an exchange that comes seldom. Take enough steps for two, as with --steps {enough}"
    )


def _describe(work: RareWork, rank: Rank) -> str:
    steps = numbered("step", work["at"]) + (" and later" if work["count"] > len(work["at"]) else "")
    enough = rank.figures["steps"] - rank.figures["measured_steps"] + work["needs"]
    advice = f"Take more steps: --steps {enough} will do"
    if work["count"] == 1:
        advice += ", or enough for two of them. If it comes only once, raise --warmup past it"
    return f"{work['what']} came at {steps}, and the measured steps hold no whole period of that. {advice}"


def _other_work(rank: Rank) -> Iterator[Doubt]:
    """Say what the step time leaves out, or holds, besides training."""
    account, total_ms = rank.account, rank.measured_ms
    if account["left_out_ms"] > _NOTABLE_SHARE * total_ms:
        yield warning(
            f"the step time leaves out {format_milliseconds(account['left_out_ms'])} of validation or "
            f"checkpoints, in {counted(account['interruptions'], 'step')} with passes without gradients or "
            "a torch.save. To count those as training, mark the steps with bpfkit.steps()"
        )
    elif account["untrained_ms"] > _NOTABLE_SHARE * total_ms and rank.sharing["trained_bytes"]:
        yield warning(
            f"the step time holds passes without gradients or checkpoints, which took "
            f"{account['untrained_ms'] / total_ms:.0%} of it. If they are no part of training, run them "
            "between two loops of bpfkit.steps()"
        )
