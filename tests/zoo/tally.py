"""A job's own account of its work: a line for each step of each rank."""

import argparse
import json
import re
import sys
import time

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=45, help="updates of the model")


class Tally:
    def __init__(self, rank):
        self.rank = rank
        self.steps = 0

    def step(self, samples):
        """End a step. Where ranks share a batch, only one of them counts its samples."""
        self.steps += 1
        line = {"rank": self.rank, "step": self.steps, "end": time.time(), "samples": samples}
        sys.stdout.write(f"tally {json.dumps(line)}\n")  # one write, as ranks may share a log
        sys.stdout.flush()


def read_tallies(log):
    return [json.loads(line) for line in re.findall(r"tally (\{.*?\})", log)]


def samples_per_s(tallies, after, through):
    """The work of some steps over their time. A step has ended when its last rank has ended it."""
    start, end = (max(line["end"] for line in tallies if line["step"] == step) for step in (after, through))
    return sum(line["samples"] for line in tallies if after < line["step"] <= through) / (end - start)
