"""What a night can bring: a killed controller, a lost link, a limit that somebody removes."""

import signal

import pytest

import bpfkit
from tests.harness import eventually

HOLD = "--env=HOLD=/tmp/hold"


def hold(project):
    project.lab.path("node1", "/tmp/hold").touch()


def release(project):
    project.lab.path("node1", "/tmp/hold").unlink()


def await_held_run(project):
    """Returns the output folder of the run that waits, once the sweep has confirmed it on both hosts."""

    def held():
        run = next((attempt["run"] for attempt in project.sweep.attempts()[-1:]), "none")
        first, second = (project.lab.path(n, f"/var/tmp/bpfkit-0/runs/{run}/{n}") for n in ("node1", "node2"))
        confirmed = all(any(folder.glob("*/confirmed")) for folder in (first, second))
        return confirmed and (first / "out/held").exists() and first / "out"

    return eventually(held)


def test_after_sigkill_each_point_is_there_once_and_the_hosts_are_clean(on_plain_lab):
    words = on_plain_lab.sweep.words("--bandwidth=200mbit,400mbit", HOLD)
    hold(on_plain_lab)
    with on_plain_lab.spawn(*words) as running:
        out = await_held_run(on_plain_lab)
        running.signal_group(signal.SIGKILL)
    (orphan,) = on_plain_lab.sweep.attempts()
    release(on_plain_lab)
    eventually((out / "exit.json").exists)

    # The second death comes in the middle of a start, with the limit set and not yet confirmed.
    hold(on_plain_lab)
    with on_plain_lab.spawn(*words) as running:
        eventually(lambda: len(on_plain_lab.sweep.attempts()) == 2, interval=0.02)
        eventually(
            lambda: "rate" in on_plain_lab.lab.run("node1", "tc qdisc; tc class show dev eth0").stdout, 60, 0
        )
        running.signal_group(signal.SIGKILL)
    release(on_plain_lab)
    done = on_plain_lab(*words)

    rows = on_plain_lab.sweep.rows()
    assert [(row["bandwidth_bps"], row["valid"]) for row in rows] == [
        ("200000000", "true"),
        ("400000000", "true"),
    ]
    assert orphan["run"] in [row["run"] for row in rows]
    assert "waiting" not in done.stderr
    on_plain_lab.sweep.assert_hosts_are_clean()


def test_a_point_whose_limit_is_removed_in_mid_run_is_invalid(on_plain_lab):
    hold(on_plain_lab)
    with on_plain_lab.spawn(*on_plain_lab.sweep.words("--bandwidth=200mbit", HOLD)) as running:
        out = await_held_run(on_plain_lab)
        on_plain_lab.lab.run("node1", "tc qdisc del dev eth0 root")
        eventually(lambda: '"drift": "' in (out / "samples.jsonl").read_text())
        release(on_plain_lab)
        done = running.finish()

    (row,) = on_plain_lab.sweep.rows()
    assert (done.returncode, row["valid"], row["tries"]) == (0, "false", "1")
    assert "node1: the tc limit was changed mid-run" in row["reason"]
    assert row["reason"] in done.stdout
    on_plain_lab.sweep.assert_hosts_are_clean()


def test_a_lost_link_is_waited_for_and_costs_no_point(on_plain_lab, monkeypatch):
    monkeypatch.chdir(on_plain_lab.folder)
    rule = "INPUT -p tcp --dport 22 -j REJECT --reject-with tcp-reset"
    log = on_plain_lab.write("nohup.out", "")  # among the code, and growing while that is sent

    def sweep(patience, heals):
        def meddle(line):
            with log.open("a") as file:
                print(line, file=file)
            if line.startswith("sweep s" if heals else "[1/2]"):
                on_plain_lab.lab.run("node2", f"iptables -I {rule}")
            elif heals and "waiting up to" in line:
                on_plain_lab.lab.run("node2", f"iptables -D {rule}")

        settings = {"inventory": on_plain_lab.lab.inventory, "name": "s", "retries": 0, "progress": meddle}
        return bpfkit.sweep("python job.py", args={"ms": [1, 2]}, patience=patience, **settings)

    with pytest.raises(bpfkit.BpfkitError, match="gave up on the hosts after 1s"):
        sweep("1s", heals=False)
    on_plain_lab.lab.run("node2", f"iptables -D {rule}")
    assert [row["valid"] for row in on_plain_lab.sweep.rows()] == ["true"]

    assert [row["valid"] for row in sweep("5m", heals=True).rows] == [True, True]
    assert "waiting up to 5m" in log.read_text()
    on_plain_lab.sweep.assert_hosts_are_clean()
