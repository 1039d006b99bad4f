"""Whose a condition is, and how it ends with no controller."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from bpfkit.errors import BpfkitError
from bpfkit.host.conditions import changes
from tests.harness import GBIT, eventually


def change(cluster, rate=GBIT):
    peers = list(cluster.probe().all().values())
    return {"conditions": [{"kind": "tc", "value": rate}], "peers": peers}


def becomes_clean(site):
    return eventually(
        lambda: not any(site.hosts.ledger(name) or site.hosts.watchers(name) for name in site.hosts.names)
    )


def test_it_ends_when_its_time_is_up_also_after_sudo_has_gone(me):
    assert "until 20" in me("tc", "add", 1, "--for", "2s").stdout
    becomes_clean(me)
    assert me.direct.rates() == [None, None]


def test_unconfirmed_it_lapses_and_the_rate_before_comes_back(site):
    site.direct.set("tc", 5 * GBIT)
    with site.direct.with_grace(2) as cluster:
        request = change(cluster)
        applied = cluster.ask(changes.apply_conditions, request).all()
        assert applied["node1"]["conditions"][0]["read_back"] == GBIT
        eventually(lambda: site.direct.rates() == [5 * GBIT] * 2)
        with pytest.raises(BpfkitError, match="lapsed"):
            cluster.ask(changes.confirm_conditions, request).all()


def test_a_change_that_only_some_hosts_confirmed_is_taken_back_whole(site):
    site.direct.set("tc", 5 * GBIT, duration_s=600)
    [before], request = site.hosts.ledger(), change(site.direct.cluster)
    site.direct.cluster.ask(changes.apply_conditions, request).all()
    site.direct.cluster.subset(["node1"]).ask(changes.confirm_conditions, request).all()
    site.direct.cluster.ask(changes.undo_conditions, request).all()
    assert site.direct.rates() == [5 * GBIT] * 2
    assert [entry["ends"] for entry in site.hosts.ledger()] == [before["ends"]]
    assert site.hosts.watchers()


@pytest.mark.parametrize("undo", [changes.undo_conditions, changes.reset_conditions])
def test_a_change_that_arrives_after_its_undo_is_refused(site, undo):
    request = change(site.direct.cluster)
    site.direct.cluster.ask(undo, request).all()
    with pytest.raises(BpfkitError, match="undone before it arrived"):
        site.direct.cluster.ask(changes.apply_conditions, request).all()
    assert site.direct.rates() == [None, None]


def test_a_late_change_is_refused(site):
    request = change(site.direct.cluster)
    for peer in request["peers"]:
        peer["clock_ahead_s"] -= 61  # as if it had been a minute on its way
    with pytest.raises(BpfkitError, match="too late"):
        site.direct.cluster.ask(changes.apply_conditions, request).all()


def test_the_watcher_reports_tampering_and_undoes_when_told_to_end(site):
    becomes_clean(site)
    site.direct.set("tc", GBIT)
    site.lab.run("node1", "tc class change dev eth0 classid b9f:1 htb rate 2gbit")
    eventually(lambda: site.hosts.ledger()[0]["drift"])
    assert "NOT HOLDING: the rate reads 2 Gbit/s" in site("tc", "info").stdout
    site.lab.run("node1", f"kill {site.hosts.watchers()[0]}")
    eventually(lambda: site.direct.rates() == [None, GBIT])


def test_the_next_change_stands_in_for_a_killed_watcher(site):
    becomes_clean(site)
    site.direct.set("tc", GBIT, duration_s=1.5)
    site.lab.run("node1", f"kill -KILL {' '.join(site.hosts.watchers())}", check=False)
    time.sleep(1.5)
    site.direct.set("ip_connections", 1000)
    assert site.direct.rates() == [None, None]


def test_reset_names_what_a_killed_watcher_left_behind(site):
    becomes_clean(site)
    site.direct.set("tc", GBIT, duration_s=1.5)
    site.lab.run("node1", f"kill -KILL {' '.join(site.hosts.watchers())}", check=False)
    time.sleep(1.5)
    assert [held["kind"] for held in site.direct.reset()["node1"]["conditions"]] == ["tc"]


def test_an_undo_that_fails_is_reported_and_tried_again(site):
    site.hosts.give("nvidia-smi", {"gpus": [{}]})
    site.direct.set("gpu_clock", 900)
    site.direct.set("tc", GBIT)
    locked = site.hosts.state_of("nvidia-smi")
    site.hosts.give("nvidia-smi", {**locked, "fault": "mismatch"}, ["node1"])
    with pytest.raises(BpfkitError, match=r"node1: could not undo gpu_clock.*will retry"):
        site.direct.reset()
    assert site.direct.rates() == [None, None]
    site.hosts.give("nvidia-smi", locked, ["node1"])
    becomes_clean(site)
    assert site.hosts.gpus() == [{"persistence": False}]


def test_a_colleagues_limit_is_neither_replaced_nor_reset_unless_forced(me, colleague):
    colleague.direct.set("tc", GBIT)
    with pytest.raises(BpfkitError, match=r"colleague has set tc on eth0 until 20.*--force"):
        me.direct.set("tc", 2 * GBIT)
    left = me.direct.reset("tc")["node1"]
    assert (left["rate_bps"], left["notes"]) == (
        GBIT,
        ["left colleague's tc on eth0; --force removes it too"],
    )
    me.direct.set("tc", 2 * GBIT, force=True)
    colleague.direct.reset()
    assert [(entry["owner"], entry["read_back"]) for entry in me.hosts.ledger()] == [("researcher", 2 * GBIT)]


def test_a_condition_that_would_slow_a_colleague_is_refused_unless_forced(me, colleague):
    talk = (
        "import os, socket, time; rank, port = int(os.environ['RANK']), int(os.environ['MASTER_PORT']);"
        "time.sleep(rank); line = socket.create_connection((os.environ['MASTER_ADDR'], port)) if rank "
        "else socket.create_server(('', port)).accept(); time.sleep(600)"
    )
    colleague("start", "--", "python3", "-c", talk)
    try:
        eventually(
            lambda: "colleague has a connection" in me("tc", "add", "1", "--dry-run", check=False).stderr
        )
        with pytest.raises(BpfkitError, match=r"colleague has a connection with node2 .*--force"):
            me.direct.set("latency", 5)
        assert not me.hosts.ledger()
        me.direct.set("tc", GBIT, force=True)
        me.direct.reset()
        colleague.direct.set("tc", GBIT)
        colleague.direct.reset()
    finally:
        colleague("stop")


def test_of_two_users_at_once_at_most_one_gets_all_hosts(me, colleague):
    def attempt(site, rate):
        with suppress(BpfkitError):
            site.direct.set("tc", rate)
            return rate

    with ThreadPoolExecutor(2) as pool:
        for _ in range(6):
            winners = list(filter(None, pool.map(attempt, [me, colleague], [GBIT, 2 * GBIT])))
            assert me.direct.rates() == (winners or [None]) * 2
            me.direct.reset(force=True)


def test_only_root_can_write_the_ledger(me):
    me.direct.set("tc", GBIT)
    listing = me.lab.run("node1", "cd /run/bpfkit; stat -c '%n %U %a' . *").stdout
    assert listing.splitlines() == [". root 755", "ledger.json root 644", "lock root 600"]


def test_a_ledger_from_a_newer_bpfkit_is_left_alone(site):
    site.direct.reset()
    file = site.lab.path("node2", "/run/bpfkit/ledger.json")
    file.write_text('{"format": 2}')
    try:
        with pytest.raises(BpfkitError, match=r"node2: .*newer bpfkit"):
            site.direct.set("tc", GBIT)
        assert (file.read_text(), site.hosts.ledger()) == ('{"format": 2}', [])
    finally:
        file.unlink()
