"""How closely a tc limit holds for streams and messages, and control traffic under the lowest limit."""

import itertools
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.timing import percent_off, side_by_side, verdict
from bpfkit.host.conditions.delays.nfqueue import HIGHEST_BPS
from bpfkit.lab import Lab
from tests.harness.wire import Wire, on_the_wire_ms

RATES_MBIT = (100, 1000)
MESSAGE_RATES_MBIT = (10, 100, 500)
MESSAGE_BYTES = (400, 4_000, 40_000, 250_000, 4_000_000)
SECONDS = 3
TRACE_MB = 20  # incompressible: through a limit of 1 Mbit/s this would take minutes


class Bench:
    def __init__(self, lab: Lab, folder: Path) -> None:
        self.lab, self.folder = lab, folder
        self._ports = itertools.count(5201)  # under a latency, the last server may not have ended yet

    def bpfkit(self, *words: str) -> str:
        argv = [sys.executable, "-m", "bpfkit", "-i", str(self.lab.inventory), *words]
        return subprocess.run(argv, cwd=self.folder, check=True, capture_output=True, text=True).stdout

    def iperf3_bps(self, *flags: str) -> list[float]:
        """From node1 to node2, and with --bidir also back."""
        iperf3 = f"iperf3 --port {next(self._ports)}"
        self.lab.run("node2", f"{iperf3} --server --one-off --daemon; sleep 0.5")
        client = f"{iperf3} --client {self.lab.host('node2').address} --omit 1 --time {SECONDS} --json"
        totals = json.loads(self.lab.run("node1", " ".join([client, *flags])).stdout)["end"]
        return [total["bits_per_second"] for key, total in totals.items() if key.startswith("sum_received")]

    @contextmanager
    def without_tcp_timestamps(self) -> Iterator[None]:
        def set_to(value: int) -> None:
            for host in self.lab.hosts:
                self.lab.run(host.name, f"echo {value} >/proc/sys/net/ipv4/tcp_timestamps")

        set_to(0)
        try:
            yield
        finally:
            set_to(1)

    def holds(self, mbit: int) -> bool:
        print(f"tc add {mbit}mbit")
        self.bpfkit("tc", "add", f"{mbit}mbit")
        [one_way], both_ways = self.iperf3_bps("--parallel", "4"), min(self.iperf3_bps("--bidir"))
        with self.without_tcp_timestamps():
            untimed = min(self.iperf3_bps("--bidir"))
        links = json.loads(self.bpfkit("net", "check", "--seconds", str(SECONDS), "--json"))["links"]
        return all(
            [
                verdict("iperf3, % off the limit", percent_off(one_way, mbit * 1e6), at_most=7),
                verdict("iperf3 both ways at once, % off", percent_off(both_ways, mbit * 1e6), at_most=7),
                verdict(
                    "the same with TCP timestamps off, % off", percent_off(untimed, mbit * 1e6), at_most=7
                ),
                verdict("timestamps off, % off timestamps on", percent_off(untimed, both_ways), at_most=2),
                verdict("net check, % off iperf3", percent_off(links[0]["measured_bps"], one_way), at_most=5),
            ]
        )

    @property
    def wire(self) -> Wire:
        return Wire(
            *((f"/proc/{self.lab._inside(host.name).pid}/ns/net", host.address) for host in self.lab.hosts)
        )

    def messages_take_their_time(self, mbit: int, latency_ms: int = 0) -> bool:
        """Send a message and its echo. Under a latency, only those that fit TCP's first window."""
        print(f"tc add {mbit}mbit --latency {latency_ms}ms")
        self.bpfkit("tc", "add", f"{mbit}mbit", "--latency", f"{latency_ms}ms")
        met = []
        for size in MESSAGE_BYTES[:2] if latency_ms else MESSAGE_BYTES:
            expected = 2 * on_the_wire_ms(size, mbit * 1e6)
            count = min(round(2000 / expected) | 1, 21)
            took = statistics.median(self.wire.exchanges_ms(size, count)) - latency_ms
            what = f"{size / 1000:g} kB: {took:.2f} ms for {expected:.2f}, ms off"
            met.append(verdict(what, abs(took - expected), at_most=round(max(0.1 * expected, 1), 1)))
        return all(met)

    def jitter_keeps_the_mean(self) -> bool:
        print("tc add unlimited --latency 20ms --jitter 20ms")
        self.bpfkit("tc", "add", "unlimited", "--latency", "20ms", "--jitter", "20ms")
        one_by_one, dense = self.wire.round_trips_ms(150), self.wire.stream_round_trips_ms(6000, 0.0003)
        met = [
            verdict(f"{name}, mean round trip, ms off", abs(statistics.mean(times) - 20), at_most=2)
            for name, times in (("one packet at a time", one_by_one), ("a dense stream", dense))
        ]
        return all(met)

    def holds_under_latency(self) -> bool:
        print("tc add 100mbit --latency 40ms")
        self.bpfkit("tc", "add", "100mbit", "--latency", "40ms")
        [one_way], both_ways = self.iperf3_bps("--parallel", "4"), min(self.iperf3_bps("--bidir"))
        return all(
            [
                verdict("iperf3, % off the limit", percent_off(one_way, 100e6), at_most=7),
                verdict("iperf3 both ways at once, % off", percent_off(both_ways, 100e6), at_most=7),
            ]
        )

    def carries_the_highest_rate(self) -> bool:
        """Try the rate up to which a run is valid without netem, and then find what is carried at most."""
        print(f"tc add {HIGHEST_BPS // 10**6}mbit --latency 10ms")
        self.bpfkit("tc", "add", f"{HIGHEST_BPS}bit", "--latency", "10ms")
        [limited] = self.iperf3_bps("--parallel", "4")
        self.bpfkit("tc", "add", "unlimited")
        [most] = self.iperf3_bps("--parallel", "8")
        return all(
            [
                verdict("iperf3, % off the limit", percent_off(limited, HIGHEST_BPS), at_most=7),
                verdict("with no limit, times that rate", most / HIGHEST_BPS, at_least=1.5),
            ]
        )


def control_is_spared(free: Bench, limited: Bench) -> bool:
    benches = {"no limit": free, "1 Mbit/s": limited}
    for bench in benches.values():
        bench.bpfkit("run", "--", "sh", "-c", f"head -c {TRACE_MB}M /dev/urandom >$BPFKIT_OUT/trace")
    limited.bpfkit("tc", "add", "1mbit", "--all-traffic")

    def forget_what_was_collected() -> None:
        for bench in benches.values():
            for folder in bench.folder.glob("runs/*/hosts"):
                shutil.rmtree(folder)

    met = []
    for verb in ("status", "collect"):
        print(verb)
        contenders = {name: lambda b=bench, v=verb: b.bpfkit(v) for name, bench in benches.items()}
        seconds = side_by_side(contenders, 11, forget_what_was_collected)
        met.append(
            verdict("times as long under the limit", seconds["1 Mbit/s"] / seconds["no limit"], at_most=1.15)
        )
    return all(met)


def main() -> bool:
    if not shutil.which("iperf3"):
        print("  iperf3 is not installed")
        return False
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, name) for name in ("free", "limited")]
        try:
            free, limited = (Bench(Lab.up(folder / "lab", docker=False), folder) for folder in folders)
            held = [limited.messages_take_their_time(10, latency_ms=20), limited.jitter_keeps_the_mean()]
            held += [limited.messages_take_their_time(mbit) for mbit in MESSAGE_RATES_MBIT]
            held += [limited.holds(mbit) for mbit in RATES_MBIT]
            held += [limited.holds_under_latency(), limited.carries_the_highest_rate()]
            limited.bpfkit("reset")
            return control_is_spared(free, limited) and all(held)
        finally:
            for folder in folders:
                Lab.remove(folder / "lab")
