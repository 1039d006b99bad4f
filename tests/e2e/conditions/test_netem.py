"""Real netem, in Debian's kernel under QEMU. Only one end is set, so a round trip gains half the latency."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness.commands import ROOT

pytestmark = pytest.mark.full
KERNEL = ROOT / ".envs/kernel"


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    if not (KERNEL / "recipe").exists() or not shutil.which("qemu-system-x86_64"):
        pytest.skip("there is no kernel to boot; `make test-full` fetches one")
    share = tmp_path_factory.mktemp("guest")
    shutil.copy(ROOT / "tests/harness/wire.py", share)
    shutil.copy(Path(__file__).with_name("netem_guest.py"), share)
    (share / "run").write_text(
        "cd /tmp/share; export PATH=/usr/sbin:/usr/bin\n"
        f"PYTHONPATH={ROOT} {Path(sys.executable).resolve()} -S netem_guest.py >seen.json\n"
    )
    shared = "security_model=none,multidevs=remap"
    booted = subprocess.run(
        [
            *("qemu-system-x86_64", "-accel", "tcg", "-m", "1G", "-nic", "none", "-nographic", "-no-reboot"),
            # The guest's clock counts instructions, so this machine's late timers add nothing to a delay.
            *("-icount", "shift=1,sleep=off"),
            *("-kernel", KERNEL / "vmlinuz", "-initrd", KERNEL / "initrd.cpio"),
            *("-append", "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests"),
            *("-virtfs", f"local,path=/,mount_tag=root,readonly=on,{shared}"),
            *("-virtfs", f"local,path={share},mount_tag=share,{shared}"),
        ],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    result = share / "seen.json"
    assert result.exists() and result.read_text(), booted.stdout[-3000:] + booted.stderr
    return json.loads(result.read_text())


@pytest.mark.parametrize("latency", [10, 40, 100])
def test_one_end_adds_its_half(seen, latency):
    assert seen["least_ms"][str(latency)] - seen["bare_ms"] == pytest.approx(latency / 2, abs=1)


def test_the_record_names_netem(seen):
    assert [(held["delayed_by"], held["read_back"]) for held in seen["in_force"]] == [("netem", 100)]


def test_ipv6_is_delayed_but_not_nfs_or_the_own_site(seen):
    assert 50 < seen["ipv6_ms"] < 55
    assert seen["nfs_ms"] < 5 and seen["neighbour_ms"] < seen["bare_ms"] + 1


def test_a_slow_limit_holds_a_message_for_its_time_on_this_kernel_too(seen):
    assert seen["exchange_ms"] > 3.3  # 4 kB at 10 Mbit/s, one way


def test_the_delay_line_takes_over_for_a_jitter_and_keeps_the_order(seen):
    method, state = seen["jittered"]
    assert method == "nfqueue" and "netem" not in state
    assert 10 < min(seen["jittered_ms"]) < 16 and max(seen["jittered_ms"]) > 26
    assert len(seen["arrivals"]) == 1000 and seen["arrivals"] == sorted(seen["arrivals"])


def test_packets_are_lost_one_by_one_and_counted(seen):
    percent, whole_bursts = seen["loss"]
    assert 1.5 < percent < 2.5 and whole_bursts == 0
    assert seen["entries"]["loss"]["delayed"]["lost"] == round(200 * percent)
    assert {kind: entry["read_back"] for kind, entry in seen["entries"].items()} == {
        "latency": 40,
        "loss": 2,
    }


def test_events_bring_a_latency_and_a_loss_and_take_them_away(seen):
    assert "netem" in seen["event_state"]
    assert seen["event_ms"] - seen["bare_ms"] == pytest.approx(20, abs=1)
    percent, counted = seen["event_loss"]
    assert 1.5 < percent < 2.5 and counted == round(200 * percent)
    assert seen["after_event_ms"] < seen["bare_ms"] + 1


def test_tampering_shows_and_a_reset_leaves_the_host_as_found(seen):
    assert seen["tampered"] == "its filters were changed"
    assert seen["after"] == seen["before"]
