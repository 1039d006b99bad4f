"""The controller is interrupted, killed or cut off, and the hosts end up clean."""

import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from bpfkit.config.job import Job
from bpfkit.errors import BpfkitError
from bpfkit.host.conditions.changes import apply_conditions
from bpfkit.runs.conditions import Manner, reset_conditions
from tests.harness import GBIT, STANDINS, Workspace, eventually, spawn

GRACE_S = 10
# A confirmed job outlives its controller by design, so this one then ends. Unconfirmed, it never would.
JOB = ["sh", "-c", "until [ -e $BPFKIT_OUT/../control/confirmed ]; do sleep 0.1; done; sleep 1"]


def has_file(pattern, host="node1"):
    return lambda site: any(site.lab.path(host, "/var/tmp").glob(f"bpfkit-0/runs/*/*/{pattern}"))


def is_recorded(site):
    return any(site.folder.glob("runs/*/run.json"))


# Each is what to wait for, how long to wait after it, and whether the job is in containers.
MOMENTS = {
    "limit on one host": (lambda site: site.hosts.ledger(), 0, False),
    "limit on both hosts": (lambda site: site.hosts.ledger() and site.hosts.ledger("node2"), 0.05, False),
    "container starting": (has_file("control/hosts"), 0, True),
    "container confirmed": (has_file("control/confirmed"), 0, True),
    "job laid out": (has_file("control/launch.json"), 0, False),
    "job started": (has_file("started.json", "node2"), 0, False),
    "limit confirmed": (lambda site: any(entry["confirmed"] for entry in site.hosts.ledger()), 0, False),
    "Ansible loading": (is_recorded, 0.3, False),
    "Ansible playing": (is_recorded, 0.8, False),
    "run recorded": (is_recorded, 0, False),
    "job running": (has_file("control/confirmed", "node2"), 0.3, False),
    "job ended": (has_file("out/exit.json"), 0, False),
}


def leftovers(site):
    containers = "docker ps --all --quiet;" if site.lab.options.docker else ""
    found = "".join(site.hosts.everywhere(f"{containers} tc qdisc show | grep htb; true"))
    return found or any(
        site.hosts.ledger(name) or site.hosts.processes("pytho[n]|confirme[d]", name)
        for name in site.hosts.names
    )


def test_sigkill_at_a_dozen_moments_of_a_run(make_lab, tmp_path):
    def kill_at(moment):
        has_come, delay_s, docker = MOMENTS[moment]
        (tmp_path / moment).mkdir()
        site = Workspace(tmp_path / moment, make_lab(docker=docker, bin=STANDINS))
        inventory = site.folder / "inventory.yml"
        inventory.write_text(
            site.inventory.read_text().replace("vars:", f"vars:\n    bpfkit_grace_s: {GRACE_S}")
        )
        with spawn("run", "-i", inventory, "--bandwidth", 1, "--", *JOB, cwd=site.folder) as run:
            eventually(lambda: has_come(site) or run.poll() is not None, 120, 0.005)
            time.sleep(delay_s)
            run.kill()  # it alone, so that what it started lives on
        return site, run.returncode

    with ThreadPoolExecutor(2) as pool:
        sites, codes = zip(*pool.map(kill_at, MOMENTS), strict=True)
    assert codes.count(-signal.SIGKILL) >= 9  # on a busy machine, a start may lapse before its moment
    for site in sites:
        eventually(lambda site=site: not leftovers(site))
    assert [site.folder.name for site in sites if leftovers(site)] == []  # nor has a straggler brought any
    for site in sites:
        site.lab.down()


def test_a_host_that_is_cut_off_in_the_middle_of_tc_add(make_lab, tmp_path, monkeypatch):
    site = Workspace(tmp_path, make_lab(docker=False, bin=STANDINS))

    def ask_and_lose_a_host(operation, *arguments):
        done = ask_each(operation, *arguments)
        if operation is apply_conditions:
            assert site.hosts.ledger("node2")
            site.lab.cut("node2")
        return done

    with site.direct.with_grace(GRACE_S) as cluster:
        ask_each = cluster.ask_each
        monkeypatch.setattr(cluster, "ask_each", ask_and_lose_a_host)
        with pytest.raises(BpfkitError, match="node2"):
            site.direct.set("tc", GBIT, cluster=cluster)
        assert site.hosts.ledger() == []
    eventually(lambda: not site.hosts.ledger("node2"))
    assert not any("htb" in state for state in site.hosts.network_state())
    with site.direct.cluster:
        done = reset_conditions(site.direct.cluster, None, Job(), Manner())
    assert (list(done.ok), list(done.failed)) == (["node1"], ["node2"])
    site.lab.down()


@pytest.mark.parametrize("moment", ["in the playbook", "after the playbook"])
def test_ctrl_c_undoes_the_limit_at_once(site, moment):
    def has_come():
        return any(entry["confirmed"] or moment == "in the playbook" for entry in site.hosts.ledger())

    with spawn("run", "-i", site.inventory, "--bandwidth", 1, "--", "sleep", 600, cwd=site.folder) as run:
        eventually(has_come, interval=0.005)
        run.signal_group()
        assert run.finish().returncode == 130
    assert site.direct.rates() == [None, None]
    assert not any(site.hosts.processes("slee[p].600", name) for name in site.hosts.names)


def test_a_change_that_outlives_a_hangup_is_not_applied_after_a_reset(site):
    # The second program that node1 runs is the change. It stalls, as on a slow host, until it is let go.
    slow = site.lab.path("node1", "/tmp/slow-python")
    slow.write_text(
        """#!/bin/sh
        mkdir /tmp/probed 2>/dev/null && exec python3 "$@"
        cat >/tmp/request; touch /tmp/stalled
        until [ -e /tmp/let-go ]; do sleep 0.05; done
        python3 "$@" </tmp/request >/tmp/answer"""
    )
    slow.chmod(0o755)
    inventory = site.folder / "inventory.yml"
    stalling = "node1: {ansible_python_interpreter: /tmp/slow-python}"
    inventory.write_text(site.inventory.read_text().replace("node1: {}", stalling))
    with spawn("tc", "add", 1, "-i", inventory, cwd=site.folder) as adding:
        eventually(slow.with_name("stalled").exists)
        adding.signal_group(signal.SIGHUP)
        adding.finish()
    site.direct.reset()
    slow.with_name("let-go").touch()
    answer = slow.with_name("answer")
    eventually(lambda: answer.exists() and "undone before it arrived" in answer.read_text())
    assert site.direct.rates() == [None, None]
