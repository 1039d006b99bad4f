"""Two emulated hosts that share one GPU, with a limit between them. Nothing here needs root."""

import pytest

from bpfkit.host.tools import which
from bpfkit.remote.emulation.requirements import why_unavailable
from tests.gpu.conftest import GRADIENT_BYTES, SCRIPT
from tests.harness.wire import on_the_wire_ms

pytestmark = pytest.mark.slow

# So slow that the link, and not the shared device, decides the step. None of them needs iptables.
RATES_BPS = {"cuda": (2 * 10**9, 10**9), "cpu": (100 * 10**6, 50 * 10**6)}
TOLERANCE = {"cuda": 0.15, "cpu": 0.3}  # other tests share the CPU
PROFILED_STEPS = 3


def test_a_limit_is_crossed_reported_and_predicted(here, device):
    if reason := why_unavailable() or (not which("tc") and "tc is not installed"):
        pytest.skip(str(reason))
    gradient_bytes, (fast, slow) = GRADIENT_BYTES[device.name], RATES_BPS[device.name]
    hosts = ["--emulate", 2, "--gpus", device.gpus[0] if device.gpus else "none", "--nproc", 1]

    def step_ms(rate, *flags):
        flags = [*hosts, "--bandwidth", f"{rate}bit", "--warmup", 2, "--json", *flags]
        result = here("run", *flags, "--", device.python, SCRIPT, device.name).json
        assert result["valid"], result["reasons"]
        assert (result["backend"], len(result["ranks"])) == (device.backend, 2)
        # Each host sends all of the gradients once. Through shared memory, that would take no time.
        assert result["mean_step_ms"] >= 0.98 * on_the_wire_ms(gradient_bytes, rate)
        return result["mean_step_ms"]

    measured = {slow: step_ms(slow, "--steps", 6)}
    measured[fast] = step_ms(fast, "--steps", 12, "--profile", "torch", "--profile-steps", PROFILED_STEPS)

    report = here("report", "--json").json
    reduced = sum(row["size_bytes"] * row["calls"] for row in report["collectives"])
    assert reduced == PROFILED_STEPS * gradient_bytes
    assert any("nccl" in kernel["name"].lower() for kernel in report["kernels"]) == bool(device.gpus)
    for rank in report["ranks"]:
        assert rank["step_ms"] == pytest.approx(measured[fast], rel=TOLERANCE[device.name])
        assert rank["exposed_comm_ms"] > rank["step_ms"] / 4

    points = here("predict", "--bandwidth", f"{slow}bit,{fast}bit", "--json").json["points"]
    predicted = {point["bandwidth_bps"]: point["step_ms"] for point in points}
    assert predicted == pytest.approx(measured, rel=TOLERANCE[device.name])
