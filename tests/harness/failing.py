"""Jobs that fail on a clock of their own, and write the files of real ones. Each keeps the true account."""

import json
from collections import Counter
from pathlib import Path

from bpfkit.host.jobs.folders import RunFolder
from bpfkit.host.jobs.step_table import Steps
from bpfkit.host.timeline.cues import cues_of
from bpfkit.host.timeline.parsing import parse_event
from bpfkit.host.timeline.story import Story
from bpfkit.host.timeline.summary import summarise_timeline
from tests.harness.judging import host_result, rank_info, result_of

WARMUP = 2
# A real one, whose rank 0 alone saves. Its first life stands still after step 25, so a kill finds it there.
SAVING_JOB = """
    import os, time, bpfkit
    sums = [0]
    def save(folder):
        if os.environ["RANK"] == "0":
            (folder / "sum").write_text(str(sums[0]))
    def load(folder):
        sums[0] = int((folder / "sum").read_text())
    for number in bpfkit.steps(range(40), checkpoint=save, restore=load):
        time.sleep(600 if number == 25 and os.environ["BPFKIT_RESTARTS"] == "0" else 0.03)
        sums[0] += number
    print("the sum is", sums[0])
"""


class Script:
    """What befalls a job: its events, and the lines that its launchers write."""

    def __init__(self, origin):
        self.events = []
        self.lines = [{"kind": "origin", "host": "node0", "time": origin}]
        self.origin = origin

    def say(self, kind, host, time, **more):
        self.lines.append({"kind": kind, "host": host, "time": time, **more})

    def event(self, what, time, lasts_s=None, **seen):
        event = parse_event(f"{time - self.origin:.3f}s {what}")
        cue = {"cue": len(self.events), "due": time}
        self.events.append(event)
        self.say("began", event["host"] or "node0", time, **cue)
        if lasts_s:
            self.say("ended", event["host"], time + lasts_s, seen=seen, **cue)
        return cue["cue"]


class Worker:
    """One host's rank. `tells` is how it gives its step number: log, printed, hook or None."""

    def __init__(self, name, pace_s, tells="log", every=1, first_number=1):
        self.name, self.pace_s, self.tells, self.every = name, pace_s, tells, every
        self.now, self.number, self._shift = 1000.0, 0, first_number - 1
        self.steps, self.metrics, self.times_taken = [], [], Counter()
        self._born, self._in_life = self.now - 1, 0

    def step(self, extra_s=0.0):
        self.now += self.pace_s + extra_s
        self.number += 1
        self._in_life += 1
        self.times_taken[self.number] += 1
        count = self.number if self.tells == "hook" else len(self.steps) + 1
        phase = "warmup" if self._in_life <= WARMUP else "measured"
        line = {"step": count, "end": self.now, "ms": 1000 * (self.pace_s + extra_s), "phase": phase}
        if self._in_life == 1:
            line |= {"born": self._born, "is_own_count": self.tells == "hook"}
        self.steps.append(line | {"samples": 8, "basis": "declared"})
        own = self.number + self._shift
        if self.number % self.every == 0 and self.tells == "log":
            self.metrics.append(
                {"name": "loss", "value": 1.0, "step": own, "counted": count, "time": self.now}
            )
        elif self.number % self.every == 0 and self.tells == "printed":
            self.metrics.append({"name": "step", "value": float(own), "step": count, "time": self.now})

    def take(self, count, extra_s=0.0):
        for _ in range(count):
            self.step(extra_s)

    def start_again(self, born, ready, number):
        self._born, self.now, self.number, self._in_life = born, ready, number, 0

    @property
    def repeated(self):
        return sum(self.times_taken.values()) - len(self.times_taken)


def result_after(folder, script, workers, restart="job", group_size=None, fields=(), **job):
    """Have each host sum its files up, and the controller combine them."""
    hosts = []
    for worker in workers:
        run = RunFolder({"name": worker.name, "dir": str(folder)}, "r")
        run.make()
        Path(run.out).mkdir(exist_ok=True)
        for suffix, lines in (("steps", worker.steps), ("metrics", worker.metrics)):
            Path(run.out, f"rank0.{suffix}.jsonl").write_text(
                "".join(json.dumps(one) + "\n" for one in lines)
            )
        story = Story.of(worker.name, cues_of({"events": script.events}, []), script.lines)
        told = summarise_timeline(run, story, restart, Steps.of(worker.steps))
        hosts.append(host_result((rank_info(group_size), worker.steps), timeline=told, **dict(fields)))
    job = {"restart": restart, "events": script.events, "separate_groups": not group_size, **job}
    return result_of(*hosts, each_host={"ranks": [0]}, **job)
