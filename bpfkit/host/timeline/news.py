"""What a run's timeline means to someone who follows the run. Pure."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from bpfkit.host.timeline.story import Story

if TYPE_CHECKING:
    from bpfkit.protocol.timeline import Happening, RestartPolicy

_OF_LIVES = ("failed", "restarted", "resumed")


def news_of(story: Story, policy: RestartPolicy) -> list[str]:
    """Tell each happening in a line. What all hosts do together is told once, by this host's own line."""
    news = []
    for line in story.happenings:
        if text := _text_of(line, story, policy):
            when = "" if story.origin is None else f"at {line['time'] - story.origin:.1f} s: "
            news.append(when + text)
    return news


def excused_until(story: Story, policy: RestartPolicy) -> float:
    """Tell until when the job had a reason to take no steps. That is infinite while it still has."""
    ends = [act.stretch.stop for act in story.acts if act.cue["for_s"]]
    for host in {line["host"] for line in story.happenings}:
        lives = [line for line in story.happenings if line["host"] == host and line["kind"] in _OF_LIVES]
        if lives and policy != "never":  # a job's own restarts have no lines
            ends.append(lives[-1]["time"] if lives[-1]["kind"] == "resumed" else math.inf)
    return max(ends, default=-math.inf)


def _text_of(line: Happening, story: Story, policy: RestartPolicy) -> str | None:
    kind, host = line["kind"], line["host"]
    if kind == "missed":
        return f"{line['what']} did not happen on {host}: {line['why']}"
    if kind == "gave_up":
        return f"the job is given up: {line['why']}"
    if kind == "failed":
        return None if "cue" in line else f"{host} has failed: {line['why']}"
    if kind in ("restarted", "resumed"):
        if policy == "job" and host != story.host:
            return None
        who = "the job" if policy == "job" else host
        return f"{who} starts again" if kind == "restarted" else f"{who} is back"
    if kind == "origin":
        return None
    cue = story.cues[line["cue"]]
    if cue["host"] is None and host != story.host:
        return None
    if kind == "ended":
        return f"end of {cue['what']}" if cue["for_s"] else None
    return cue["what"] + (", which was down already" if line.get("seen", {}).get("processes") == 0 else "")
