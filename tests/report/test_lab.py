"""Real jobs on two hosts, from `run` to the verdict."""

import json

import pytest

from tests.harness import bpfkit

TRAIN = ["python", "-m", "bpfkit.job.workloads.train"]
GRADIENT_BYTES = 8_572_968


def profile(lab, folder, *options):
    flags = ["--profile", "torch", "--warmup", 2, "--profile-steps", 8, "--steps", 14]
    printed = bpfkit("run", "-i", lab.inventory, *flags, "--", *TRAIN, *options, cwd=folder).stdout
    return printed, bpfkit("report", "--json", cwd=folder).json


def test_a_rank_slowed_on_purpose_is_named(lab, tmp_path):
    printed, report = profile(lab, tmp_path, "--slow-rank", 1, "--slow-ms", 400)
    assert "Rank 1 on node2 holds the others up" in printed
    assert report["stragglers"] == [1]
    assert report["arrivals"][1]["delay_ms"] == pytest.approx(400, rel=0.5)


def test_a_healthy_job_names_nobody_and_merges(lab, tmp_path):
    printed, report = profile(lab, tmp_path)
    assert "No rank holds the others up" in printed
    assert (report["stragglers"], report["notes"]) == ([], [])
    assert sum(row["size_bytes"] * row["calls"] for row in report["collectives"]) == 8 * GRADIENT_BYTES
    bpfkit("merge", "-o", "merged.json", cwd=tmp_path)
    events = json.loads((tmp_path / "merged.json").read_text())["traceEvents"]
    steps = [event["pid"] for event in events if event.get("name", "").startswith("ProfilerStep#")]
    assert (len(steps), len(set(steps))) == (16, 2)
