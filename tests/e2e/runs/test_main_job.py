"""Real training on two Docker hosts, with the commands as a user types them."""

import csv
import json

import pytest

from tests.harness import eventually


def test_the_main_job_step_by_step(on_lab):
    started = on_lab("start", "--install", "--profile", "torch", "--warmup", "2", "--profile-steps", "3")
    assert "nothing to install" in started.stderr
    assert [host["state"] for host in on_lab("status", "--json").json["hosts"]] == ["running", "running"]

    assert [host["rate_bps"] for host in on_lab("tc", "add", "10", "--json").json["hosts"]] == [10**10] * 2
    assert "rate 10Gbit" in on_lab.lab.run("node1", "tc class show dev eth0").stdout
    eventually(
        lambda: all((host["step"] or 0) > 8 for host in on_lab("status", "--json").json["hosts"]), 240, 1
    )
    on_lab("collect")
    for rank, host in enumerate(["node1", "node2"]):
        events = json.loads(on_lab.collected(host, f"rank{rank}.pt.trace.json"))["traceEvents"]
        assert len({e["name"] for e in events if e.get("name", "").startswith("ProfilerStep#")}) == 3
        reduces = [event for event in events if event.get("name") == "gloo:all_reduce"]
        assert len(reduces) >= 3
        assert all(event["args"]["Input Dims"] for event in reduces)

    on_lab("stop")
    on_lab("tc", "reset")
    status = on_lab("status", "--json").json
    assert [(host["state"], host["reason"]) for host in status["hosts"]] == [("exited", "stopped")] * 2
    assert status["conditions"] == []
    assert "htb" not in on_lab.lab.run("node1", "tc qdisc").stdout
    assert on_lab.hosts.containers("node1") == on_lab.hosts.containers("node2") == []


def test_a_limit_slows_training_to_the_wire_and_ends_with_the_run(on_lab):
    result = on_lab("run", "--bandwidth", "100mbit", "--steps", "6", "--warmup", "2", "--json").json

    gradient_bytes = int(on_lab.collected("node1", "rank0.log").split(" bytes of gradients")[0].split()[-1])
    assert result["step_ms"] > 1000 * 8 * gradient_bytes / 100e6
    assert result["sent_bytes_per_step"] == pytest.approx(gradient_bytes, rel=0.02)
    assert (result["valid"], result["steps"], result["transport"]) == (True, 6, "socket")
    assert result["samples_per_s"] == round(1000 * result["global_batch_size"] / result["mean_step_ms"], 2)
    assert "htb" not in on_lab.lab.run("node2", "tc qdisc").stdout
    with (on_lab.folder / "runs/results.csv").open() as table:
        (row,) = csv.DictReader(table)
    assert (row["run"], row["bandwidth_bps"], row["valid"]) == (result["run"], "100000000", "true")
    assert "100 Mbit/s" in on_lab("ls").stdout
