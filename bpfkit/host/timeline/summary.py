"""What one host tells the controller of a run's events and restarts."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from bpfkit.common.files import read_json_lines
from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.metrics import read_metric_lines
from bpfkit.host.jobs.step_table import Steps
from bpfkit.host.timeline.account import Accountant
from bpfkit.host.timeline.numbering import Mark, lives_of, marks_of
from bpfkit.host.timeline.proof import verdicts
from bpfkit.host.timeline.story import Story, Stretch

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import HostTimeline, RestartPolicy


def summarise_timeline(
    folder: RunFolder, story: Story, policy: RestartPolicy, first_ranks_steps: Steps
) -> HostTimeline | None:
    """A run that had no timeline, and was never restarted, has nothing to tell."""
    if not story.cues and policy == "never" and len(lives_of(first_ranks_steps)) < 2:
        return None
    steps, marks = _numbered_steps(folder, first_ranks_steps)
    accountant = Accountant(steps, marks, story, policy) if steps else None
    origin = accountant.origin if accountant else story.origin
    own_restarts = list(accountant.own_restarts()) if accountant else []
    return {
        "origin": origin,
        "verdicts": list(verdicts(story, accountant.stall_s if accountant else lambda _: None)),
        "restarted": [line["time"] for line in story.lines("restarted", story.host)],
        "restarted_itself": [stretch.stop for stretch in own_restarts],
        "unasked": list(_unasked_faults(story, accountant, own_restarts)),
        "gave_up": next((line["why"] for line in story.lines("gave_up")), None),
        "account": accountant.account() if accountant else None,
    }


def _numbered_steps(folder: RunFolder, first_ranks_steps: Steps) -> tuple[Steps, list[Mark]]:
    """Choose the rank that stands for the host: the lowest that tells its step numbers, or else the first."""
    for index, (rank, path) in enumerate(folder.numbered("rank", ".steps.jsonl").items()):
        steps = Steps.of(read_json_lines(path)) if index else first_ranks_steps
        if marks := marks_of(steps, read_metric_lines(f"{folder.out}/rank{rank}.metrics.jsonl")):
            return steps, marks
    return first_ranks_steps, []


def _unasked_faults(
    story: Story, accountant: Accountant | None, own_restarts: list[Stretch]
) -> Iterator[str]:
    """A failure is the experiment's if a kill caused it, or waiting for a host that was struck."""

    def is_excused(stuck: Stretch) -> bool:
        return any(fault.overlaps(*stuck) for fault in story.faults)

    for line in story.lines("failed", story.host):
        stuck = accountant.stuck_until(line["time"]) if accountant else Stretch(line["time"], line["time"])
        if "cue" not in line and not is_excused(stuck):
            when = f"after {line['time'] - story.origin:.1f} s" if story.origin else "before the first step"
            yield f"{line.get('why', 'the job failed')} {when}, and no event had caused that"
    if not all(map(is_excused, own_restarts)):
        yield "the job restarted itself, as under torchrun --max-restarts, and no event had caused that"
