"""Real jobs on two hosts, from `run` to the verdict."""

import json
import shutil
from pathlib import Path

import pytest

from tests.harness import bpfkit

TRAIN = ["python", "-m", "bpfkit.job.workloads.train"]
GRADIENT_BYTES = 8_572_968


def profile(lab, folder, *options):
    flags = ["--profile", "torch", "--warmup", 2, "--profile-steps", 8, "--steps", 14]
    printed = bpfkit("run", "-i", lab.inventory, *flags, "--", *TRAIN, *options, cwd=folder).stdout
    return printed, bpfkit("report", "--json", cwd=folder).json


def profile_script(lab, folder, name, *options):
    shutil.copy(Path(__file__).with_name(name), folder)
    flags = ["--profile", "torch", "--warmup", 2, "--profile-steps", 5, "--steps", 10, *options]
    bpfkit("run", "-i", lab.inventory, *flags, "--", "python", name, cwd=folder)
    return bpfkit("report", "--json", cwd=folder).json


def test_the_slow_stage_of_a_pipeline_is_named_and_the_network_is_not(lab, tmp_path):
    report = profile_script(lab, tmp_path, "slow_stage.py")
    verdict = " ".join(report["verdict"])
    assert "Stage 1 (rank 1 on node2) holds the pipeline up" in verdict
    assert "Communication" not in verdict
    assert report["stalls"][0]["waiting_ms"] == pytest.approx(200, rel=0.5)
    assert {(row["op"], row["size_bytes"], row["calls"]) for row in report["collectives"]} == {
        ("send", 256 << 10, 20), ("recv", 256 << 10, 20)
    }  # fmt: skip


def test_a_pipeline_under_a_tight_limit_is_held_back_by_the_network(lab, tmp_path):
    report = profile_script(lab, tmp_path, "slow_stage.py", "--bandwidth", "20mbit")
    assert "Communication holds it back: the stages wait for the network" in " ".join(report["verdict"])
    assert report["link_bps"] == pytest.approx(20e6, rel=0.35)


def test_waiting_for_a_late_peer_is_no_operators_time_and_no_transfer(lab, tmp_path):
    report = profile_script(lab, tmp_path, "late_peer.py")
    assert {(row["op"], row["size_bytes"], row["calls"]) for row in report["collectives"]} == {
        ("all_gather", 40_000, 20),
        ("reduce_scatter", 40_000, 10),
        ("all_reduce", 4000, 5),
        ("all_to_all", 8000, 5),
    }
    assert report["stalls"][0]["waiting_ms"] == pytest.approx(200, rel=0.5)
    assert max(row["self_us"] for row in report["operators"]) < 250_000  # Each of the two waits adds 500 ms.
    assert "Communication" not in " ".join(report["verdict"])


def test_a_rank_slowed_on_purpose_is_named(lab, tmp_path):
    printed, report = profile(lab, tmp_path, "--slow-rank", 1, "--slow-ms", 400)
    assert "Rank 1 on node2 holds the others up" in printed
    assert report["stragglers"] == [1]
    assert report["arrivals"][1]["delay_ms"] == pytest.approx(400, rel=0.5)


def test_a_healthy_job_names_nobody_and_merges(lab, tmp_path):
    printed, report = profile(lab, tmp_path)
    assert "No rank holds the others up" in printed or "tell a straggler from chance" in " ".join(
        printed.split()
    )
    assert (report["stragglers"], report["notes"]) == ([], [])
    assert sum(row["size_bytes"] * row["calls"] for row in report["collectives"]) == 8 * GRADIENT_BYTES
    bpfkit("merge", "-o", "merged.json", cwd=tmp_path)
    events = json.loads((tmp_path / "merged.json").read_text())["traceEvents"]
    steps = [event["pid"] for event in events if event.get("name", "").startswith("ProfilerStep#")]
    assert (len(steps), len(set(steps))) == (16, 2)
