import pytest

from tests.harness import eventually

TRAIN = "import time, bpfkit\nfor _ in bpfkit.steps(range(60)): time.sleep(0.25)"


@pytest.mark.full
def test_a_clock_is_set_proven_and_undone_where_nvidia_smi_takes_25_s_when_cold(site):
    site.hosts.give("nvidia-smi", {"gpus": [{}] * 8, "cold_s": 25, "warm_s": 2}, ["node1"])
    site.hosts.give("nvidia-smi", {"gpus": [{"persistence": True}] * 8}, ["node2"])  # it must wait for node1
    done = site("run", "--gpu-clock", 1200, "--json", "--", "python", "-c", TRAIN)

    assert done.json["valid"], done.json["reasons"]
    proofs = [(proven["measured"], proven["verified"]) for proven in site.record()["conditions"]]
    assert proofs == [(1200, True)] * 16
    assert "still set" not in done.stderr
    eventually(lambda: not site.hosts.ledger())
    assert site.hosts.gpus() == [{"persistence": False}] * 8
